"""Running a program on a simulated accelerator."""

import pickle
from dataclasses import dataclass
from pathlib import Path

from codesign.base.drafts import draft_folder
from codesign.base.errors import InputError, ToolError, check_choice
from codesign.base.files import check_destination, read_text, write_files
from codesign.base.numbers import next_power_of_two
from codesign.base.plugins import pickled
from codesign.base.progress import notice, progress
from codesign.base.tools import ToolFailed
from codesign.hardware.accelerator import Hardware
from codesign.rtl.generate import accelerator_verilog
from codesign.toolflow.verify import testbench
from codesign.toolflow.verify.driver import BASE, Session, Trace
from codesign.toolflow.verify.simulators import (
    SIMULATORS,
    WAVES_FILE,
    Simulator,
    Verilator,
    libpython,
)

BUILT_IN = "amaranth"
CHOICES = ("auto", *SIMULATORS, BUILT_IN)

MAX_RTL_BYTES = 2**29
# One size serves all small workloads, so they share a build.
_LEAST_RAM_BYTES = 2**20


def choose_simulator(name: str, *, needs_verilog: bool) -> Simulator | None:
    """The simulator of that name, or for "auto" the fastest at hand. None is Amaranth's own."""
    check_choice("simulator", name, CHOICES)
    if name == BUILT_IN:
        if needs_verilog:
            raise InputError(
                "Amaranth's simulator reads no Verilog, "
                "so it can check neither an RTL file nor an atom that wraps one"
            )
        return None
    wanted = [SIMULATORS[name]] if name in SIMULATORS else list(SIMULATORS.values())
    if libpython():
        found = next(filter(None, (kind.find() for kind in wanted)), None)
        remedy = wanted[0].INSTALL
    else:
        found, remedy = None, "cocotb needs a Python that was built with a shared libpython"
    if found is None and (needs_verilog or name != "auto"):
        raise ToolError(f"cannot simulate with {' or '.join(k.NAME for k in wanted)}: {remedy}")
    if name == "auto" and not isinstance(found, Verilator):
        fallback = (
            found.NAME if found else f"{BUILT_IN}, which runs the design but not its Verilog,"
        )
        notice(f"simulating with {fallback} at a hundredth of Verilator's speed or less; {remedy}")
    return found


@dataclass(frozen=True)
class Harness:
    """`rtl` is a file to simulate in place of the generated Verilog."""

    hardware: Hardware
    simulator: Simulator | None
    rtl: Path | None = None

    def run(self, image: bytes, session: Session, waves: Path | None = None) -> list[Trace]:
        if waves:
            check_destination(waves, ".vcd")
        image = bytes(BASE) + image
        with draft_folder() as folder:
            if self.simulator:
                traces = self._run_cocotb(self.simulator, image, session, folder, bool(waves))
            else:
                from codesign.toolflow.verify.amaranth_bench import simulate

                with progress(f"simulating with {BUILT_IN}"):
                    dump = folder / WAVES_FILE if waves else None
                    traces = simulate(self.hardware, image, session, dump)
            if waves:
                write_files({waves: folder / WAVES_FILE})
        return traces

    def _run_cocotb(
        self, simulator: Simulator, image: bytes, session: Session, folder: Path, waves: bool
    ) -> list[Trace]:
        bus = self.hardware.bus
        size = min(max(_LEAST_RAM_BYTES, next_power_of_two(len(image))), 2**bus.address_bits)
        design = (
            read_text(self.rtl, MAX_RTL_BYTES) if self.rtl else accelerator_verilog(self.hardware)
        )
        sources = {
            "exposed.vlt": testbench.EXPOSED,
            "accelerator.v": design,
            "testbench.v": testbench.testbench(bus, size // bus.bytes),
        }
        try:
            build = simulator.build(sources, testbench.TOP, waves=waves)
        except ToolFailed as error:
            if self.rtl and error.program == simulator.program.name:
                raise InputError(
                    f"{self.rtl}: not a module `accelerator` that compiles: {error}"
                ) from error
            raise
        (folder / testbench.IMAGE_FILE).write_text(testbench.image_text(image, bus.bytes))
        (folder / "session.pickle").write_bytes(pickled(session))
        with progress(f"simulating with {simulator.NAME}"):
            simulator.run(
                build, testbench.TOP, "codesign.toolflow.verify.cocotb_bench", folder, waves=waves
            )
        traces: list[Trace] = pickle.loads((folder / "traces.pickle").read_bytes())
        return traces
