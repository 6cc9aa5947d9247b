"""The whole accelerator on cocotbext-axi's models: stalls, errors, aborts and resets."""

import logging
from itertools import count

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

import codesign as cd
from codesign.hardware import isa
from codesign.hardware.isa import FIRST_ATOM
from codesign.hardware.registers import Command, Register, Status
from codesign.schedule.program import compile_program
from sim.axi_rules import AxiRules
from sim.bench import launch, parameters, start
from tests.support.designs import constant

# Bursts must split where the image straddles a 4 KiB page.
BASE = 0x1F40
LIBRARY = """
[[systolic]]
rows = 8
cols = 8
[scratchpad]
activations = 1024
weights = 16384
[bus]
bytes = 8
"""


class Memory:
    """It fails the access that `fuse` counts down to, and all later ones of that kind."""

    def __init__(self):
        self.bytes, self.fuse = bytearray(2**16), {}

    def _burn(self, kind):
        if kind in self.fuse:
            self.fuse[kind] -= 1
            if self.fuse[kind] < 0:
                raise OSError

    async def read(self, address, length):
        self._burn("read")
        return self.bytes[address : address + length]

    async def write(self, address, data):
        self._burn("write")
        self.bytes[address : address + len(data)] = data


class Rig:
    def __init__(self, dut, stalls=0.3):
        self.dut, self.rng = dut, np.random.default_rng(0)
        self.design = cd.load_design(parameters()["design"])
        self.program, self.memory = compile_program(self.design._plan), Memory()
        [self.phase] = self.program.phases
        logging.getLogger("cocotb.block").setLevel(logging.ERROR)
        clocking = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), target=self.memory, **clocking)
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), **clocking)
        for side in (self.slave, self.host):
            for interface, names in ((side.write_if, "aw w b"), (side.read_if, "ar r")):
                for name in names.split():
                    channel = getattr(interface, f"{name}_channel")
                    channel.set_pause_generator(self.rng.random() < stalls for _ in count())
        self.rules = AxiRules(dut)

    async def power_on(self):
        await start(self.dut)
        cocotb.start_soon(self.rules.watch())
        return self

    def _place(self, offset, content):
        self.memory.bytes[BASE + offset : BASE + offset + len(content)] = content

    async def begin(self, spoil=None, entry_bytes=None):
        """Start on a new sample, and return the memory that it must leave."""
        [x], [y] = self.program.inputs.values(), self.program.outputs.values()
        sample = self.rng.integers(-128, 128, x.spec.shape, np.int8)
        self.memory.bytes[:] = self.rng.bytes(len(self.memory.bytes))
        self._place(0, self.program.image.contents)
        self._place(x.offset, sample.tobytes())
        # The bytes that pad the output to a whole word show a strobe too many.
        self._place(y.offset, self.rng.bytes(y.spec.bytes + -y.spec.bytes % 8))
        if spoil:
            self._place(*spoil)
        wanted = self.memory.bytes.copy()
        result = self.design._source.workload.evaluate(sample).tobytes()
        wanted[BASE + y.offset : BASE + y.offset + len(result)] = result
        settings = {
            Register.BASE_LOW: BASE,
            Register.ENTRY: self.phase.entry,
            Register.ENTRY_BYTES: self.phase.entry_bytes if entry_bytes is None else entry_bytes,
        }
        for register, value in settings.items():
            await self.host.write_dword(register, value)
            assert await self.host.read_dword(register) == value
        await self.host.write_dword(Register.CONTROL, int(Command.START))
        return wanted

    async def ends_with(self, status, perhaps=0):
        if not self.dut.irq.value:
            await with_timeout(RisingEdge(self.dut.irq), 1, "ms")
        assert self.rules.idle
        found = await self.host.read_dword(Register.STATUS)
        assert found & ~perhaps == Status.DONE | status

    async def runs_right(self):
        self.memory.fuse.clear()
        wanted = await self.begin()
        await self.ends_with(0)
        assert self.memory.bytes == wanted


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.6])
async def values_survive_stalls_on_every_channel(dut, stalls):
    rig = await Rig(dut, stalls).power_on()
    host = rig.host
    assert await host.read_dword(Register.IDENTITY) == rig.design._plan.hardware.identity
    for _ in range(2):
        rig.rules.refusals = 0
        wanted = await rig.begin()
        await host.write_dword(Register.BASE_LOW, 0)  # ignored while it runs
        assert await host.read_dword(Register.STATUS) == Status.BUSY
        await rig.ends_with(0)
        assert rig.memory.bytes == wanted
        assert await host.read_dword(Register.BUS_STALLS) == rig.rules.refusals
        cycles, idle = [await host.read_dword(r) for r in (Register.CYCLES, Register.STALLS)]
        [step] = rig.design._plan.steps
        calls = step.job.count_blocks(step.tiling.sizes)
        assert cycles - idle == rig.phase.timing.steps[0].busy[FIRST_ATOM] + calls
        await host.write_dword(Register.STATUS, int(Status.DONE))
        assert await host.read_dword(Register.STATUS) == 0
    assert rig.rules.longest_burst > 16 and (rig.rules.refusals or not stalls)


