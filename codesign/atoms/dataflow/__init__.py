"""A layer pipeline: a stage for each layer of one network, with its weights built in.

reading.py   finds the layers of a network, with finisher.py; layer.py and window.py hold them
stage.py     folds a layer, and adders.py and unrolled.py plan its sums
timing.py    gives a whole pipeline's cycles and the depths of its queues
parts.py     gives its area
core.py      is its gateware, and engine.py puts that behind the usual shell
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from codesign.atoms.dataflow.job import DataflowJob
from codesign.atoms.dataflow.parts import engine_parts, stage_parts
from codesign.atoms.dataflow.pipeline import WIDEST_BEAT, Pipeline, StreamPort, beat_sizes
from codesign.atoms.dataflow.stage import Fold, Stage
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import LOAD, STORE, Layout, Widths
from codesign.hardware.memory import ACTIVATIONS, Memory, Port, Scratchpads
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.network import Network
from codesign.schedule.image import Image
from codesign.schedule.pipeline import PipelineAtom, StageFigures
from codesign.schedule.table import Buffer, TableBuilder

_FOLD = r"(\d{1,6})x(\d{1,6})(?:/([12]))?"
# From its start to the core's first beat, and from the core's last beat until it is done.
_FEEDING, _WRITING = 1 + isa.READ_LATENCY + isa.QUEUE_LATENCY, 1


@dataclass(frozen=True)
class Dataflow(PipelineAtom[DataflowJob]):
    """It has a fold for each layer, and so many bytes in a beat at each port.

    A file holds only those. The layers come from the operation that a plan places on it.
    """

    KIND = "dataflow"
    FAMILY = DataflowJob.FAMILY

    folds: tuple[Fold, ...]
    in_bytes: int
    out_bytes: int
    built_in: str = ""
    built: Pipeline | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parameters(cls) -> list[str]:
        return ["folds", "in_bytes", "out_bytes"]

    @classmethod
    def parse(cls, table: Table) -> Self:
        found = [re.fullmatch(_FOLD, word) for word in table.text("folds").split()]
        if not found or None in found:
            raise table.wrong("folds", "one such as 16x4 or 16x4/2 for each stage")
        folds = (Fold(*map(int, each.groups("0"))) for each in found if each)
        sizes = (table.integer(name, 1, WIDEST_BEAT) for name in ("in_bytes", "out_bytes"))
        return cls(tuple(folds), next(sizes), next(sizes))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"folds": " ".join(map(str, self.folds))}

    def __str__(self) -> str:
        interval = f",interval={self.pipeline.timing.interval}" if self.built else ""
        return f"{self.KIND}(stages={len(self.folds)}{interval})"

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return []  # search/dataflow.py folds one for its workload

    # Its one job.

    @classmethod
    def jobs(
        cls, kernel: Kernel, specs: tuple[Spec, ...], constant: Callable[[int], Array] | None
    ) -> list[DataflowJob]:
        is_own = isinstance(kernel, Network) and constant
        return [DataflowJob(kernel, specs, constant)] if is_own else []  # type: ignore[arg-type]

    def is_built_for(self, job: DataflowJob) -> bool:
        return self.built_in in ("", job.contents)

    def misfit(self, job: DataflowJob, bank_bytes: float) -> str | None:
        if len(self.folds) != len(job.layers) or not self.is_built_for(job):
            return f"it needs a pipeline of its own, with {len(job.layers)} stages"
        for stage in map(Stage, job.layers, self.folds):
            if cause := stage.misfit():
                return f"{stage.layer.name} cannot be folded {stage.fold}: {cause}"
        for stream, dtype, size in self._ports(job):
            if size not in beat_sizes(stream, dtype):
                return (
                    f"a beat of {size} bytes does not divide a pixel of {stream.channels} {dtype}"
                )
        if (needed := max(job.x.bytes, job.y.bytes)) > bank_bytes:
            return f"its input or its result takes {needed:,} bytes, but a bank has {bank_bytes:,}"
        return None

    def _ports(self, job: DataflowJob) -> tuple[StreamPort, StreamPort]:
        source = StreamPort(job.input, job.x.dtype, self.in_bytes)
        return source, StreamPort(job.layers[-1].output, job.y.dtype, self.out_bytes)

    def given(self, job: DataflowJob) -> Self:
        if self.built:
            return self
        pipeline = Pipeline(tuple(map(Stage, job.layers, self.folds)), *self._ports(job))
        return replace(self, built_in=job.contents, built=pipeline)

    @property
    def contents(self) -> str:
        return self.built_in

    @property
    def pipeline(self) -> Pipeline:
        if self.built is None:
            raise InputError(f"{self} has no layers, since no operation is placed on it")
        return self.built

    def stages(self) -> list[StageFigures]:
        pairs = zip(self.pipeline.stages, self.pipeline.timing.ends, strict=True)
        return [
            StageFigures(
                (layer := stage.layer).name,
                "+".join(layer.kernels) or "copy",
                layer.precision,
                str(stage.fold),
                [source - 1 for source in layer.sources],
                layer.macs,
                stage.macs,
                stage.busy,
                end,
                stage_parts(stage),
            )
            for stage, end in pairs
        ]

    def accessed_bytes(self, job: DataflowJob) -> int:
        """Each stream is written once and read once, and a folded stage reads each weight."""
        streams = sum(stream.pixels * stream.bits for stream in self.pipeline.streams)
        folded = (stage for stage in self.pipeline.stages if stage.multiplies)
        return (2 * streams + sum(each.layer.macs * each.factor_bits[1] for each in folded)) // 8

    def emit(
        self,
        job: DataflowJob,
        unit: str,
        tensors: tuple[Sequence[str], str],
        builder: TableBuilder,
        image: Image,
    ) -> list[range]:
        x, y = Buffer(ACTIVATIONS, 0, 0, job.x.bytes), Buffer(ACTIVATIONS, 1, 0, job.y.bytes)
        cycles = _FEEDING + self.pipeline.timing.latency + _WRITING
        builder.transfer(LOAD, x, image.tensor(tensors[0][0]))
        builder.add(builder.hardware.units[unit], cycles, {"x_bank": 0, "out_bank": 1}, [x], [y])
        builder.transfer(STORE, y, image.tensor(tensors[1]))
        return [range(1)]

    # Its hardware.

    @property
    def macs(self) -> int:
        return sum(stage.macs for stage in self.pipeline.stages)

    @property
    def ports(self) -> tuple[Port, ...]:
        results = Port("results", ACTIVATIONS, self.out_bytes, writes=True)
        return Port("activations", ACTIVATIONS, self.in_bytes), results

    def memories(self, sizes: Scratchpads) -> list[Memory]:
        return []

    def layout(self, widths: Widths) -> Layout:
        return {"x_bank": widths.bank, "out_bank": widths.bank}

    def legal(self, widths: Widths) -> dict[str, range]:
        return {}

    def part_counts(self, widths: Widths) -> PartCounts:
        return engine_parts(self.pipeline)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.dataflow.engine import DataflowEngine
        from codesign.rtl.ports import scratchpad_ports

        ports = scratchpad_ports(widths, self.ports)
        return DataflowEngine(self.pipeline, self.layout(widths), ports)

    def checker(self, unit: str, memories: Any) -> Any:
        from codesign.atoms.dataflow.check import DataflowChecker

        return DataflowChecker(unit, self, memories)


def pipeline_in(hardware: Hardware | None) -> Pipeline | None:
    """Return the layer pipeline of some hardware, if it has one."""
    atoms = hardware.atoms if hardware else ()
    return next((atom.pipeline for atom in atoms if isinstance(atom, Dataflow)), None)
