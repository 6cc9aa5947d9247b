"""Where a tensor lies within a buffer on chip, and which steps can then read it in place.

A resident tensor mostly has a buffer to itself. But the parts of a concatenation can share one, a
*joint* buffer, in which their steps write them side by side. A step then reads the concatenation,
any part of it or any slice of a part where it lies, as long as that has evenly spaced rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codesign.hardware.accelerator import Hardware
from codesign.hardware.view import View
from codesign.ir.runs import FILL, Runs
from codesign.schedule.steps import AtomStep
from codesign.schedule.strips import Strips, row_width, strips_of


class Home(NamedTuple):
    """A tensor lies in the buffer of the tensor `buffer`, from that one's element `offset`.

    It is dense there, unless its rows of `cols` elements are a `pitch` apart.
    """

    buffer: str
    offset: int = 0
    cols: int = 0
    pitch: int = 0


class Joint(NamedTuple):
    """A buffer of `size` bytes for a concatenation, with the home of each of its parts."""

    size: int
    parts: dict[str, Home]


def joints_of(steps: Sequence[AtomStep], hardware: Hardware) -> dict[str, Joint]:
    """Return the buffers that the steps of one launch could share, the largest first."""
    makers = {step.results[0]: step for step in steps if len(step.results) == 1}
    found = {}
    for step in (step for step in steps if step.views):
        for view in step.job.activations:
            tensor, whole = step.operands[view.position], step.arrangement(view)
            if whole is None or len(whole.sources) < 2 or not makers.keys() >= {*whole.sources}:
                continue
            parts = [makers[source] for source in whole.sources]
            places = _side_by_side(whole.runs, tuple((each.job.m, each.job.n) for each in parts))
            homes = [Home(tensor, *place) for place in places]
            writable = (
                not home.pitch or not _folds_pixels(part, hardware)
                for home, part in zip(homes, parts, strict=False)
            )
            if homes and all(writable):
                size = view.bytes(whole.runs.size)
                found[tensor] = Joint(size, dict(zip(whole.sources, homes, strict=True)))
    return dict(sorted(found.items(), key=lambda each: -each[1].size))


@lru_cache(maxsize=2**8)
def _side_by_side(runs: Runs, shapes: tuple[tuple[int, int], ...]) -> list[tuple[int, int, int]]:
    """Return the offset, columns and pitch of each source, if each is there once and whole."""
    places = []
    for number, (rows, cols) in enumerate(shapes):
        start, first, length = (
            each[runs.source == number] for each in (runs.start, runs.first, runs.length)
        )
        pitches = np.unique(np.diff(start))
        by_rows = np.array_equal(first, np.arange(rows) * cols) and np.all(length == cols)
        if len(start) == 1 and length[0] == rows * cols:
            places.append((int(start[0]), 0, 0))
        elif by_rows and len(pitches) == 1:
            places.append((int(start[0]), cols, int(pitches[0])))
    return places if len(places) == len(shapes) and np.all(runs.source != FILL) else []


def read_in_place(
    step: AtomStep, homes: Mapping[str, Home], hardware: Hardware
) -> Iterator[Home | None]:
    """Yield where the step can read each of its activations as it lies, or None where it cannot."""
    for view in step.job.activations:
        if whole := step.views and step.arrangement(view):
            sources = tuple(map(homes.get, whole.sources))
            is_there = bool(sources) and None not in sources
            home = _as_matrix(strips_of(whole.runs, row_width(view)), sources) if is_there else None
        else:
            home = homes.get(step.operands[view.position])
        yield home if not home or not home.pitch or _can_skip(step, view, home, hardware) else None


@lru_cache(maxsize=2**10)
def _as_matrix(strips: Strips, sources: tuple[Home, ...]) -> Home | None:
    """Return the home of a rearranged tensor whose strips add up to one matrix in one buffer."""
    if len({home.buffer for home in sources}) > 1 or np.any(strips.source == FILL):
        return None
    offset, cols, pitch = np.array([home[1:] for home in sources])[strips.source].T
    # A dense source is as good as one whose rows never end.
    cols = np.where(pitch, cols, 2**62)
    is_even = (strips.first % cols + strips.length <= cols) & (
        (strips.stride % cols == 0) | (pitch == 0)
    )
    # The addresses along a strip are then linear, so its two ends stand for all its rows.
    nth = np.array([0 * strips.count, strips.count - 1])
    row, element = strips.row + nth * strips.step, strips.first + nth * strips.stride
    row_start = (offset + element // cols * pitch + element % cols - strips.col).ravel()
    first, last = row.argmin(), row.argmax()
    apart = (row_start[last] - row_start[first]) // row.max() if row.max() else strips.cols
    is_matrix = np.array_equal(row_start, row_start[first] + row.ravel() * apart)
    if not (is_even.all() and is_matrix and apart >= strips.cols):
        return None
    home = Home(sources[0].buffer, int(row_start[first]))
    return home if apart == strips.cols else home._replace(cols=strips.cols, pitch=int(apart))


def _can_skip(step: AtomStep, view: View, home: Home, hardware: Hardware) -> bool:
    """Return whether the step's loops can pass over the gaps between an operand's rows."""
    if not view.is_image:
        return len(view.axes) == 2 and view.pitch == home.cols
    if row_width(view) != home.cols or step.tiling.taps > 1 or _folds_pixels(step, hardware):
        return False
    # Positions in a window's padding must fit their fields too.
    down, across = (axis.span(axis.outputs) + axis.padding for axis in view.pixel_axes)
    furthest = max(down * view.pixel_axes[1].size, across) * home.pitch
    return bool(view.bytes(furthest) < 2 * hardware.scratchpads.bank_bytes)


def _folds_pixels(step: AtomStep, hardware: Hardware) -> bool:
    """Return whether the step's atom takes neighbouring pixels as one row, with no gap in it."""
    return bool(hardware.tiled_atom(step.unit).repeats(step.job, step.tiling.m, step.tiling.n) > 1)
