"""Finding addresses among the activations for one step's buffers.

A step needs a buffer for each operand that is not on chip already, and one for its result. Where
it can, it reads one bank and writes another: its loads, its work and its stores then use four
different ports, and overlap. Each buffer takes the first gap in its bank that holds it.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from codesign.hardware.job import JobForm
from codesign.hardware.memory import Scratchpads
from codesign.hardware.tiling import Tiling
from codesign.schedule.fit import slot_bytes
from codesign.schedule.plan import AtomStep

RESULT = -1  # in place of an operand's position


class Span(NamedTuple):
    """Some bytes of one bank of the activations."""

    bank: int
    address: int
    size: int


class Surroundings(NamedTuple):
    """What a step's buffers must keep clear of."""

    live: tuple[Span, ...]  # resident tensors that this step or a later one reads
    lingering: tuple[Span, ...]  # those that another atom may still be reading: best avoided
    partner: Span | None  # a tensor that will be read together with the result


def streamed_bytes(step: AtomStep) -> dict[int, int]:
    """Return the bytes of the slots that would stream each operand, by position, and the result."""
    positions = *(view.position for view in step.job.activations), RESULT
    return dict(zip(positions, _streamed_bytes(step.job.form, step.tiling), strict=True))


@lru_cache(maxsize=2**12)
def _streamed_bytes(form: JobForm, tiling: Tiling) -> tuple[int, ...]:
    job = form.job
    return tuple(int(slot_bytes(job, view, tiling)) for view in (*job.activations, job.output))


def read_together(step: AtomStep) -> tuple[str, str] | None:
    """Return the step's first operand and its residual, if it has one.

    They are read in the same cycles, so they must lie in different banks.
    """
    if not step.job.epilogue.residual:
        return None
    return step.operands[0], step.operands[step.job.activations[-1].position]


@lru_cache(maxsize=2**12)
def first_fit(
    sizes: tuple[tuple[int, int], ...],
    banks: tuple[int, ...],
    residual: int | None,
    around: Surroundings,
    scratchpads: Scratchpads,
) -> Mapping[int, Span] | None:
    """Return a span for each position in `sizes`, or None if they do not all fit.

    The operands go in one of `banks`, which are in order of preference. The one at the position
    `residual` goes in the bank after that.
    """
    count = scratchpads.banks
    for bank in banks:
        homes = {at: (bank + 1) % count if at == residual else bank for at, _ in sizes}
        worst_for_result = around.partner.bank if around.partner else bank
        result_banks = ((worst_for_result + 1 + turn) % count for turn in range(count))
        for homes[RESULT], avoided in product(result_banks, (around.lingering, ())):
            if spans := _place(dict(sizes), homes, around.live + avoided, scratchpads.bank_bytes):
                return spans
    return None


def _place(
    sizes: Mapping[int, int], homes: Mapping[int, int], taken: Iterable[Span], bank_bytes: int
) -> dict[int, Span] | None:
    """Return the first gap that holds each size in its home bank, or None if one has none."""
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
