"""What stays on chip: tensors from step to step, and constants from sample to sample.

A tensor is *resident* if it goes from the step that makes it to its readers without being loaded.
`allocate` starts with every tensor that a later step of the same launch reads and that fits a bank.
It then places the steps in order. When a step's buffers do not fit, it evicts the largest resident
tensor in their way, and goes back to the step that made that tensor.

Nothing else decides this. The search costs a step before the steps around it are chosen, so it asks
`bytes_needed` and `fits_bank` what `allocate` is likely to keep. Every design that it lists is
then timed with what `allocate` does keep.

An atom's memory for weights, biases or scales is *pinned* if all that the plan would ever load into
it fits at once. A launch of its own, the preload, then fills it before the first sample.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from codesign.base.numbers import round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE
from codesign.hardware.memory import ACTIVATIONS, WEIGHTS, Memory, Scratchpads
from codesign.hardware.tiling import Block
from codesign.ir.dtypes import BYTES, Spec
from codesign.ir.workload import Workload
from codesign.schedule.buffers import (
    RESULT,
    Span,
    Surroundings,
    first_fit,
    read_together,
    streamed_bytes,
)
from codesign.schedule.constants import Constant, constant_of, constant_views
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep, Plan, Step
from codesign.schedule.table import Buffer, TableBuilder


@dataclass
class Allocation:
    """Where each resident tensor of a launch lies, and the slots that stream the others.

    `slots` has an entry for each step, by operand position, with `RESULT` for its result.
    """

    resident: dict[str, Span] = field(default_factory=dict)
    slots: list[dict[int, Span]] = field(default_factory=list)


Allocator: TypeAlias = Callable[[Sequence[AtomStep], Scratchpads], Allocation]


def fits_bank(bytes_needed: int, scratchpads: Scratchpads) -> Any:
    """Return whether a tensor that needs so many bytes may be resident."""
    return bytes_needed <= scratchpads.bank_bytes


def bytes_needed(specs: Sequence[Spec], readers: Mapping[int, Sequence[int]]) -> list[int]:
    """Return the bytes of a bank that each tensor needs to be resident, before any is fused away.

    The tensors are in the order in which they are made, and `readers` lists those that are made
    from each. One that waits for a later reader shares a bank with those that are made meanwhile.
    """
    needed = [spec.bytes for spec in specs]
    for waiting, reading in readers.items():
        for other in range(reading[0], reading[-1]):
            both = specs[waiting].bytes + specs[other].bytes
            needed[other] = max(needed[other], both)
            if specs[other].dtype in BYTES:  # wider ones never leave an epilogue
                needed[waiting] = max(needed[waiting], both)
    return needed


def last_reads(steps: Sequence[AtomStep]) -> dict[str, int]:
    """Return the position of the last step that reads each tensor from the activations."""
    return {
        step.operands[view.position]: index
        for index, step in enumerate(steps)
        for view in step.job.activations
    }


def allocate(
    steps: Sequence[AtomStep], scratchpads: Scratchpads, *, keep_on_chip: bool = True
) -> Allocation:
    """Decide which tensors of one launch are resident, and return where all its buffers lie."""
    last_read = last_reads(steps)
    sizes = {
        step.results[0]: step.result_specs[0].bytes
        for step in steps
        if keep_on_chip and len(step.results) == 1 and step.results[0] in last_read
    }
    kept = {tensor: size for tensor, size in sizes.items() if fits_bank(size, scratchpads)}
    pairs = list(filter(None, map(read_together, steps)))
    partners = dict(pairs) | {second: first for first, second in pairs}
    made = {step.results[0]: index for index, step in enumerate(steps)}
    slots: list[dict[int, Span]] = []
    live_after: list[dict[str, Span]] = []
    while (index := len(slots)) < len(steps):
        step, earlier = steps[index], live_after[-1] if live_after else {}
        live = {tensor: span for tensor, span in earlier.items() if last_read[tensor] >= index}
        result = step.results[0]
        # Another atom may still be working on what the last step read.
        lingering = tuple(earlier.values()) if index and steps[index - 1].unit != step.unit else ()
        partner = live.get(partners.get(result, "")) if result in kept else None
        around = Surroundings(tuple(live.values()), lingering, partner)
        banks = _operand_banks(step, live, scratchpads.banks)
        if spans := _spans_of(step, kept.get(result), live, banks, around, scratchpads):
            live_after.append(live | {result: spans.pop(RESULT)} if result in kept else live)
            slots.append(spans)
            continue
        # With no bank to choose from, the operand and its residual are in each other's way.
        in_the_way = [*live, *[result] * (result in kept)] if banks else read_together(step)
        del kept[evicted := max(in_the_way or (), key=kept.__getitem__)]
        del slots[made[evicted] :], live_after[made[evicted] :]  # no earlier step knew of it
    return Allocation({tensor: live_after[made[tensor]][tensor] for tensor in kept}, slots)


def _operand_banks(step: AtomStep, live: Mapping[str, Span], count: int) -> tuple[int, ...]:
    """Return the banks in which a step's operands may lie, the best first."""
    pair, first = read_together(step), live.get(step.operands[0])
    start = first.bank if first else 0
    banks = [(start + turn) % count for turn in range(1 if first and pair else count)]
    residual = live.get(pair[1]) if pair else None
    return tuple(bank for bank in banks if not residual or bank != residual.bank)


