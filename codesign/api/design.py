"""One point of a front: hardware, and a mapping of the workload onto it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codesign.api.accelerator_graph import is_placed, lowered, read_placed, self_contained
from codesign.api.loops import Schedule
from codesign.api.run import run_plan
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms import KINDS
from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path, digest, json_bytes, read_json, write_files
from codesign.base.plugins import load_installed
from codesign.base.progress import notice
from codesign.base.table import Table, check_format
from codesign.base.version import GENERATOR
from codesign.extract.figures import figures
from codesign.extract.layers import layers
from codesign.fpga.target import Target
from codesign.ir import loom
from codesign.ir.parent import Parent
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.ir.storage import graph_document, read_workload
from codesign.ir.validate import parse_graph
from codesign.ir.workload import Workload
from codesign.machine.hardware import Hardware
from codesign.quantize.calibrated import quantization_error
from codesign.schedule.loops import schedule_text
from codesign.schedule.plan import Plan

if TYPE_CHECKING:
    import pandas as pd
    from amaranth.lib import wiring

    from codesign.api.synthesis import Synthesis
    from codesign.verify.compare import Verification

FORMAT = 1
FOLDER = "designs"


class Design:
    """A front gives one, and so does `cd.load_design`."""

    def __init__(
        self,
        source: StoredWorkload,
        plan: Plan,
        target: Target,
        known_figures: dict[str, float] | None = None,
    ) -> None:
        self._source, self._plan, self._target = source, plan, target
        self._figures = known_figures
        self._schedules: dict[str, Schedule] = {}

    @cached_property
    def id(self) -> str:
        """Its name on the front, which follows from its content."""
        # The first lines hold only versions, which are no part of what the design is.
        content = self._file.split(b'"target"', 1)[1]
        return f"d{digest(content)[:10]}"

    @property
    def figures(self) -> dict[str, Any]:
        """Its row of the front's table, without `on_front`."""
        self._figures = self._figures or figures(self._plan, self._target)
        return {"design": self.id, **self._figures, "atoms": str(self._plan.hardware or "software")}

    @property
    def layers(self) -> "pd.DataFrame":
        """For each operation: where it runs, by which rewrites, its cost, and what bounds it."""
        import pandas as pd

        return pd.DataFrame(self._layers())

    def _layers(self) -> list[dict[str, Any]]:
        return layers(self._plan, self._target)

    @property
    def schedule(self) -> str:
        """Its loop tree, as text."""
        return schedule_text(self._plan)

    def to_loom(self) -> Workload:
        """Its graph in the accelerator dialect, which `load_design` reads once it is saved."""
        return self_contained(self._placed.mapping)

    @cached_property
    def _placed(self) -> Plan:
        """What is built and verified: the program takes its order and buffers from this graph."""
        return Plan(lowered(self._plan, self._target), self._plan.hardware)

    def verify(
        self,
        inputs: Inputs = None,
        *,
        rtl: PathLike | None = None,
        waves: PathLike | None = None,
        simulator: str = "auto",
    ) -> "Verification":
        """Simulate the Verilog, or the file `rtl`, and compare every output bit and the cycles."""
        from codesign.verify.compare import verify

        workload = self._source.workload
        samples = Samples.of(inputs, workload.inputs)
        files = {"rtl": as_path(rtl) if rtl else None, "waves": as_path(waves) if waves else None}
        result = verify(workload, self._placed, samples, simulator=simulator, **files)
        return replace(result, quantization_error=quantization_error(workload, samples))

    def build(self, folder: PathLike) -> list[Path]:
        """Write the Verilog, the program and weights, a driver, a testbench and scripts."""
        from codesign.bundle.files import bundle
        from codesign.bundle.manifest import MANIFEST

        if not self._plan.hardware:
            notice(f"{self.id} is all software, so it has no Verilog")
        root, contents = as_path(folder), bundle(self._placed, self._target, self.id)
        files = {root / name: content for name, content in contents.items()}
        # A project of the user's has a README and a Makefile too.
        if not (root / MANIFEST).exists() and (taken := next(filter(Path.is_file, files), None)):
            raise InputError(
                f"{taken}: it is there already, and not from a build; use a new folder"
            )
        return write_files(files)

    def synth(self, *, place: bool = False) -> "Synthesis":
        """Synthesise for its target with Yosys; with `place`, place and route on an ECP5."""
        from codesign.api.synthesis import synthesis

        return synthesis(self._hardware("nothing to synthesise"), self._target, placed=place)

    def run(self, inputs: Inputs = None, backend: str = "auto") -> Outputs:
        """Run it in software: "numpy", "cpu", "cuda", "cuda-emulated" or "auto"."""
        return run_plan(self._plan, inputs, backend, kept=self._schedules).outputs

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

        return drive(self._placed, inputs, start, allocate, threads)

    def component(self) -> "wiring.Component":
        """The accelerator as a new Amaranth component, with `m_axi`, `s_axi` and `irq`."""
        from codesign.rtl.accelerator import Accelerator

        return Accelerator(self._hardware("no component"))

    def _hardware(self, or_else: str) -> Hardware:
        if not self._plan.hardware:
            raise InputError(f"{self.id} is all software, so it has {or_else}")
        return self._plan.hardware

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from codesign.report.block_diagram import block_diagram

        picture = block_diagram(self._plan, self._target, self.id)
        return picture._repr_mimebundle_() | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        row = self.figures
        size = f"area {row['area']:,}, {row['latency_cycles']:,} cycles"
        return f"<Design {self.id}: {row['atoms']}, {size}>"

    @cached_property
    def _file(self) -> bytes:
        hardware, source = self._plan.hardware, self._source
        graph = graph_document(self._plan.mapping, source.data_file, f"{source.name}.json")
        document = {
            "format": FORMAT,
            "generator": GENERATOR,
            "target": self._target.to_json(),
            "hardware": hardware.to_json() if hardware else None,
            "mappings": [{"workload": source.name, "graph": graph}],
        }
        return json_bytes(document)


