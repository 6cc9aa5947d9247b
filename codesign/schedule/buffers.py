"""Which tensors of a run of accelerator steps stay on chip, and where every block lies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

from codesign.hardware.job import Job
from codesign.hardware.tiling import Tiling
from codesign.schedule.fit import operand_block, result_block, slotted
from codesign.schedule.plan import AtomStep

RESULT = -1


class Span(NamedTuple):
    bank: int
    address: int
    size: int


@dataclass
class Allocation:
    """Where each resident tensor lies, and the slots that stream the others.

    `slots` has an entry for each step, by operand position, with `RESULT` for its result.
    """

    resident: dict[str, Span] = field(default_factory=dict)
    slots: list[dict[int, Span]] = field(default_factory=list)


Allocator: TypeAlias = Callable[[Sequence[AtomStep], int], Allocation]


def last_reads(steps: Sequence[AtomStep]) -> dict[str, int]:
    return {
        step.operands[operand.position]: index
        for index, step in enumerate(steps)
        for operand in step.job.activations
    }


def allocate(
    steps: Sequence[AtomStep], bank_bytes: int, *, keep_on_chip: bool = True
) -> Allocation:
    """Keep all that a later step reads, then send the largest away until the rest fits.

    Where it can, a step reads one bank and writes the other. Its loads, its work and its stores
    then use four different ports, and overlap.
    """
    last_read = last_reads(steps)
    sizes = {
        step.results[0]: step.result_specs[0].bytes
        for step in steps
        if keep_on_chip and len(step.results) == 1 and step.results[0] in last_read
    }
    kept = {tensor: size for tensor, size in sizes.items() if size <= bank_bytes}
    streamed = [slot_bytes(step) for step in steps]
    pairs = list(filter(None, map(read_together, steps)))
    partners = dict(pairs) | {second: first for first, second in pairs}
    made = {step.results[0]: index for index, step in enumerate(steps)}
    placed: list[_Placed] = []
    while (index := len(placed)) < len(steps):
        step, earlier = steps[index], placed[-1].live if placed else {}
        # Another atom may still be working on what the last step read.
        lingering = tuple(earlier.values()) if index and steps[index - 1].unit != step.unit else ()
        live = {tensor: span for tensor, span in earlier.items() if last_read[tensor] >= index}
        result = step.results[0]
        partner = live.get(partners.get(result, "")) if result in kept else None
        outcome = _place_step(
            step, streamed[index], kept.get(result), live, lingering, partner, bank_bytes
        )
        if isinstance(outcome, list):
            del kept[evicted := max(outcome, key=kept.__getitem__)]
            del placed[made[evicted] :]  # no step before that one knew of it
        else:
            placed.append(outcome)
    resident = {tensor: placed[made[tensor]].live[tensor] for tensor in kept}
    return Allocation(resident, [each.slots for each in placed])


def slot_bytes(step: AtomStep) -> Mapping[int, int]:
    return _slot_bytes(step.job, step.tiling)


@lru_cache(maxsize=2**12)
def _slot_bytes(job: Job, tiling: Tiling) -> Mapping[int, int]:
    blocks = {operand.position: operand_block(job, operand, tiling) for operand in job.activations}
    return {
        key: int(slotted(*b)) for key, b in (blocks | {RESULT: result_block(job, tiling)}).items()
    }


def read_together(step: AtomStep) -> tuple[str, str] | None:
    """A residual is read in the same cycles as the first operand, so it needs the other bank."""
    if not step.job.epilogue.residual:
        return None
    return step.operands[0], step.operands[step.job.activations[-1].position]


class _Placed(NamedTuple):
    slots: dict[int, Span]
    live: dict[str, Span]  # once the step has run


def _place_step(
    step: AtomStep,
    streamed: Mapping[int, int],
    kept_bytes: int | None,
    live: dict[str, Span],
    lingering: tuple[Span, ...],
    partner: Span | None,
    bank_bytes: int,
) -> _Placed | list[str]:
    """Or else the resident tensors that are in its way."""
    pair, operands = read_together(step), step.operands
    sizes = {p: size for p, size in streamed.items() if p == RESULT or operands[p] not in live}
    sizes[RESULT] = kept_bytes or sizes[RESULT]
    banks = [0, 1]
    if first := live.get(operands[0]):
        banks = [first.bank] if pair else [first.bank, 1 - first.bank]
    if pair and pair[1] in live:
        banks = [bank for bank in banks if bank != live[pair[1]].bank]
        if not banks:
            return list(pair)
    residual = step.job.activations[-1].position if pair else None
    around = tuple(live.values()), lingering, partner
    if not (found := _first_fit(tuple(sizes.items()), tuple(banks), residual, *around, bank_bytes)):
        return [*live, *step.results[: bool(kept_bytes)]]
    spans = dict(found)
    if kept_bytes:
        live[step.results[0]] = spans.pop(RESULT)
    return _Placed(spans, live)


@lru_cache(maxsize=2**12)
def _first_fit(
    sizes: tuple[tuple[int, int], ...],
    banks: tuple[int, ...],
    residual: int | None,
    live: tuple[Span, ...],
    lingering: tuple[Span, ...],
    partner: Span | None,
    bank_bytes: int,
) -> Mapping[int, Span] | None:
    for bank, flip, avoided in product(banks, (0, 1), (lingering, ())):
        homes = {position: 1 - bank if position == residual else bank for position, _ in sizes}
        homes[RESULT] = 1 - (partner.bank if partner else bank) ^ flip
        if spans := _place(dict(sizes), homes, live + avoided, bank_bytes):
            return spans
    return None


def _place(
    sizes: Mapping[int, int], homes: Mapping[int, int], taken: Iterable[Span], bank_bytes: int
) -> dict[int, Span] | None:
    """Each in the first gap of its home bank that holds it."""
    spans: dict[int, Span] = {}
    for position, size in sizes.items():
        address = 0
        for other in sorted(s for s in (*taken, *spans.values()) if s.bank == homes[position]):
            if address + size <= other.address:
                break
            address = max(address, other.address + other.size)
        if address + size > bank_bytes:
            return None
        spans[position] = Span(homes[position], address, size)
    return spans
