"""Loading a rearranged tensor piece by piece, so that it never has to exist.

The loader moves equally long rows, with a stride on each side. So the tensor is seen as a matrix,
and cut into *strips*: each covers the same columns in evenly spaced rows, and comes from evenly
spaced places of one source. A concatenation of channels has a strip for each part. A twofold
nearest upsample has two for each line, one for its even pixels and one for its odd ones.

A block's loads are then the parts of the strips that lie in its box.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array, stretches
from codesign.base.numbers import ceil_div
from codesign.hardware.view import Box, View
from codesign.ir.runs import FILL, Runs
from codesign.schedule.table import Transfer, beats

_PERIODS = range(1, 9)  # in rows, after which a pattern may repeat
_TALL = 16  # rows; a run that fills fewer may be part of a pattern


@dataclass(frozen=True, eq=False)
class Strips:
    """Row `i` of a strip's `count` is the matrix's row `row + i * step`, for `length` columns from
    `col`. It is the `source` from the element `first + i * stride` on, or else a fill of `first`.
    """

    cols: int  # of the matrix
    row: Array
    step: Array
    count: Array
    col: Array
    length: Array
    source: Array
    first: Array
    stride: Array

    @property
    def sources(self) -> int:
        return int(self.source.max()) + 1


class Pieces(NamedTuple):
    """Loads, in the order of their boxes. Offsets are in bytes, from the start of the source."""

    box: Array
    source: Array
    value: Array  # of a fill
    local: Array  # from the start of the box's buffer
    transfer: Transfer
    beats: Array


def row_width(view: View) -> int:
    """Return the columns of the matrix that a view's strips are cut from: a pixel's, or a row's."""
    return view.axes[-1].size if view.is_image else view.pitch


@lru_cache(maxsize=2**8)
def strips_of(runs: Runs, cols: int) -> Strips:
    """Return a rearranged tensor's strips, as a matrix with `cols` columns."""
    start, end, moves = runs.start, runs.start + runs.length, runs.source != FILL
    top, bottom = ceil_div(start, cols), end // cols
    tall = np.flatnonzero(bottom - top >= _TALL)
    first = runs.first + (top * cols - start) * moves
    whole = top, 1, bottom - top, 0, cols, runs.source, first, cols * moves
    bodies = np.array(np.broadcast_arrays(*whole))[:, tall]

    # All else is cut at the ends of rows. Of a tall run, that leaves its ragged ends.
    run = np.concatenate([np.arange(len(runs)), tall])
    begin, end = np.concatenate([start, bottom[tall] * cols]), end[run]
    end[tall] = top[tall] * cols
    part, nth = stretches((ceil_div(end, cols) - begin // cols) * (end > begin))
    run, row = run[part], begin[part] // cols + nth
    begin, end = np.maximum(begin[part], row * cols), np.minimum(end[part], (row + 1) * cols)
    first = runs.first[run] + (begin - start[run]) * moves[run]
    singles = row, begin - row * cols, end - begin, runs.source[run], first

    best = bodies[:, :0]
    for period in _PERIODS if len(row) else ():
        found = _progressions(period, *singles)
        best = found if period == 1 or found.shape[1] < best.shape[1] else best
        if best.shape[1] <= period:
            break
    return Strips(cols, *np.concatenate([bodies, best], axis=1))


def _progressions(
    period: int, row: Array, col: Array, length: Array, source: Array, first: Array
) -> Array:
    """Join pieces of single rows into strips, taking only every `period`th row together."""
    kinds = np.array([row % period, col, length, source, first * (source == FILL)])
    order = np.lexsort(kinds)  # it is stable, so rows still rise within a kind
    kinds, row, first = kinds[:, order], row[order], first[order]
    # Link `i` leads from piece `i` to the next. The loader cannot step backwards.
    step, stride = np.diff(row, append=0), np.diff(first, append=0)
    possible = np.append((kinds[:, 1:] == kinds[:, :-1]).all(axis=0), False) & (stride >= 0)
    alike = possible[1:] & possible[:-1] & (step[1:] == step[:-1]) & (stride[1:] == stride[:-1])
    continues = np.append(False, alike)
    # A piece belongs to one strip, so a link that follows another must continue it.
    linked = continues | np.append(alike, False)
    linked &= continues | ~np.append(False, linked[:-1])
    heads = np.flatnonzero(~np.append(False, linked[:-1]))
    count, is_long = np.diff(heads, append=len(row)), linked[heads]
    step, stride = np.where(is_long, step[heads], 1), stride[heads] * is_long
    return np.array([row[heads], step, count, *kinds[1:4, heads], first[heads], stride])


def pieces_of(strips: Strips, view: View, boxes: Box, word: int) -> Pieces:
    """Return the loads that put each of some boxes of a view together, row after row."""
    box, top, height, left, width, local = _rectangles(view, boxes, strips.cols)
    # Pair each strip with the rectangles that begin near enough to its rows.
    order, last = top.argsort(kind="stable"), strips.row + (strips.count - 1) * strips.step
    lowest = top[order].searchsorted(strips.row - height.max(), "right")
    strip, nth = stretches(top[order].searchsorted(last, "right") - lowest)
    own = order[lowest[strip] + nth]

    row, step, col = strips.row[strip], strips.step[strip], strips.col[strip]
    skipped = np.maximum(ceil_div(top[own] - row, step), 0)
    rows = np.minimum(ceil_div((top + height)[own] - row, step), strips.count[strip]) - skipped
    begin = np.maximum(col, left[own])
    length = np.minimum(col + strips.length[strip], (left + width)[own]) - begin
    source, stride = strips.source[strip], strips.stride[strip]
    offset = (strips.first[strip] + skipped * stride + begin - col) * (source != FILL)
    at = local[own] + (row + skipped * step - top[own]) * width[own] + begin - left[own]

    kept = np.flatnonzero((rows > 0) & (length > 0))
    kept = kept[own[kept].argsort(kind="stable")]
    in_elements = offset, length, stride, step * width[own], at
    offset, length, stride, local_stride, at = (view.bytes(each[kept]) for each in in_elements)
    # Rows that follow each other on both sides become one.
    strided = (rows[kept] > 1) & ((stride != length) | (local_stride != length))
    length, rows = length * np.where(strided, 1, rows[kept]), np.where(strided, rows[kept], 1)
    transfer = Transfer(offset, length, rows, stride * strided, local_stride * strided)
    words, turn = np.empty_like(rows), transfer.stride % word
    for each in np.unique(turn).tolist():
        alike = turn == each
        words[alike] = beats(offset[alike], length[alike], rows[alike], each, word)
    return Pieces(box[own[kept]], source[kept], strips.first[strip[kept]], at, transfer, words)


def _rectangles(view: View, boxes: Box, cols: int) -> list[Array]:
    """Return boxes as rectangles of the strips' matrix: the box, first row, rows, first column and
    columns of each, and the element of the box's buffer at which it begins."""
    first, rows, length = boxes
    if cols == view.pitch:
        numbers = np.arange(len(first))
        return [numbers, first // cols, rows, first % cols, length, np.zeros_like(numbers)]
    # Part of an image's width is a rectangle for each line.
    lines = np.where(length == view.pitch, 1, rows)
    box, line = stretches(lines)
    top, height = (first[box] + line * view.pitch) // cols, (rows * length // (lines * cols))[box]
    return [box, top, height, np.zeros_like(box), np.full_like(box, cols), line * length[box]]
