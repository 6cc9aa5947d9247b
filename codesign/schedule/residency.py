"""What stays on chip: tensors from step to step, and constants from sample to sample.

`allocation.py` decides which tensors are resident. One that is must still be stored, or
*exported*, if anything reads it from external memory.

An atom's memory for weights, biases or scales is *pinned* if all that the plan would ever load into
it fits at once. A launch of its own, the preload, then fills it before the first sample.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from codesign.base.numbers import round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE
from codesign.hardware.memory import ACTIVATIONS, WEIGHTS, Memory
from codesign.hardware.tiling import Block
from codesign.hardware.view import View
from codesign.ir.workload import Workload
from codesign.schedule.allocation import Allocator
from codesign.schedule.buffers import (
    RESULT,
    Span,
)
from codesign.schedule.constants import Constant, constant_of, constant_views
from codesign.schedule.image import Image
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep, Step
from codesign.schedule.strips import Strips, row_width, strips_of
from codesign.schedule.table import Buffer, TableBuilder


class StepResidency(NamedTuple):
    """What of one step's data stays on chip, and how the rest gets there."""

    # For each of its activations and then for its result: None if it is streamed, and otherwise the
    # elements from one of its rows to the next, or 0 if it is dense.
    pitches: tuple[int | None, ...]
    strips: tuple[Strips | None, ...]  # for each operand of its job that is loaded piece by piece
    exported: bool  # its result is resident, but must reach external memory as well
    pinned: tuple[str, ...]  # what its atom's pinned memories hold
    constant_weights: bool


class StepPlaces(NamedTuple):
    """`spans` has the tensor's own bytes where it is resident, and otherwise its slots."""

    residency: StepResidency
    spans: tuple[Span, ...]