def is_design(document: Any) -> bool:
    """Or a graph in the accelerator dialect."""
    if not isinstance(document, dict):
        return False
    nodes = document["nodes"] if isinstance(document.get("nodes"), list) else []
    placed = (isinstance(node, dict) and node.get("type") == loom.MACHINE for node in nodes)
    return "mappings" in document or any(placed)


def is_design_file(source: PathLike) -> bool:
    path = as_path(source)
    return path.suffix == ".json" and is_design(read_json(path))


def load_design(path: PathLike) -> Design:
    """Read a file from a front's `designs` folder, or a graph in the accelerator dialect."""
    design, stale = read_design(as_path(path))
    if stale:
        notice(f"{path} is from another generator; its cycles and area are worked out anew")
    return design


def read_design(
    path: Path, read_source: Callable[[Path, str, str], StoredWorkload] = StoredWorkload.read
) -> tuple[Design, bool]:
    """The design, and whether another generator wrote it."""
    load_installed()
    where = str(path)
    if path.suffix != ".json" or not is_design(document := read_json(path)):
        raise InputError(f"{path}: not a design; `explore` writes those, into DIR/{FOLDER}")
    if "mappings" not in document:
        workload = read_workload(path)
        plan, target, generator = read_placed(workload)
        return Design(StoredWorkload(workload), plan, target), generator != GENERATOR
    check_format(document, where, FORMAT)
    top = Table(document, where, ["format", "generator", "target", "hardware", "mappings"])
    target = Target.parse(top.value("target"), f"{where}: target")
    hardware = None
    if top.value("hardware") is not None:
        described = top.table("hardware", ["atoms", "scratchpad", "bus_bytes"])
        hardware = Hardware.parse(described, KINDS, target.bus)
    if len(top.items("mappings")) != 1:
        raise top.wrong("mappings", "a list of one mapping")
    entry = Table(top.items("mappings")[0], f"{where}: mappings[0]", ["workload", "graph"])

    source = read_source(path.resolve().parent.parent, entry.text("workload"), where)
    graph = parse_graph(entry.value("graph"), where)
    mapping = Workload(where, graph, source.workload.data, Parent(source.workload))
    if (mapping.inputs, mapping.outputs) != (source.workload.inputs, source.workload.outputs):
        raise InputError(f"{where}: its inputs and outputs are not those of its workload")
    if is_placed(mapping):
        read_placed(mapping)
    design = Design(source, Plan(mapping, hardware), target)
    return design, top.integer("generator", 1, 10**6) != GENERATOR
