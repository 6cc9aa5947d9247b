"""Runs samples on the board, over its serial port. It needs NumPy and pyserial.

Usage: python3 client.py PORT INPUTS OUTPUTS

    with serial.Serial("/dev/ttyUSB0", BAUD, timeout=1) as port:
        board = Board(port)
        outputs = board.run(inputs)

monitor.c describes the requests.
"""

import argparse
import json
import struct
import sys
import time
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING or __package__:
    from ..tensors import Tensors, load_inputs, save_outputs
else:
    from tensors import Tensors, load_inputs, save_outputs

HERE = Path(__file__).resolve().parent
BAUD = 1_000_000
GREETING = b"codesign monitor 1"
PRELOAD, RUN = 0, 1

_REPORT = struct.Struct("<4Q64s")
_PIECE = 16384  # bytes under one checksum
_PATIENCE = 2.0  # seconds, beyond what an answer is expected to take


class BoardError(Exception):
    """The board did not answer, the line or the DRAM lost data, or the driver failed."""


class Port(Protocol):
    """What this needs of a `serial.Serial`. A read may give fewer bytes than it asks for."""

    def read(self, size: int, /) -> bytes: ...

    def write(self, content: bytes, /) -> Any: ...


class Cycles(NamedTuple):
    """What one call of the driver took, by the board's own counters."""

    system: int  # all but the conversions
    conversions: int  # of float inputs and outputs
    accelerator: int


class Monitor:
    """The requests that the board's ROM serves."""

    def __init__(self, port: Port) -> None:
        self._port = port

    def greet(self) -> None:
        """Make sure that it listens. It may need a moment to forget half a request."""
        for _ in range(3):
            self._request(b"H", 0, 0)
            heard, deadline = b"", time.monotonic() + _PATIENCE
            while time.monotonic() < deadline and not heard[:-4].endswith(GREETING):
                heard += self._port.read(1)
            if heard[:-4].endswith(GREETING):
                return
        raise BoardError(
            "the board does not answer; is the bitstream loaded, and is this its port?"
        )

    def write(self, address: int, content: bytes) -> None:
        for at in range(0, len(content), _PIECE):
            piece = content[at : at + _PIECE]
            self._request(b"W", address + at, len(piece), piece)
            self._check(piece, f"the bytes written at {address + at:#x}")

    def read(self, address: int, size: int) -> bytes:
        self._request(b"R", address, size)
        content = self._receive(size)
        self._check(content, f"the bytes read at {address:#x}")
        return content

    def call(self, address: int, task: int, seconds: float) -> Cycles:
        """Call the driver, which should take about so long."""
        self._request(b"C", address, task)
        report = self._receive(_REPORT.size, 4 * seconds)
        self._check(report, "the driver's report")
        result, *cycles, explanation = _REPORT.unpack(report)
        if result:
            raise BoardError(explanation.rstrip(b"\0").decode())
        return Cycles(*cycles)

    def _request(self, letter: bytes, address: int, number: int, content: bytes = b"") -> None:
        request = struct.pack("<cII", letter, address, number)
        self._port.write(request + struct.pack("<I", zlib.adler32(request)) + content)

    def _receive(self, size: int, seconds: float = 0) -> bytes:
        content, deadline = bytearray(), time.monotonic() + seconds + _PATIENCE
        while len(content) < size:
            if more := self._port.read(size - len(content)):
                content, deadline = content + more, time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:
                raise BoardError("the board has stopped answering")
        return bytes(content)

    def _check(self, content: bytes, what: str) -> None:
        if self._receive(4) != struct.pack("<I", zlib.adler32(content)):
            raise BoardError(f"{what} are damaged, by the serial line or by the DRAM")


class Board:
    """A board with this project's bitstream. Making one sends the weights and the driver.

    After `run`, `cycles` has what each sample took.
    """

    def __init__(self, port: Port, project: Path = HERE) -> None:
        self._settings = json.loads((project / "settings.json").read_text(encoding="utf-8"))
        self._tensors, self._monitor = Tensors(project.parent), Monitor(port)
        self._memory = self._settings["memory_address"]
        self.cycles: list[Cycles] = []
        driver = (project / "build" / "driver.bin").read_bytes()
        self._monitor.greet()
        self._monitor.write(self._memory, (project.parent / "memory.bin").read_bytes())
        self._monitor.write(self._settings["driver_address"], driver)
        self._call(PRELOAD)

    def run(self, inputs: Any) -> Any:
        """Return the outputs for one sample or a stack of them, as `Tensors.run` says."""
        self.cycles = []
        return self._tensors.run(
            inputs,
            write=lambda offset, content: self._monitor.write(self._memory + offset, content),
            compute=lambda: self.cycles.append(self._call(RUN)),
            read=lambda offset, size: self._monitor.read(self._memory + offset, size),
        )

    def _call(self, task: int) -> Cycles:
        seconds = self._settings["cycles"] / self._settings["clock_mhz"] / 1e6
        return self._monitor.call(self._settings["driver_address"], task, seconds)


def main() -> None:
    import serial

    parser = argparse.ArgumentParser(description="Run samples on the board.")
    parser.add_argument("port", help="such as /dev/ttyUSB0")
    parser.add_argument("inputs", type=Path, help="a .npy file, or a .npz file with named inputs")
    parser.add_argument("outputs", type=Path, help="the same, to write")
    arguments = parser.parse_args()
    try:
        inputs = load_inputs(arguments.inputs)
        with serial.Serial(arguments.port, BAUD, timeout=0.1) as port:
            board = Board(port)
            save_outputs(arguments.outputs, board.run(inputs))
    except (BoardError, EOFError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    for each in board.cycles:
        print(f"{each.system:,} cycles, {each.accelerator:,} of them the accelerator's")


if __name__ == "__main__":
    main()
