"""Finding addresses among the activations for the buffers of one step, or of one group.

A step needs a buffer for each operand that is not on chip already, and one for its result. Where
it can, it reads one bank and writes another: its loads, its work and its stores then use four
different ports, and overlap. Each buffer takes the first gap in its bank that holds it.

The steps of a group work at the same time, so all their buffers are placed together. Each goes to
the bank in which it least often wants a port that another engine has.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import count, product
from typing import NamedTuple

from codesign.hardware.isa import FIRST_ATOM
from codesign.hardware.job import JobForm
from codesign.hardware.memory import Scratchpads
from codesign.hardware.tiling import Tiling
from codesign.schedule.fit import slot_bytes
from codesign.schedule.steps import AtomStep

RESULT = -1  # in place of an operand's position
_MOST_TRIES = 256  # buffers placed, in search of banks for one group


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
    total = scratchpads.banks
    for bank in banks:
        homes = {at: (bank + 1) % total if at == residual else bank for at, _ in sizes}
        worst_for_result = around.partner.bank if around.partner else bank
        result_banks = ((worst_for_result + 1 + turn) % total for turn in range(total))
        for homes[RESULT], avoided in product(result_banks, (around.lingering, ())):
            spans = _place(dict(sizes), homes, around.live + avoided, scratchpads.bank_bytes)
            if spans is not None:
                return spans
    return None


class Wanted(NamedTuple):
    """A buffer of a group, with the engines that use it. It may have its `span` already."""

    size: int
    writers: frozenset[int]
    readers: frozenset[int]
    span: Span | None = None


@lru_cache(maxsize=2**12)
def spread(
    wanted: tuple[Wanted, ...],
    apart: tuple[tuple[int, int], ...],
    live: tuple[Span, ...],
    scratchpads: Scratchpads,
) -> list[Span] | None:
    """Return a span for each of a group's buffers, or None if none are found.

    The pairs in `apart`, by their positions, must lie in different banks.
    """
    tries = count()

    def completed(spans: dict[int, Span]) -> dict[int, Span] | None:
        if any(a in spans and b in spans and spans[a].bank == spans[b].bank for a, b in apart):
            return None
        if len(spans) == len(wanted):
            return spans
        number = next(each for each in range(len(wanted)) if each not in spans)
        contention = [0.0] * scratchpads.banks
        for other, span in spans.items():
            contention[span.bank] += _contention(wanted[number], wanted[other])
        for bank in sorted(range(scratchpads.banks), key=contention.__getitem__):
            sizes, taken = {number: wanted[number].size}, (*live, *spans.values())
            placed = _place(sizes, {number: bank}, taken, scratchpads.bank_bytes)
            if placed and next(tries) < _MOST_TRIES and (whole := completed(spans | placed)):
                return whole
        return None

    found = completed({number: each.span for number, each in enumerate(wanted) if each.span})
    return [found[number] for number in range(len(wanted))] if found else None


def _contention(one: Wanted, other: Wanted) -> float:
    """Return how much two buffers would hold each other up in one bank. Transfers are brief."""
    pairs = (*product(one.writers, other.writers), *product(one.readers, other.readers))
    return sum(1 if min(a, b) >= FIRST_ATOM else 1 / 4 for a, b in pairs if a != b)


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
