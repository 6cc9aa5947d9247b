"""A mapping, checked against its hardware and read as a list of steps."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from itertools import groupby
from typing import Any

from codesign.base.errors import InputError, check_choice, located, unknown
from codesign.hardware.accelerator import Hardware
from codesign.hardware.atom import TiledAtom
from codesign.hardware.describe import describe
from codesign.hardware.job import Job
from codesign.hardware.memory import Scratchpads
from codesign.hardware.sums import scaled_bits_needed
from codesign.hardware.tiling import ORDERS, Tiling
from codesign.ir import loom
from codesign.ir.conversions import Link, conversions
from codesign.ir.folding import Call
from codesign.ir.kernels.base import require
from codesign.ir.kernels.layout import Gather
from codesign.ir.runs import MAX_RUNS, REARRANGING, Arrangement, Runs, runs_of, sources_of
from codesign.ir.workload import Workload
from codesign.schedule.fit import follows_image, needs
from codesign.schedule.pipeline import OWN_BLOCKS, PipelineAtom, PipelineJob
from codesign.schedule.steps import (
    AS_VIEW,
    HOST,
    VIEW,
    AtomStep,
    PipelineStep,
    Placement,
    Step,
    ViewStep,
    placement_tags,
    tiling_of,
    unit_of,
)


class TooManyRuns(InputError):
    """A chain of views has too many pieces to load one by one."""


class Plan:
    """The steps of a mapping, in the order in which they run.

    A reshape takes no step, and nor does what is computed from constants alone. An operation with
    no Placement tag runs on the host.
    """

    def __init__(
        self,
        mapping: Workload,
        hardware: Hardware | None,
        *,
        resident: bool = False,
        batch: int = 1,
    ) -> None:
        """With `resident`, constants stay on chip between samples where they fit. One run of the
        plan counts as `batch` samples."""
        self.untagged = mapping  # the mapping, but for tags that `placed` has yet to add
        self.base: Plan | None = None  # that it was placed from
        self._mapping: Workload | None = mapping
        self._shared: dict[tuple[int, Placement], AtomStep] = {}
        self._pipeline_jobs: dict[tuple[str, type], list[PipelineJob]] = {}
        self.hardware, self.resident, self.batch = hardware, resident, batch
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
        links = [
            Link(s.kernel, [t for t in s.operands if t not in mapping.fixed], result, spec.dtype)
            for s in self.steps
            for result, spec in zip(s.results, s.result_specs, strict=True)
        ]
        self._converted = conversions(links, self.outputs.values())
        self._resolve_views()
        self._build_in()

    def converts(self, step: Step) -> bool:
        """Return whether the step is the host's conversion of an input or an output."""
        return step.results[0] in self._converted and unit_of(step) == HOST

    @property
    def mapping(self) -> Workload:
        if self._mapping is None:
            on_atoms = (step for step in self.steps if unit_of(step) != HOST)
            tags = {
                s.operation: placement_tags(unit_of(s), tiling_of(s), s.rewrites) for s in on_atoms
            }
            self._mapping = self.untagged.retagged(tags)
        return self._mapping

    def placed(
        self,
        hardware: Hardware | None,
        placements: Sequence[Placement | None],
        *,
        resident: bool,
        batch: int,
    ) -> "Plan":
        """Return a copy of this all-software plan with a placement for each step, unchecked.

        The plans of a front share their graph and most of their steps in this way.
        """
        twin = copy.copy(self)
        twin.hardware, twin.resident, twin.base, twin._mapping = hardware, resident, self, None
        twin.batch = batch
        twin.steps = [
            self._shared.get((number, place)) or self._share(number, place, hardware)
            if place
            else step
            for number, (step, place) in enumerate(zip(self.steps, placements, strict=True))
        ]
        if AS_VIEW in placements:
            twin._resolve_views()
        twin._build_in()
        return twin

    def _build_in(self) -> None:
        """Give the hardware's pipelines what they take from their steps."""
        given = {step.unit: step.atom for step in self.steps if isinstance(step, PipelineStep)}
        if given and (hardware := self.hardware):
            require(
                sum(bool(s.atom.contents) for s in self.steps if isinstance(s, PipelineStep)) <= 1,
                f"{self.untagged.name}: only one operation can be built into hardware",
            )
            atoms = tuple(given.get(unit, hardware.atom(unit)) for unit in hardware.units)
            self.hardware = replace(hardware, atoms=atoms)

    def _resolve_views(self) -> None:
        """Tell each step what its rearranged operands are made of, and check who reads them."""
        found: dict[str, Arrangement] = {}
        for number, step in enumerate(self.steps):
            if isinstance(step, ViewStep):
                with located(f"{self.untagged.name}: {step.name}"):
                    found[step.results[0]] = self._arrangement(step, found)
            elif not found.keys().isdisjoint(step.operands):
                if not isinstance(step, AtomStep):
                    cause = "it reads a view, which only a tiled atom can"
                    raise InputError(f"{self.untagged.name}: {step.name}: {cause}")
                self.steps[number] = replace(step, views=tuple(map(found.get, step.operands)))

    def _arrangement(self, step: Step, found: Mapping[str, Arrangement]) -> Arrangement:
        require(step.results[0] not in self.outputs.values(), "an output cannot be a view")
        positions = sources_of(step.kernel, len(step.operands))
        operands = [found.get(step.operands[at], step.operands[at]) for at in positions]
        sizes = [step.specs[at].size for at in positions]
        if (whole := Arrangement.of(self._runs(step), operands, sizes)) is None:
            raise TooManyRuns(f"as a view it is over the limit of {4 * MAX_RUNS:,} runs")
        return whole

    def _runs(self, step: Step) -> Runs:
        mapping = self.untagged
        has_indices = isinstance(step.kernel, Gather) and step.operands[1] in mapping.fixed
        indices = mapping.folded[step.operands[1]] if has_indices else None
        if (runs := runs_of(step.kernel, step.specs, indices)) is None:
            raise InputError(
                f"a view must rearrange integers in a fixed way, in at most {MAX_RUNS:,} runs"
            )
        return runs

    def for_sample(self, sample: Mapping[str, Any]) -> "Plan":
        """Return a plan with the same placements, for the sample's compressed inputs."""
        if (mapping := self.mapping.for_sample(sample)) is self.mapping:
            return self
        return Plan(mapping, self.hardware, resident=self.resident, batch=self.batch)

    def _on_pipeline(self, step: Step, hardware: Hardware, unit: str) -> PipelineStep:
        """Return the step with its job for the unit's pipeline, or raise why it has none."""
        atom, mapping = hardware.atom(unit), self.untagged
        assert isinstance(atom, PipelineAtom)
        if (key := (step.operation, type(atom))) not in self._pipeline_jobs:
            is_layer = len(step.operands) > 1 and mapping.fixed.issuperset(step.operands[1:])
            constant = (lambda at: mapping.folded[step.operands[at]]) if is_layer else None
            self._pipeline_jobs[key] = atom.jobs(step.kernel, step.specs, constant)
        require(bool(jobs := self._pipeline_jobs[key]), f"{atom} cannot run it")
        job = max(jobs, key=atom.is_built_for)
        cause = atom.misfit(job, hardware.scratchpads.bank_bytes)
        require(cause is None, f"{atom} cannot run it: {cause}")
        return PipelineStep(**vars(step), unit=unit, atom=atom.given(job), job=job)

    def _share(self, number: int, place: Placement, hardware: Hardware | None) -> Step:
        step = self.steps[number]
        if place == AS_VIEW:
            return ViewStep(**vars(step))
        if hardware and place.tiling == OWN_BLOCKS:
            return self._on_pipeline(step, hardware, place.unit)
        job = describe(step.kernel, step.specs)
        assert job is not None
        self._shared[number, place] = AtomStep(
            **vars(step), unit=place.unit, job=job, tiling=place.tiling
        )
        return self._shared[number, place]

    def checked_placement(
        self, step: Step, hardware: Hardware | None, unit: str, tag: Any
    ) -> Placement:
        """Return where a step runs, given its unit and its Tiling tag; or raise why it cannot."""
        units = [VIEW, *hardware.units] if hardware else []
        if hardware is None or unit not in units:
            raise InputError(unknown("unit", unit, [HOST, *units]))
        if unit == VIEW:
            rearranges = isinstance(step.kernel, REARRANGING)
            require(rearranges, "it computes, and only a rearrangement can be a view")
            require(not tag["sizes"], "a view takes no tiling")
            return AS_VIEW
        if isinstance(hardware.atom(unit), PipelineAtom):
            require(not tag["sizes"], "a pipeline takes no tiling")
            self._on_pipeline(step, hardware, unit)
            return Placement(unit, OWN_BLOCKS)
        atom, fixed = hardware.tiled_atom(unit), self.untagged.fixed
        job = describe(step.kernel, step.specs)
        if job is None or not atom.accepts(job):
            raise InputError(f"{atom} cannot run it{_lacking(atom, job) if job else ''}")
        for name, position in (("bias", job.epilogue.bias), ("table", job.epilogue.table)):
            is_constant = position is None or step.operands[position] in fixed
            require(is_constant, f"its {name} is not constant")
        if job.weights and not atom.takes_any_weights(job):
            constant = step.operands[job.weights.position] in fixed
            require(constant, f"{atom} can run it only with constant weights")
        if atom.scaled_bits < 32:
            known = [self.untagged.folded[t] if t in fixed else None for t in step.operands]
            needed = scaled_bits_needed(job, known.__getitem__)
            require(needed <= atom.scaled_bits, f"{atom} cannot run it without sum_bits = {needed}")

        require(
            set(tag["sizes"]) - {"taps", "segment", "follows"} == {*"mkn"},
            "it needs a tiling of m, k, n",
        )
        for name in tag["sizes"].keys() - {"segment", "follows"}:
            require(tag["sizes"][name] > 0, f"{name} must be at least 1")
        check_choice("loop order", tag["order"], ORDERS)
        m, k, n = (min(int(tag["sizes"][axis]), getattr(job, axis)) for axis in "mkn")
        taps, segment = tag["sizes"].get("taps", 1), tag["sizes"].get("segment", 0)
        follows = int(tag["sizes"].get("follows", 0))
        require(follows <= 1, f"follows must be 0 or 1, not {follows}")
        tiling = Tiling(tag["order"], m, k, n, int(taps), int(segment), follows)
        if problem := _misfit(job, tiling, atom, hardware.scratchpads):
            raise InputError(f"blocks of m={m}, k={k}, n={n} {problem}")
        return Placement(unit, tiling)

    def phases(self) -> list[Step | list[AtomStep]]:
        """Return each step on the host or a pipeline, and lists of others that share a launch."""
        phases: list[Step | list[AtomStep]] = []
        working = (step for step in self.steps if not isinstance(step, ViewStep))
        for on_atoms, group in groupby(working, lambda step: isinstance(step, AtomStep)):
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
        placement = call.operation.tags.get(loom.PLACEMENT, {"unit": HOST})
        tensors_and_specs = operands, call.specs, results, result_specs
        rewrites = tuple(placement.get("rewrites", ()))
        step = Step(
            call.operation.id, call.operation.name, call.kernel, *tensors_and_specs, rewrites
        )
        self.steps.append(step)
        if (unit := placement["unit"]) != HOST:
            tag = call.operation.tags.get(loom.TILING, {"sizes": {}})
            place = self.checked_placement(step, self.hardware, unit, tag)
            self.steps[-1] = self._share(len(self.steps) - 1, place, self.hardware)


@lru_cache(maxsize=2**12)
def _misfit(job: Job, tiling: Tiling, atom: TiledAtom, scratchpads: Scratchpads) -> str | None:
    """Return why the atom cannot run the job in those blocks, or None if it can."""
    if not follows_image(job, tiling):
        return "do not follow its lines, taps and groups"
    for what, needed, available in needs(job, tiling, atom, scratchpads):
        if needed > available:
            return f"need {needed:,} {what}; the most is {available:,}"
    if tiling.k < job.k and not atom.holds(tiling.m, tiling.n):
        return f"have more partial sums than {atom} can hold"
    return None


def _lacking(atom: TiledAtom, job: Job) -> str:
    """Return the end of a refusal: the parameter with which the atom would take the job, if any."""
    for name in (each.name for each in fields(atom) if getattr(atom, each.name) == 0):
        if replace(atom, **{name: 1}).accepts(job):
            return f" without {name} = 1"
    return ""
