"""Which tensors of a run of accelerator steps stay on chip, and where every block lies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple, TypeAlias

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
    while isinstance(outcome := _attempt(steps, streamed, bank_bytes, kept, last_read), list):
        del kept[max(outcome, key=kept.__getitem__)]
    return outcome


def slot_bytes(step: AtomStep) -> dict[int, int]:
    job, tiling = step.job, step.tiling
    blocks = {operand.position: operand_block(job, operand, tiling) for operand in job.activations}
    return {
        key: int(slotted(*b)) for key, b in (blocks | {RESULT: result_block(job, tiling)}).items()
    }


def read_together(step: AtomStep) -> tuple[str, str] | None:
    """A residual is read in the same cycles as the first operand, so it needs the other bank."""
    if not step.job.epilogue.residual:
        return None
    return step.operands[0], step.operands[step.job.activations[-1].position]


def _attempt(
    steps: Sequence[AtomStep],
    streamed: Sequence[Mapping[int, int]],
    bank_bytes: int,
    kept: Mapping[str, int],
    last_read: Mapping[str, int],
) -> Allocation | list[str]:
    """An allocation, or the resident tensors that were in the way of one."""
    allocation = Allocation()
    pairs = list(filter(None, map(read_together, steps)))
    partners = dict(pairs) | {second: first for first, second in pairs}
    live: dict[str, Span] = {}
    for index, step in enumerate(steps):
        # Another atom may still be working on what the last step read.
        overlaps = index > 0 and steps[index - 1].unit != step.unit
        lingering = list(live.values()) if overlaps else []
        live = {tensor: span for tensor, span in live.items() if last_read[tensor] >= index}
        result, pair = step.results[0], read_together(step)
        sizes = {
            p: size
            for p, size in streamed[index].items()
            if p == RESULT or step.operands[p] not in live
        }
        sizes[RESULT] = kept.get(result, sizes[RESULT])

        banks = [0, 1]
        if step.operands[0] in live:
            banks = [live[step.operands[0]].bank] + (
                [] if pair else [1 - live[step.operands[0]].bank]
            )
        if pair and pair[1] in live:
            banks = [bank for bank in banks if bank != live[pair[1]].bank]
            if not banks:
                return list(pair)
        partner = live.get(partners.get(result, "")) if result in kept else None
        spans = None
        for bank, flip, avoided in product(banks, (0, 1), (lingering, [])):
            homes = dict.fromkeys(sizes, bank) | {
                RESULT: 1 - (partner.bank if partner else bank) ^ flip
            }
            if pair:
                homes[step.job.activations[-1].position] = 1 - bank
            if spans := _place(sizes, homes, [*live.values(), *avoided], bank_bytes):
                break
        if not spans:
            return [*live, *([result] if result in kept else [])]
        if result in kept:
            live[result] = allocation.resident[result] = spans.pop(RESULT)
        allocation.slots.append(spans)
    return allocation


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
