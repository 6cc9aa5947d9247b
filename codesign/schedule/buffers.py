"""Which tensors of a run of accelerator steps stay on chip, and where every block lies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from codesign.schedule.fit import activation_block, result_block, slotted
from codesign.schedule.plan import AtomStep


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


RESULT = -1


def allocate(steps: Sequence[AtomStep], bank_bytes: int, *, keep_on_chip: bool) -> Allocation:
    """Keep all that a later step reads, then send the largest away until the rest fits.

    A step reads one bank and writes the other. Its loads, its work and its stores then use four
    different ports, and overlap.
    """
    last_read = {
        step.operands[operand.position]: index
        for index, step in enumerate(steps)
        for operand in step.job.activations
    }
    sizes = {
        step.results[0]: step.result_specs[0].bytes
        for step in steps
        if keep_on_chip and len(step.results) == 1 and step.results[0] in last_read
    }
    kept = {tensor: size for tensor, size in sizes.items() if size <= bank_bytes}
    while isinstance(outcome := _attempt(steps, bank_bytes, kept, last_read), list):
        del kept[max(outcome, key=kept.__getitem__)]
    return outcome


def _attempt(
    steps: Sequence[AtomStep], bank_bytes: int, kept: dict[str, int], last_read: dict[str, int]
) -> Allocation | list[str]:
    """An allocation, or the resident tensors that were in the way of one."""
    allocation = Allocation()
    live: dict[str, Span] = {}
    for index, step in enumerate(steps):
        live = {tensor: span for tensor, span in live.items() if last_read[tensor] >= index}
        job, (_, m, k, n), result = step.job, step.tiling, step.results[0]
        read = {operand: step.operands[operand.position] for operand in job.activations}
        sizes = {
            operand.position: int(slotted(*activation_block(job, operand, m, k, n)))
            for operand, tensor in read.items()
            if tensor not in live
        }
        sizes[RESULT] = kept.get(result) or int(slotted(*result_block(job, m, n)))
        preferred = next((live[tensor].bank for tensor in read.values() if tensor in live), 0)
        taken = list(live.values())
        spans = _place(sizes, preferred, taken, bank_bytes)
        spans = spans or _place(sizes, 1 - preferred, taken, bank_bytes)
        if not spans:
            return [*live, *([result] if result in kept else [])]
        if result in kept:
            live[result] = allocation.resident[result] = spans.pop(RESULT)
        allocation.slots.append(spans)
    return allocation


def _place(
    sizes: dict[int, int], operand_bank: int, taken: list[Span], bank_bytes: int
) -> dict[int, Span] | None:
    spans: dict[int, Span] = {}
    for position, size in sizes.items():
        bank = 1 - operand_bank if position == RESULT else operand_bank
        address = 0
        for other in sorted(span for span in (*taken, *spans.values()) if span.bank == bank):
            if address + size <= other.address:
                break
            address = other.address + other.size
        if address + size > bank_bytes:
            return None
        spans[position] = Span(bank, address, size)
    return spans
