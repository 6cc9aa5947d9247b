"""A watcher of an AXI4 master, written from the specification's rules."""

from collections import deque

from cocotb.triggers import RisingEdge

PAGE = 4096
PAYLOADS = {
    "ar": ("addr", "len", "size", "burst"),
    "aw": ("addr", "len", "size", "burst"),
    "w": ("data", "strb", "last"),
}


class AxiRules:
    """Fails the test at a broken rule, and counts what it sees."""

    def __init__(self, dut):
        self._dut, self._word = dut, len(dut.m_axi_wstrb)
        self.refusals = self.longest_burst = 0
        self._forget()

    def _forget(self):
        self._offered = {}
        self._addressed, self._written = deque(), deque()  # the lengths of write bursts
        self._beats = self.reads_owed = self.responses_owed = 0

    def _port(self, name):
        return int(getattr(self._dut, f"m_axi_{name}").value)

    @property
    def idle(self):
        open_writes = self._addressed or self._written or self._beats or self.responses_owed
        return not (self._offered or self.reads_owed or open_writes)

    async def watch(self):
        while True:
            await RisingEdge(self._dut.aclk)
            if not self._dut.aresetn.value:
                self._forget()
                continue
            for channel in PAYLOADS:
                self._check(channel)
            self.refusals += bool(self._offered)
            self.reads_owed -= self._port("rvalid") and self._port("rready")
            self.responses_owed -= self._port("bvalid") and self._port("bready")
            while self._addressed and self._written:
                assert self._addressed.popleft() == self._written.popleft(), "WLAST is misplaced"

    def _check(self, channel):
        earlier = self._offered.pop(channel, None)
        if not self._port(f"{channel}valid"):
            assert earlier is None, f"{channel}valid fell before it was taken"
            return
        payload = {name: self._port(channel + name) for name in PAYLOADS[channel]}
        assert earlier in (None, payload), f"{channel} changed before it was taken"
        if not self._port(f"{channel}ready"):
            self._offered[channel] = payload
        elif channel == "w":
            assert payload["strb"], "a beat writes nothing"
            self._beats += 1
            if payload["last"]:
                self._written.append(self._beats)
                self._beats = 0
        else:
            self._burst(channel, payload)

    def _burst(self, channel, burst):
        beats = burst["len"] + 1
        assert burst["burst"] == 1 and 2 ** burst["size"] == self._word
        assert burst["addr"] % self._word == 0
        assert burst["addr"] % PAGE + beats * self._word <= PAGE, "a burst crosses a page"
        self.longest_burst = max(self.longest_burst, beats)
        if channel == "ar":
            self.reads_owed += beats
        else:
            self._addressed.append(beats)
            self.responses_owed += 1