def _spans_of(
    step: AtomStep,
    kept_bytes: int | None,
    live: Mapping[str, Span],
    banks: tuple[int, ...],
    around: Surroundings,
    scratchpads: Scratchpads,
) -> dict[int, Span]:
    """Return the step's new buffers by position, or none if they do not fit."""
    sizes = {
        position: size
        for position, size in streamed_bytes(step).items()
        if position == RESULT or step.operands[position] not in live
    }
    sizes[RESULT] = kept_bytes or sizes[RESULT]
    residual = step.job.activations[-1].position if step.job.epilogue.residual else None
    return dict(first_fit(tuple(sizes.items()), banks, residual, around, scratchpads) or {})


class StepResidency(NamedTuple):
    """What of one step's data stays on chip."""

    resident: tuple[bool, ...]  # for each of its activations, and then for its result
    exported: bool  # its result is resident, but must reach external memory as well
    pinned: tuple[str, ...]  # what its atom's pinned memories hold
    constant_weights: bool


class StepPlaces(NamedTuple):
    """`spans` has the tensor's own buffer where it is resident, and otherwise its slots."""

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
        allocation = self._allocator(steps, self._hardware.scratchpads)
        for step, slots in zip(steps, allocation.slots, strict=True):
            positions = [view.position for view in step.job.activations]
            tensors = *map(step.operands.__getitem__, positions), step.results[0]
            own = list(map(allocation.resident.get, tensors))
            exported = own[-1] is not None and step.results[0] in self._exported
            stays = tuple(map(bool, own)), exported, self.pinned(step.unit)
            spans = (span or slots[at] for span, at in zip(own, (*positions, RESULT), strict=True))
            yield StepPlaces(StepResidency(*stays, self._has_constant_weights(step)), tuple(spans))

    def in_external_memory(self, steps: Sequence[AtomStep]) -> Iterator[str]:
        """Yield every tensor that those steps might load or store as it is."""
        for step in steps:
            varying = (
                step.job.activations if self._has_constant_weights(step) else step.job.operands
            )
            yield from (*(step.operands[view.position] for view in varying), *step.results)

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
    """Return the tensors that must be stored, even if they are resident too."""
    exported = set(plan.outputs.values())
    for phase in plan.phases():
        if isinstance(phase, Step):
            exported.update(phase.operands)
            continue
        made_here = {tensor for step in phase for tensor in step.results}
        for step in phase:
            exported.update(set(step.operands) - made_here)
            if step.job.weights:
                exported.add(step.operands[step.job.weights.position])
    return exported
