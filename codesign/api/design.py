"""One point of a front: hardware, and a mapping of the workload onto it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codesign.api.accelerator_graph import lowered, self_contained
from codesign.api.accuracy import columns_of, shares_by_row
from codesign.api.datasets import quantization_error
from codesign.api.design_file import Mapped, Reader, design_bytes
from codesign.api.edits import wrong_edit
from codesign.api.loops import Schedule
from codesign.api.report.units import speed_in_words
from codesign.api.report.why import floor_advice, headline, why
from codesign.api.run import export_plan, run_plan
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.dataflow import pipeline_in
from codesign.atoms.dataflow.pipeline import Pipeline
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path, digest
from codesign.base.overwrites import inputs_so_far, note_named_by_content, protecting_inputs
from codesign.base.progress import notice
from codesign.frontends.quantize.indexed import check_sums
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.ir.workload import Workload
from codesign.schedule.loops import schedule_text
from codesign.schedule.plan import Plan
from codesign.search.changes import timed_changes
from codesign.search.columns import LATENCY, STYLE, later_last
from codesign.search.figures import Timed, figures, style_of, timed, weighted
from codesign.search.layers import layer_names, rows_of
from codesign.search.losses import CAUSES, floor_cycles, in_whole_cycles, least_cycles, losses
from codesign.search.on_cpu import in_software

if TYPE_CHECKING:
    import pandas as pd
    from amaranth.lib import wiring

    from codesign.api.synthesis import Synthesis
    from codesign.toolflow.verify.compare import Verification


class Design:
    """A front gives one, and so does `cd.load_design`."""

    def __init__(
        self, mappings: Sequence[Mapped], target: Target, timings: Sequence[Timed] | None = None
    ) -> None:
        self._mappings, self._target, self._known = mappings, target, timings
        self._built = mappings[0].plan.hardware
        self._schedules: dict[str, Schedule] = {}
        self._unchecked: Path | None = None  # its file, if that may have been edited

    def __getstate__(self) -> dict[str, Any]:
        """Leave out compiled kernels, which belong to this process. A copy loads its own."""
        return vars(self) | {"_schedules": {}}

    @cached_property
    def workloads(self) -> dict[str, "Design"]:
        """If it is for several: by name, a design with the same hardware for each alone."""
        named = (each for each in self._mappings if each.name)
        alone = {each.name: each._replace(name="", weight=1) for each in named}
        designs = {name: Design([each], self._target) for name, each in alone.items()}
        for design in designs.values():
            design._unchecked = self._unchecked
        return designs

    @property
    def _only(self) -> Mapped:
        if self.workloads:
            raise InputError(
                f"{self.id} is for several workloads; choose among {', '.join(self.workloads)} "
                "with --workload NAME, or design.workloads[NAME]"
            )
        return self._mappings[0]

    @property
    def _plan(self) -> Plan:
        self._check_edits()
        return self._only.plan

    @cached_property
    def _in_software(self) -> Plan:
        return in_software(self._plan)

    @property
    def _source(self) -> StoredWorkload:
        return self._only.source

    @cached_property
    def _timings(self) -> Sequence[Timed]:
        return self._known or [timed(each.plan, self._target) for each in self._mappings]

    @cached_property
    def _figures(self) -> dict[str, Any]:
        pairs = zip(self._mappings, self._timings, strict=True)
        row = figures([(each.name, each.weight, timing) for each, timing in pairs], self._target)
        floors = zip(self._mappings, self._floors, strict=True)
        floor = weighted([(each.weight, own) for each, own in floors])
        return row | {"floor_cycles": min(floor, row[LATENCY])}

    @cached_property
    def _floors(self) -> list[int]:
        pairs = zip(self._mappings, self._timings, strict=True)
        return [floor_cycles(timing, each.source.macs) for each, timing in pairs]

    @property
    def losses(self) -> dict[str, int]:
        """Its cycles above `floor_cycles`, by cause. With that they add up to its latency."""
        lost = dict.fromkeys(CAUSES, 0.0)
        for each, timing, floor in zip(self._mappings, self._timings, self._floors, strict=True):
            for cause, cycles in losses(timing, floor).items():
                lost[cause] += each.weight * cycles
        return in_whole_cycles(lost, self._figures[LATENCY] - self._figures["floor_cycles"])

    @property
    def changes(self) -> "pd.DataFrame":
        """What it would give with twice the bus, the memory or the lanes, the fastest first."""
        import pandas as pd

        return pd.DataFrame(self._changes)

    @cached_property
    def _changes(self) -> list[dict[str, Any]]:
        return timed_changes([(m.name, m.weight, m.plan) for m in self._mappings], self._target)

    @property
    def _why(self) -> str:
        row = self.figures
        parts = [headline(row, self._target.name), why(row, self.losses, self._changes)]
        if 2 * row["floor_cycles"] > row[LATENCY]:  # then no other change could double the rate
            pairs = zip(self._mappings, self._timings, strict=True)
            bounds = [(each.weight, least_cycles(own, each.source.macs)) for each, own in pairs]
            bus_lead = sum(
                weight * (moving - multiplying) for weight, (multiplying, moving) in bounds
            )
            parts.append(floor_advice(row, is_bus_bound=bus_lead > 0))
        return "\n\n".join(parts)

    @cached_property
    def id(self) -> str:
        """Its name on the front, which follows from its content."""
        # The first lines hold versions and measurements, which are no part of what the design is.
        content = self._file[self._file.index(b'"target":') + len(b'"target"') :]
        return f"d{digest(content)[:10]}"

    @property
    def figures(self) -> dict[str, Any]:
        """Its row of the front's table, without `on_front`."""
        precision = "; ".join(dict.fromkeys(each.source.precision for each in self._mappings))
        row = {"design": self.id, **self._figures, "atoms": str(self._built or "software")}
        measured = columns_of([each.measured for each in self._mappings if each.measured])
        return later_last(row | {"precision": precision, STYLE: style_of(self._built)} | measured)

    @property
    def layers(self) -> "pd.DataFrame":
        """For each operation: where it runs, by which rewrites, its cost, and what bounds it."""
        import pandas as pd

        return pd.DataFrame(self._layers())

    def _layers(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        for each, timing in zip(self._mappings, self._timings, strict=True):
            rows = rows_of(each.plan, timing.layers)
            if each.measured:
                names = [row["operation"] for row in rows]
                shares = shares_by_row(names, each.measured.shares, layer_names(each.plan))
                rows = [row | {"error_share": s} for row, s in zip(rows, shares, strict=True)]
            found += (({"workload": each.name} if each.name else {}) | row for row in rows)
        return found

    @property
    def schedule(self) -> str:
        """Its loop tree, as text."""
        own = (f"## {name}\n{design.schedule}" for name, design in self.workloads.items())
        return "".join(own) or schedule_text(self._plan)

    def to_loom(self) -> Workload:
        """Its graph in the accelerator dialect, which `load_design` reads once it is saved."""
        return self_contained(self._placed.mapping)

    @cached_property
    def _placed(self) -> Plan:
        """What is built and verified: the program takes its order and buffers from this graph.

        The program is the same on any memory, and the testbenches have an ideal one.
        """
        hardware = self._built.on_ideal_memory if self._built else None
        return Plan(lowered(self._plan, self._target), hardware, resident=self._plan.resident)

    @protecting_inputs()
    def verify(
        self,
        inputs: Inputs = None,
        *,
        rtl: PathLike | None = None,
        waves: PathLike | None = None,
        simulator: str = "auto",
        system: bool = False,
        stream: bool = False,
    ) -> "Verification":
        """Simulate the Verilog, or the file `rtl`, and compare every output bit and the cycles.

        With `system`, run the driver on its board's simulated processor and DRAM controller. That
        passes on the values, and gives the cycles as it measures them. With `stream`, run a layer
        pipeline's core alone, on several samples back to back.
        """
        from codesign.toolflow.verify.compare import verify

        if system and (rtl or waves or simulator not in ("auto", "verilator")):
            raise InputError("--system runs under Verilator, and takes neither --rtl nor --waves")
        if stream and (system or rtl or waves):
            raise InputError("--stream takes none of --system, --rtl and --waves")
        if self.workloads and inputs is None and waves is None and not (system or stream):
            return self._verify_each(rtl, simulator)
        workload = self._source.workload
        samples = Samples.of(inputs, workload.inputs)
        check_sums(workload, inputs)
        rtl, waves = (as_path(each) if each else None for each in (rtl, waves))
        result: Verification
        if system:
            from codesign.toolflow.boards.system import verify_on_system

            result = verify_on_system(workload, self._placed, self._target, samples, self._figures)
        elif stream:
            from codesign.toolflow.verify.streaming import verify_stream

            result = verify_stream(workload, self._plan, self._pipeline(), samples, simulator)
        else:
            options: dict[str, Any] = {"simulator": simulator, "rtl": rtl, "waves": waves}
            result = verify(workload, self._placed, samples, **options)
        return replace(result, quantization_error=quantization_error(workload, samples))

    def _verify_each(self, rtl: PathLike | None, simulator: str) -> "Verification":
        results = {n: d.verify(rtl=rtl, simulator=simulator) for n, d in self.workloads.items()}
        mix = [(each.weight, results[each.name]) for each in self._mappings]
        failures = (f"{name}: {each.failure}" for name, each in results.items() if each.failure)
        return replace(
            mix[0][1],
            passed=all(results.values()),
            samples=len(mix),
            mismatches=sum(each.mismatches for each in results.values()),
            predicted_cycles=weighted([(weight, each.predicted_cycles) for weight, each in mix]),
            simulated_cycles=weighted([(weight, each.simulated_cycles) for weight, each in mix]),
            failure=next(failures, None),
            outputs={},
            quantization_error=None,
        )

    def build(self, folder: PathLike) -> list[Path]:
        """Write the Verilog, the program and weights, a driver, a testbench and scripts.

        For a board, also write a project for the whole system.
        """
        from codesign.schedule.checked import checked_program
        from codesign.toolflow.boards.project import board_files
        from codesign.toolflow.bundle.files import VERILOG, bundle, write_bundles

        if not self._built:
            notice(f"{self.id} is all software, so it has no Verilog")
        root, bundles = as_path(folder), dict[Path, dict[Path, bytes]]()
        for name, design in (self.workloads or {"": self}).items():
            program = checked_program(design._placed)
            contents = bundle(design._placed, program, self._target, self.id)
            if self._target.board:
                contents |= board_files(program, self._built, self._target, self.id)
            own = {root / name / file: content for file, content in contents.items()}
            if name and VERILOG in contents and not bundles:
                own[root / VERILOG] = contents[VERILOG]
            bundles[root / name] = own
        return write_bundles(bundles)

    def synth(self, *, place: bool = False, system: bool = False) -> "Synthesis":
        """Synthesise for its target with Yosys; with `place`, place and route on an ECP5.

        With `system` it is the whole SoC of its board, and placing that gives a bitstream.
        """
        from codesign.api.synthesis import synthesis, system_synthesis

        if system:
            return system_synthesis(self._built, self._target, placed=place)
        return synthesis(self._hardware("nothing to synthesise"), self._target, placed=place)

    def run(self, inputs: Inputs = None, backend: str = "auto") -> Outputs:
        """Run it in software: "numpy", "cpu", "cuda", "cuda-emulated" or "auto"."""
        check_sums(self._source.workload, inputs)
        return run_plan(self._in_software, inputs, backend, kept=self._schedules).outputs

    def export(self, folder: PathLike, backend: str = "cpu") -> list[Path]:
        """Write its software schedule for "cpu" or "cuda", as a folder that needs nothing of ours.

        A design for several workloads has a folder for each within that.
        """
        designs, root = self.workloads or {"": self}, as_path(folder)
        exports = (export_plan(own._in_software, backend, root / n) for n, own in designs.items())
        return [path for paths in exports for path in paths]

    def drive(
        self,
        inputs: Inputs,
        start: Callable[[Any, int, int], object],
        *,
        allocate: Callable[[int], Any] | None = None,
        threads: int = 2,
    ) -> Outputs:
        """Run it on an accelerator of yours, while the host works on other samples.

        `start(memory, entry, entry_bytes)` starts the accelerator on a memory image, and returns
        when it is done. `allocate(bytes)` gives a buffer for an image, such as one for DMA.
        """
        from codesign.api.drive import drive

        check_sums(self._source.workload, inputs)
        return drive(self._placed, inputs, start, allocate, threads)

    def component(self, ports: str = "memory") -> "wiring.Component":
        """The accelerator as a new Amaranth component, with `m_axi`, `s_axi` and `irq`.

        With `ports` "stream" it is a layer pipeline's core alone, with `s_axis` and `m_axis`.
        """
        from codesign.atoms.dataflow.core import Core
        from codesign.rtl.accelerator import Accelerator

        check_choice("ports", ports, ("memory", "stream"))
        if ports == "stream":
            return Core(self._pipeline())
        return Accelerator(self._hardware("no component"))

    def _check_edits(self) -> None:
        for mapped in self._mappings if self._unchecked else ():
            if cause := wrong_edit(mapped, self._target):
                raise InputError(
                    f"{self._unchecked}: its graph does not follow from its workload: {cause}. "
                    "To compute something else, explore that; a plugin's rule needs its --plugin"
                )
        self._unchecked = None

    def _pipeline(self) -> Pipeline:
        if (pipeline := pipeline_in(self._built)) is None:
            raise InputError(
                f"{self.id} has no stream ports; explore with --style dataflow for those"
            )
        self._check_edits()
        return pipeline

    def _hardware(self, or_else: str) -> Hardware:
        if not self._built:
            raise InputError(f"{self.id} is all software, so it has {or_else}")
        return self._built

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from codesign.api.report.block_diagram import block_diagram

        picture = block_diagram([each.plan for each in self._mappings], self._target, self.id)
        return picture._repr_mimebundle_() | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        row = self.figures
        size = f"{speed_in_words(row)}, area {row['area']:,}"
        return f"<Design {self.id}: {row['atoms']}, {size}>"

    @cached_property
    def _file(self) -> bytes:
        return design_bytes(self._mappings, self._target)


def read_design(reader: Reader, path: Path) -> Design:
    """A file that still has the name that its content gave it is as `explore` wrote it."""
    earlier = inputs_so_far()
    mappings, target = reader.read(path)
    design = Design(mappings, target)
    if path.stem != design.id or any(each.source.has_changed for each in mappings):
        design._unchecked = path
    else:
        # Exploring into its folder may write it and its workloads again, with newer version lines.
        note_named_by_content({path} | (inputs_so_far() - earlier))
    return design


def load_design(path: PathLike) -> Design:
    """Read a file from a front's `designs` folder, or a graph in the accelerator dialect."""
    design = read_design(reader := Reader(), as_path(path))
    if reader.stale:
        notice(f"{path} is from another generator; its cycles and area are worked out anew")
    return design
