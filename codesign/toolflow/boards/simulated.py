"""A LiteX board under Verilator, reached through pipes as a real one is through its serial port."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from codesign.base.cache import cached
from codesign.base.drafts import draft_folder, watchdog
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.progress import progress
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.boards import Board
from codesign.hardware.fpga.target import Target
from codesign.toolflow.boards.litex_project.client import BoardError
from codesign.toolflow.boards.project import litex_board
from codesign.toolflow.boards.tools import (
    find_cross_compiler,
    find_litex,
    run_scripts,
    system_sources,
)
from codesign.toolflow.verify.simulators import Verilator

_HARNESS = Path(__file__).with_name("harness.cpp")
_CYCLES_TO_START = 2_000_000  # ample for the monitor to start the DRAM, or to check a long write


class Pipes:
    """The simulation's serial port. A read waits for as long as the simulation goes on."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._to, self._from = process.stdin, process.stdout

    def read(self, size: int, /) -> bytes:
        if content := self._from.read(size):
            return content
        raise BoardError("the system hung: it gave no answer in many times its predicted cycles")

    def write(self, content: bytes, /) -> None:
        try:
            self._to.write(content)
        except BrokenPipeError:
            raise BoardError("the system stopped listening") from None


class SimulatedSystem:
    """The SoC of one accelerator, or of none, compiled once into the cache."""

    def __init__(self, hardware: Hardware | None, target: Target, option: str) -> None:
        self._board = litex_board(target, option)
        tools = find_litex(), find_cross_compiler()
        if (verilator := Verilator.find()) is None:
            raise ToolError(f"{option} needs Verilator: {Verilator.INSTALL}")
        sources = system_sources(hardware, target)

        def make(folder: Path) -> None:
            with progress("compiling the system with verilator"), draft_folder() as project:
                build = run_scripts(sources, project, "soc.py --simulation", "firmware.py monitor")
                shutil.copy(_HARNESS, build)
                files = [_HARNESS.name, *sorted(path.name for path in build.glob("*.v"))]
                verilator.compile_program(build, ["--top-module", "top", "-O3"], files)
                for made in (build / "simulation", *build.glob("*.init")):
                    shutil.copy(made, folder)

        key = digest(*tools, verilator.version, _HARNESS.read_bytes(), *sources.values())
        self._folder = cached("system", key, make)

    @contextmanager
    def started(self, cycles: int, memory: bytes = b"") -> Iterator[Pipes]:
        """Run it with `memory` at the start of its DRAM, for calls of about so many cycles."""
        with draft_folder() as folder, watchdog("kill -s KILL 0") as group:
            for contents in self._folder.glob("*.init"):
                shutil.copy(contents, folder)
            for name, text in _bank_files(memory, self._board).items():
                (folder / name).write_text(text, encoding="ascii")
            with subprocess.Popen(
                [self._folder / "simulation", str(20 * cycles + _CYCLES_TO_START)],
                cwd=folder,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=group,
            ) as process:
                try:
                    yield Pipes(process)
                finally:
                    process.kill()


def compiled_driver(files: Mapping[str, str]) -> bytes:
    """Return the program that a project's own script makes of a bundle's driver."""
    with draft_folder() as project:
        return (run_scripts(files, project, "firmware.py driver") / "driver.bin").read_bytes()


def _bank_files(memory: bytes, board: Board) -> dict[str, str]:
    """Return the first contents of each bank of the DRAM's model: a word a line, in hexadecimal."""
    stripe = board.banks * board.row_bytes
    whole = np.frombuffer(memory + bytes(stripe - len(memory) % stripe), np.uint8)
    words = whole.reshape(-1, board.banks, board.row_bytes // board.port_bytes, board.port_bytes)
    return {
        f"top_bank{bank}.init": words[:, bank, :, ::-1].tobytes().hex("\n", board.port_bytes) + "\n"
        for bank in range(board.banks)
    }
