"""A mapping, checked against its hardware and read as a list of steps."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.ir import loom
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.workload import Call, Workload
from codesign.machine.hardware import Hardware
from codesign.machine.job import ORDERS, Job, Tiling, describe
from codesign.schedule.fit import needs

HOST = "host"


@dataclass(frozen=True)
class Step:
    """An operation that takes time. Its tensors are named by the ids that own their bytes."""

    name: str
    kernel: Kernel
    operands: tuple[str, ...]
    specs: tuple[Spec, ...]
    results: tuple[str, ...]
    result_specs: tuple[Spec, ...]


@dataclass(frozen=True)
class AtomStep(Step):
    unit: str
    job: Job
    tiling: Tiling


def placement_tags(unit: str, tiling: Tiling | None = None) -> dict[str, Any]:
    tags: dict[str, Any] = {loom.PLACEMENT: {"unit": unit}}
    if tiling:
        sizes = {"k": tiling.k, "m": tiling.m, "n": tiling.n}
        tags[loom.TILING] = {"order": tiling.order, "sizes": sizes}
    return tags


class Plan:
    """Views take no step, and nor does what is computed from constants alone.

    An operation with no Placement tag runs on the host.
    """

    def __init__(self, mapping: Workload, hardware: Hardware | None) -> None:
        self.mapping = mapping
        self.hardware = hardware
        self.steps: list[Step] = []
        self._owners: dict[str, str] = {}
        for call in mapping.calls:
            if not mapping.is_fixed(call):
                try:
                    self._add(call)
                except InputError as error:
                    raise InputError(f"{mapping.name}: {call.operation.name}: {error}") from error
        self.inputs = mapping.input_ids
        self.outputs = {name: self._owner(key) for name, key in mapping.output_ids.items()}

    def phases(self) -> list[Step | list[AtomStep]]:
        """Each host step, and each run of accelerator steps that one start covers."""
        phases: list[Step | list[AtomStep]] = []
        for on_atoms, group in groupby(self.steps, lambda step: isinstance(step, AtomStep)):
            steps = list(group)
            phases += (
                [[step for step in steps if isinstance(step, AtomStep)]] if on_atoms else steps
            )
        return phases

    def _owner(self, tensor: str) -> str:
        return self._owners.get(tensor, tensor)

    def _add(self, call: Call) -> None:
        tensors = self.mapping.graph.tensors
        whole = all(s.range == tensors[s.tensor].range for s in (*call.operands, *call.results))
        require(whole, "a mapping's operations must read and write whole tensors")
        operands = tuple(self._owner(read.tensor) for read in call.operands)
        results = tuple(write.tensor for write in call.results)
        if call.kernel.is_view(*call.specs):
            self._owners[results[0]] = operands[0]
            return
        result_specs = tuple(map(self.mapping.spec, results))
        step = call.operation.name, call.kernel, operands, call.specs, results, result_specs
        unit = call.operation.tags.get(loom.PLACEMENT, {}).get("unit", HOST)
        if unit == HOST:
            self.steps.append(Step(*step))
        else:
            self.steps.append(AtomStep(*step, unit, *self._placed(call, operands, unit)))

    def _placed(self, call: Call, operands: tuple[str, ...], unit: str) -> tuple[Job, Tiling]:
        hardware = self.hardware
        if hardware is None or unit not in hardware.units:
            raise InputError(unknown("unit", unit, [HOST, *(hardware.units if hardware else ())]))
        atom, job = hardware.atom(unit), describe(call.kernel, call.specs)
        if job is None or not atom.accepts(job):
            raise InputError(f"{atom} cannot run it")
        if job.epilogue.bias is not None:
            require(operands[job.epilogue.bias] in self.mapping.fixed, "its bias is not constant")

        tag = call.operation.tags.get(loom.TILING)
        require(tag is not None and set(tag["sizes"]) == set("mkn"), "it needs a tiling of m, k, n")
        assert tag is not None
        require(tag["order"] in ORDERS, unknown("loop order", tag["order"], ORDERS))
        m, k, n = (min(int(tag["sizes"][axis]), getattr(job, axis)) for axis in "mkn")
        blocks = f"blocks of m={m}, k={k}, n={n}"
        for what, needed, available in needs(job, m, k, n, hardware.scratchpads):
            require(
                needed <= available, f"{blocks} need {needed:,} {what}; the most is {available:,}"
            )
        require(k == job.k or atom.holds(m, n), f"{atom} cannot hold the partial sums of {blocks}")
        return job, Tiling(tag["order"], m, k, n)
