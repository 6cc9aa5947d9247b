"""The tilings that the search tries for a job: a few sizes along each axis, in either order.

They are not in the e-graph, where their product would be nine nodes in ten. They follow from the
job's shape and from the library, and the best is a minimum over numbers.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import Job, JobForm
from codesign.hardware.library import Library
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import M
from codesign.schedule.fit import SLOTS

# A shorter slice of a reduction would spend more on its instruction than on its work.
_SHORTEST_REDUCTION = 16
_MOST_UNITS = 2
_LARGEST_DIVISOR = 2**16


class BlockSizes(NamedTuple):
    """What suits some atoms of one kind, whose columns are `column_unit` times a power of two."""

    column_unit: int
    rows: tuple[int, ...]  # of their datapaths, along the reduction
    held: tuple[int, int]  # the most pixels and columns of partial sums that any of them keeps
    shortest_reduction: int
    activations: int  # the bytes of the largest block, and of its weights
    weights: int


def odd_part(number: int) -> int:
    return number // (number & -number)


def block_sizes(library: Library) -> dict[TiledAtom, BlockSizes]:
    """Return the sizes for each atom. Atoms share them, so that they can be costed together."""
    bank = max(sizes.bank_bytes for sizes, _ in library.memory_configs)
    weights = max(sizes.weights for sizes, _ in library.memory_configs) // SLOTS
    least = min(sizes.weights for sizes, _ in library.memory_configs) // SLOTS
    groups: dict[tuple[type, int], list[TiledAtom]] = {}
    for atom in library.tiled_atoms:
        groups.setdefault((type(atom), odd_part(atom.datapath.n)), []).append(atom)
    found: dict[TiledAtom, BlockSizes] = {}
    for (_, unit), atoms in groups.items():
        holding = [a.datapath for a in atoms if a.holds(a.datapath.most_m, a.datapath.n)]
        held = max((d.most_m for d in holding), default=0), max((d.n for d in holding), default=0)
        shortest = min(_SHORTEST_REDUCTION, least // max(held[1], 1))
        rows = tuple(sorted({atom.datapath.k for atom in atoms}))
        found |= dict.fromkeys(atoms, BlockSizes(unit, rows, held, shortest, bank, weights))
    return found


@lru_cache(maxsize=2**12)
def tilings_of(form: JobForm, run_taps: int, sizes: BlockSizes) -> tuple[Tiling, ...]:
    """Return the tilings, with large blocks first, since a tie in cost goes to the first.

    `run_taps` is how many neighbouring taps of the job's window could be read as one run.
    """
    job, found = form.job, []
    # Packing never takes more tiles, and takes fewer where one tap would leave some rows idle.
    packs = run_taps > 1 and any(job.x.axes[-1].size % rows for rows in sizes.rows)
    widths = {1, *_doublings(job.n, {sizes.column_unit})}
    for m, k, n in product(heights_of(job), _depths(job, sizes), widths):
        is_held = k == job.k or (m <= sizes.held[0] and n <= sizes.held[1])
        least_bytes = k * n * min(job.weight_bits, 8) // 8
        if not is_held or m * n > sizes.activations or least_bytes > sizes.weights:
            continue
        # The orders differ only if both loops repeat. Then a split reduction reloads both operands
        # in either, and with the columns outside it at least keeps their tables.
        both_repeat = m < job.m and n < job.n
        orders = ["mnk"] * (k == job.k or not both_repeat) + ["nmk"] * both_repeat
        found += [Tiling(order, m, k, n, run_taps if packs else 1) for order in orders]
    return tuple(sorted(found, reverse=True))


def heights_of(job: Job) -> set[int]:
    """Return the sizes that a block may have along the job's rows."""
    down, across = job.x.pixel_axes
    if job.batches > 1:
        return _spread_divisors(job.m // job.batches)
    if job.x.is_image:
        return set(
            _rectangles(job.m // (down.outputs * across.outputs), down.outputs, across.outputs)
        )
    if len(axes := [axis for axis in job.x.axes if axis.loop == M]) == 3:  # a transposition
        return set(_rectangles(*(axis.outputs for axis in axes)))
    return _doublings(job.m, {1})


def _depths(job: Job, sizes: BlockSizes) -> set[int]:
    if job.x.is_image:  # a window's reduction is split only between its rows of taps
        return {job.k, ceil_div(job.k, job.x.pixel_axes[0].taps)}
    # Among arrays of many heights, multiples of each would be too many to try.
    units = {1, *map(odd_part, sizes.rows)}
    every = _doublings(job.k, units if len(units) <= _MOST_UNITS else {1})
    return {k for k in every if k >= min(sizes.shortest_reduction, job.k)}


def _doublings(whole: int, units: set[int]) -> set[int]:
    """Return the units times each power of two, up to the whole."""
    powers = range(whole.bit_length() + 1)
    return {min(unit << power, whole) for unit in units for power in powers}


def _rectangles(images: int, height: int, width: int) -> Iterator[int]:
    """Yield the sizes of blocks of pixels: an equal part of a line, or whole lines of an image."""
    yield from _spread_divisors(width)
    halvings = (ceil_div(height, 2**power) for power in range(height.bit_length() + 1))
    yield from (width * lines for lines in (halvings if images == 1 else _spread_divisors(height)))


def _spread_divisors(size: int) -> set[int]:
    """Return the largest divisor of `size` within each halving of it."""
    divisors = [size, *(d for d in range(min(size, _LARGEST_DIVISOR), 0, -1) if size % d == 0)]
    return {next(d for d in divisors if d <= size >> power) for power in range(size.bit_length())}