class Residency:
    """All that stays on chip under one plan."""

    def __init__(self, plan: Plan, hardware: Hardware, image: Image, allocator: Allocator) -> None:
        self._hardware, self._image, self._allocator = hardware, image, allocator
        self._exported = _read_from_external_memory(plan)
        self._pinned: dict[str, dict[str, _Pinned]] = {unit: {} for unit in hardware.units}
        for unit in hardware.units if plan.resident else ():
            steps = [s for s in plan.steps if isinstance(s, AtomStep) and s.unit == unit]
            for memory in hardware.own_memories(unit):
                if pinned := self._pin(unit, memory, steps):
                    self._pinned[unit][memory.holds] = pinned

    def places(self, steps: Sequence[AtomStep]) -> Iterator[StepPlaces]:
        """Yield where the data of each step of one launch lies."""
        allocation = self._allocator(steps, self._hardware)
        exported = set(self._exported)
        for step, homes in zip(steps, allocation.homes, strict=True):
            for view, home in zip(step.job.activations, homes, strict=False):
                exported.update(() if home else step.sources(view))
        for step, homes, slots in zip(steps, allocation.homes, allocation.slots, strict=True):
            job, spans = step.job, []
            for view, home in zip((*job.activations, job.output), homes, strict=True):
                if home:
                    bank, address, size = allocation.resident[home.buffer]
                    before = view.bytes(home.offset)
                    spans.append(Span(bank, address + before, size - before))
                else:
                    spans.append(slots[RESULT if view is job.output else view.position])
            loaded = zip(job.operands, (*homes[:-1], None), strict=False)
            residency = StepResidency(
                pitches=tuple([home.pitch if home else None for home in homes]),
                strips=tuple([None if home else _strips(step, view) for view, home in loaded]),
                exported=bool(homes[-1]) and step.results[0] in exported,
                pinned=self.pinned(step.unit),
                constant_weights=self._has_constant_weights(step),
            )
            yield StepPlaces(residency, tuple(spans))

    def reserve_tensors(self, steps: Sequence[AtomStep]) -> None:
        """Make room in the image for all that those steps might load or store as it is."""
        for step in steps:
            job, image = step.job, self._image
            for view in job.activations if self._has_constant_weights(step) else job.operands:
                for tensor in step.sources(view):
                    image.tensor(tensor)
                if whole := step.arrangement(view):
                    for value in whole.runs.fills:
                        image.fill(value, view.dtype, row_width(view))
            for tensor in step.results:
                image.tensor(tensor)

    def pinned(self, unit: str) -> tuple[str, ...]:
        """Return what the unit's pinned memories hold."""
        return tuple(self._pinned[unit])

    def address(self, unit: str, holds: str, constant: Constant) -> int:
        """Return where a constant lies in a pinned memory."""
        return self._pinned[unit][holds].constants[constant.key][0]

    @property
    def pinned_bytes(self) -> int:
        return sum(each.size for own in self._pinned.values() for each in own.values())

    def preload(self) -> TableBuilder | None:
        """Return the loads that fill the pinned memories, if there are any."""
        if not self.pinned_bytes:
            return None
        builder, image = TableBuilder(self._hardware), self._image
        for unit, own in self._pinned.items():
            for holds, pinned in own.items():
                name = self._hardware.memory_name(unit, holds)
                offset = image.reserve(("pinned", name), pinned.size, partial(_joined, pinned))
                builder.transfer(LOAD, Buffer(name, 0, 0, pinned.size), offset)
        # Only a store can end a launch, so one word is loaded and stored back.
        for engine in (LOAD, STORE):
            spare = image.reserve("spare", image.word)
            builder.transfer(engine, Buffer(ACTIVATIONS, 0, 0, image.word), spare)
        return builder

    def _has_constant_weights(self, step: AtomStep) -> bool:
        weights = step.job.weights
        return not weights or self._image.is_fixed(step.operands[weights.position])

    def _pin(self, unit: str, memory: Memory, steps: Sequence[AtomStep]) -> "_Pinned | None":
        """Return all that the steps load into a memory, laid out; or None if it cannot stay."""
        constants: dict[Hashable, tuple[int, Constant]] = {}
        size = 0
        for step in steps:
            atom = self._hardware.tiled_atom(unit)
            if memory.holds == WEIGHTS and not self._has_constant_weights(step):
                return None
            uses_memory = memory.holds in constant_views(step.job, atom)
            for block in _blocks_with_own_constants(step) if uses_memory else ():
                constant = constant_of(step, atom, memory.holds, block)
                if constant.key not in constants:
                    constants[constant.key] = size, constant
                    size += round_up(constant.size, memory.grain)
                    if size > memory.bank_bytes:
                        return None
        return _Pinned(constants, size) if constants else None


def _strips(step: AtomStep, view: View) -> Strips | None:
    whole = step.arrangement(view)
    return strips_of(whole.runs, row_width(view)) if whole else None


class _Pinned(NamedTuple):
    constants: dict[Hashable, tuple[int, Constant]]  # by key, each with its address
    size: int


def _joined(pinned: _Pinned, mapping: Workload) -> bytes:
    whole = bytearray(pinned.size)
    for address, constant in pinned.constants.values():
        whole[address : address + constant.size] = constant.content(mapping)
    return bytes(whole)


def _blocks_with_own_constants(step: AtomStep) -> Iterator[Block]:
    """Yield the blocks of each batch's first rows. Its later rows have the same constants."""
    job, tiling = step.job, step.tiling
    firsts = range(0, job.m, job.m // job.batches), range(0, job.n, tiling.n)
    for m, n, k in product(*firsts, range(0, job.k, tiling.k)):
        yield Block(
            range(m, m + tiling.m), range(job.k)[k:][: tiling.k], range(job.n)[n:][: tiling.n]
        )


def _read_from_external_memory(plan: Plan) -> set[str]:
    """Return the tensors that must be stored, wherever the activations of each launch lie."""
    exported = set(plan.outputs.values())
    for phase in plan.phases():
        if isinstance(phase, Step):
            exported.update(phase.operands)
            continue
        made_here = {tensor for step in phase for tensor in step.results}
        for step in phase:
            for view in step.job.activations:
                exported.update(set(step.sources(view)) - made_here)
            exported.update(step.sources(step.job.weights) if step.job.weights else ())
    return exported
