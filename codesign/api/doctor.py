"""The outside tools that codesign can use, and whether they are here."""

from collections.abc import Callable
from typing import NamedTuple

from codesign.base.errors import ToolError
from codesign.base.picture import find_dot
from codesign.gpu.devices import find_compiler, find_gpu
from codesign.software.cpu import compiler
from codesign.toolflow.boards.tools import find_cross_compiler, find_litex
from codesign.toolflow.proofs.tools import find_sby, find_solver
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.verify.simulators import Icarus, Simulator, Verilator, libpython


class Tool(NamedTuple):
    name: str
    use: str
    found: bool
    detail: str  # what was found, or how to get it


def survey() -> list[Tool]:
    return [
        _probe("verilator", "fast RTL simulation, for verify", lambda: _simulator(Verilator)),
        _probe(
            "icarus", "slow RTL simulation, if there is no Verilator", lambda: _simulator(Icarus)
        ),
        _probe("libpython", "cocotb, with either of those", _libpython),
        _probe("amaranth", "the last resort for verify; it reads no Verilog", _amaranth),
        _probe("yosys", "synth and calibrate", lambda: find_tool("yosys").version),
        _probe("nextpnr-ecp5", "synth --place", lambda: find_tool("nextpnr-ecp5").version),
        _probe("litex", "verify --system and synth --system", find_litex),
        _probe("riscv-gcc", "the same, for the firmware", find_cross_compiler),
        _probe("z3", "prove", find_solver),
        _probe("sby", "prove, on the Verilog", find_sby),
        _probe("dot", "show, and pictures in notebooks", find_dot),
        _probe("cc", "run --backend cpu", _c_compiler),
        _probe("c++", "run --backend cuda-emulated", find_compiler),
        _probe("cuda", "run --backend cuda", find_gpu),
    ]


def _probe(name: str, use: str, find: Callable[[], str]) -> Tool:
    try:
        return Tool(name, use, True, find())
    except ToolError as error:
        return Tool(name, use, False, str(error))


def _simulator(kind: type[Simulator]) -> str:
    if found := kind.find():
        return f"{found.version} ({found.program})"
    raise ToolError(kind.INSTALL)


def _c_compiler() -> str:
    found = compiler.find_compiler()
    return f"{found.command[0]}, with vectors of {32 * found.lanes} bits"


def _libpython() -> str:
    if found := libpython():
        return found
    raise ToolError("use a Python that was built with --enable-shared, or install its libpython")


def _amaranth() -> str:
    import amaranth

    return f"Amaranth {amaranth.__version__}"