@cocotb.test()
async def no_valid_waits_for_a_ready(dut):
    """A slave may hold each ready until it sees valid, and AWREADY until it sees data too."""
    rig = Rig(dut)
    write, read = rig.slave.write_if, rig.slave.read_if
    write.aw_channel.set_pause_generator(dut.m_axi_wvalid.value != 1 for _ in count())
    write.w_channel.set_pause_generator(
        dut.m_axi_wvalid.value != 1
        or (dut.m_axi_awvalid.value == 1 and not rig.rules.responses_owed)
        for _ in count()
    )
    read.ar_channel.set_pause_generator(dut.m_axi_arvalid.value != 1 for _ in count())
    await rig.power_on()
    await rig.runs_right()


@cocotb.test()
@cocotb.parametrize((("kind", "after"), [("read", 0), ("read", 300), ("write", 0), ("write", 30)]))
async def a_bus_error_stops_it(dut, kind, after):
    rig = await Rig(dut).power_on()
    rig.memory.fuse[kind] = after
    await rig.begin()
    # A failed first fetch gives zeros, which are decoded unless it stops between two bursts.
    fetch_fails = (kind, after) == ("read", 0)
    await rig.ends_with(Status.BUS_ERROR, perhaps=Status.ILLEGAL_INSTRUCTION * fetch_fails)
    assert await rig.host.read_dword(Register.CYCLES) < rig.phase.timing.cycles * (
        1 + (kind == "write")
    )
    await rig.runs_right()


@cocotb.test()
async def an_illegal_instruction_stops_it_before_it_writes(dut):
    rig = await Rig(dut).power_on()
    hardware = rig.design._plan.hardware
    layout = {**isa.header_layout(hardware.engines), **hardware.layouts[isa.LOAD]}
    load = {"opcode": isa.opcode(isa.LOAD), "length": 8, "rows": 1}
    wrong = [
        {"opcode": 0},
        {"opcode": 15},
        {"opcode": 2},
        {"rows": 0},
        {"length": 0},
        {"memory": 31},
    ]
    for fields in wrong:
        instruction = isa.encode(layout, load | fields).to_bytes(8 * hardware.words[0], "little")
        await rig.begin(spoil=(rig.phase.entry, instruction))
        before = rig.memory.bytes.copy()
        await rig.ends_with(Status.ILLEGAL_INSTRUCTION)
        assert rig.memory.bytes == before
    await rig.begin(entry_bytes=0)
    await rig.ends_with(Status.ILLEGAL_INSTRUCTION)
    await rig.runs_right()


@cocotb.test()
@cocotb.parametrize(how=["abort", "reset"])
async def it_runs_again_after_it_was_cut_short(dut, how):
    rig = await Rig(dut).power_on()
    for share in (0.02, 0.3, 0.55, 0.8):
        await rig.begin()
        await ClockCycles(dut.aclk, int(share * rig.phase.timing.cycles))
        if how == "abort":
            await rig.host.write_dword(Register.CONTROL, int(Command.ABORT))
            await rig.ends_with(Status.ABORTED)
        else:
            dut.aresetn.value = 0
            await ClockCycles(dut.aclk, 1)
            dut.aresetn.value = 1
            await ClockCycles(dut.aclk, 2)
            assert await rig.host.read_dword(Register.STATUS) == 0
        await rig.runs_right()


def test_bus(simulator, tmp_path):
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.input("x", (21, 61))
    graph.output("y", graph.requantize(x @ constant(graph, rng, (61, 37)), 0.001))
    (atoms := tmp_path / "atoms.toml").write_text(LIBRARY)
    front = cd.explore(graph, atoms=atoms)
    front.save(tmp_path)
    design = tmp_path / "designs" / f"{front.fastest().id}.json"
    launch(simulator, front.fastest().component(), "sim.test_bus", tmp_path, design=str(design))
