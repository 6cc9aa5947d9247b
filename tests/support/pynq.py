"""A stand-in for PYNQ's overlay, registers and buffer, in front of a Verilated design.

The buffer is a write-back cache of 32-byte lines that holds everything. Memory sees a write only
when its line is flushed, or at the worst moment: as a start ends, each dirty line
is evicted. The buffer sees memory only when a line is invalidated.
"""

from types import SimpleNamespace

import numpy as np

from codesign.hardware.registers import Register, Status

LINE = 32
DEVICE_ADDRESS = 0x1800_0000


class StandIn:
    def __init__(self, process):
        self._process, self.loaded, self.Clocks = process, [], SimpleNamespace()

    def Overlay(self, path):
        self.loaded.append(path)

    def MMIO(self, base, length):
        self.window = base, length
        return SimpleNamespace(read=self._read_register, write=self._write_register)

    def allocate(self, shape, dtype, cacheable):
        assert cacheable and dtype is np.uint8
        whole = np.zeros(shape[0] + 2 * 4096, np.uint8)
        first, size = -whole.ctypes.data % 4096, -(-shape[0] // LINE) * LINE
        self._cache, self._clean = whole[first : first + size], np.zeros(size, np.uint8)
        board = self

        class Buffer(np.ndarray):
            device_address = DEVICE_ADDRESS

            def flush(self):
                board._flush(*board._lines(self))

            def invalidate(self):
                board._invalidate(*board._lines(self))

        return self._cache[: shape[0]].view(Buffer)

    def _lines(self, part):
        first = part.ctypes.data - self._cache.ctypes.data
        return first // LINE * LINE, -(-(first + part.nbytes) // LINE) * LINE

    def _flush(self, first, end):
        dirty = (self._cache != self._clean)[first:end].reshape(-1, LINE).any(axis=1)
        for at in first + LINE * np.flatnonzero(dirty):
            self._clean[at : at + LINE] = self._cache[at : at + LINE]
            self._ask("W", at, LINE, self._cache[at : at + LINE].tobytes())

    def _invalidate(self, first, end):
        content = np.frombuffer(self._ask("R", first, end - first, answer=end - first), np.uint8)
        self._cache[first:end] = self._clean[first:end] = content

    def _read_register(self, offset):
        value = int.from_bytes(self._ask("r", offset, 0, answer=4), "little")
        if offset == Register.STATUS and not value & Status.BUSY:
            self._flush(0, len(self._cache))
        return value

    def _write_register(self, offset, value):
        # The simulated memory starts at 0, and answers any address beyond it with an error.
        self._ask("w", offset, (value - DEVICE_ADDRESS * (offset == Register.BASE_LOW)) % 2**32)

    def _ask(self, request, at, number, content=b"", answer=0):
        self._process.stdin.write(f"{request} {at} {number};".encode() + content)
        self._process.stdin.flush()
        return self._process.stdout.read(answer)
