"""What a kernel costs on the host, from a count of each kind of work in the driver's loops.

software/ccode/host.py writes those loops. A product or a window keeps a few neighbouring sums in
registers, its *lanes*, and goes through all its terms for them. So its work is the terms of each
lane, the steps of the innermost loop, the taps, and the blocks of lanes. Any other kernel, alone or
as a stage after a product, has a cost for each element. To those come the lines that the data
cache must fetch.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from codesign.base.numbers import ceil_div
from codesign.hardware.fpga.boards import LINE_BYTES
from codesign.hardware.fpga.host import Host
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import staged
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Conv, Pool, Windowed

MOST_LANES = 16  # with their operands, more would not stay in a RISC processor's registers
_CORNER = 32  # blocks of a matrix, and caches' worth of its rows, that are enough to judge it by


class Lanes(NamedTuple):
    """How a result's columns are cut into blocks. The last block of a group may overlap another."""

    width: int
    groups: int
    group_columns: int
    is_channelwise: bool  # each lane reads its own channel, and not the same input as the others

    @property
    def blocks(self) -> int:
        return int(self.groups * ceil_div(self.group_columns, self.width))


def lanes_of(kernel: Matmul | Windowed, x: Spec, result: Spec) -> Lanes:
    groups = kernel.groups if isinstance(kernel, Conv) else 1
    is_channelwise = isinstance(kernel, Pool) or 1 < groups == x.cols == result.cols
    groups = 1 if is_channelwise else groups
    columns = result.cols // groups
    return Lanes(ceil_div(columns, ceil_div(columns, MOST_LANES)), groups, columns, is_channelwise)


@lru_cache(maxsize=2**12)
def host_cycles(kernel: Kernel, specs: tuple[Spec, ...], host: Host) -> float:
    """Return the estimated cycles of a kernel on the host."""
    if not host.costs or isinstance(kernel, Einsum):
        work = kernel.macs(*specs), kernel.elements(*specs), kernel.exponentials(*specs)
        return work[0] * host.mac_cycles + work[1] * host.element_cycles + work[2] * host.exp_cycles
    counts = host_work(kernel, specs, host.cache_bytes)
    return sum(count * host.cost_of(kind) for kind, count in counts.items())


def host_work(kernel: Kernel, specs: tuple[Spec, ...], cache_bytes: int) -> Counter[str]:
    """Return how much of each kind of work the driver's function for a kernel does."""
    stages, work = staged(kernel, specs), Counter[str](call=1)
    (head, operands, [made, *_]), results = stages[0], stages[-1][2]
    work["result"] = sum(result.size for result in results)
    if isinstance(head, Matmul | Windowed):
        work.update(_in_lanes(head, operands, made))
        work.update(_window_lines(head, specs, made, cache_bytes))
        stages = stages[1:]
    else:
        work["row"] = results[0].rows
        work["line"] = sum(ceil_div(spec.bytes, LINE_BYTES) for spec in specs)
    for stage, own, made_by in (each for each in stages if not isinstance(each[0], Split)):
        is_float = any(spec.dtype.startswith("float") for spec in (*own, *made_by))
        kind = "float_" * is_float + stage.NAME.removeprefix("cd:")
        work[kind] += stage.elements(*own)
        if isinstance(stage, Rowwise):
            work[f"{kind}_row"] += own[0].rows
        elif is_float:
            work["exponential"] += stage.exponentials(*own)
    return +work


def _in_lanes(kernel: Matmul | Windowed, operands: list[Spec], result: Spec) -> Counter[str]:
    x, lanes = operands[0], lanes_of(kernel, operands[0], result)
    prefix, work = "" if x.dtype in INTEGERS else "float_", Counter[str]()
    inside = result.rows
    work["block"] = result.rows * lanes.blocks
    if isinstance(kernel, Windowed):
        inside = _taps_inside(kernel, operands, result)
        work["tap"] = work["block"] * math.prod(kernel.taps(*operands))
    steps = inside * lanes.blocks
    if isinstance(kernel, Pool):
        work[f"{prefix}pool_{'max' if kernel.mode == 'max' else 'sum'}"] = steps * lanes.width
        work[f"{prefix}pool_average"] = result.size * (kernel.mode == "average")
    elif lanes.is_channelwise:
        work["float_mac" if prefix else "depthwise_mac"] = steps * lanes.width
    else:
        work["run"], work["step"] = steps, steps * operands[1].shape[-2]
        work[f"{prefix}mac"] = work["step"] * lanes.width
    if isinstance(kernel, Matmul | Conv) and kernel.w_zero_point:
        work["weight_zero_point"] = work["mac"] + work["depthwise_mac"]
    return work


def _taps_inside(kernel: Windowed, operands: list[Spec], result: Spec) -> int:
    """Return the taps of all windows together, but for those that fall in the padding."""
    total = result.shape[0]
    for axis, taps in enumerate(kernel.taps(*operands)):
        # For each tap: the first window in which it is inside, and the first in which it is past.
        offsets = np.arange(taps) * kernel.dilations[axis] - kernel.padding[2 * axis]
        edges = np.array([-offsets, operands[0].shape[axis + 1] - offsets])
        first, end = np.clip(ceil_div(edges, kernel.strides[axis]), 0, result.shape[axis + 1])
        total *= int((end - first).sum())
    return total


def _window_lines(
    kernel: Matmul | Windowed, specs: tuple[Spec, ...], result: Spec, cache_bytes: int
) -> dict[str, int]:
    """Return about how many lines a product or a window fetches into a direct-mapped cache.

    Each `line` and `weight_line` must be fetched: it is new, or its own array has taken its place
    since its last use. A `conflict` is the chance meeting of two arrays, by where they lie.
    """
    x, lanes = specs[0], lanes_of(kernel, specs[0], result)
    places = max(cache_bytes // LINE_BYTES, 1)
    taps = kernel.taps(*specs[:2]) if isinstance(kernel, Windowed) else (1, 1)
    lines = sum(spec.bytes for spec in specs) / LINE_BYTES
    weights = weight_lines = tables = block = 0.0
    if isinstance(kernel, Matmul | Conv):
        w = specs[1]
        terms = w.size // result.cols // (w.shape[0] if len(w.shape) == 3 else 1)
        item = w.bytes // w.size
        weights = terms * result.cols * item / LINE_BYTES
        refetched = _refetched(terms, result.cols * item, lanes.width * item, places)
        lines -= w.bytes / LINE_BYTES
        weight_lines = max(w.bytes / LINE_BYTES, refetched) + (result.rows - 1) * refetched
        tables = sum(spec.bytes for spec in specs[2:] if spec.size <= result.cols) / LINE_BYTES
        block = min(terms, weights)  # the lines of weights that one block reads

    def lost(others: float) -> float:
        """Return the chance that a line is gone once so many other lines have been read."""
        return 1 - math.exp(-others / places)

    pixel = x.bytes / x.rows / LINE_BYTES
    window = math.prod(taps) * pixel
    if isinstance(kernel, Windowed):
        # A line of the image is read again for each row of windows that covers it.
        passed = taps[0] * pixel * x.shape[2] + weights
        rereads = max(taps[0] / kernel.strides[0] - 1, 0)
        lines += rereads * min(max(2 * (1 - places / passed), 0), 1) * x.bytes / LINE_BYTES
    # Each block reads the window again, after the last block's weights. Each row reads the tables
    # again, after all the weights. A line that comes back takes the place of a weight.
    again = 0 if lanes.is_channelwise else lanes.blocks - 1
    conflicts = window * (again * lost(block) + lost(weights + tables))
    conflicts += tables * lost(weights + window)
    counts = {"line": lines, "weight_line": weight_lines, "conflict": result.rows * conflicts}
    return {kind: round(count) for kind, count in counts.items()}


@lru_cache(maxsize=2**10)
def _refetched(rows: int, row_bytes: int, block_bytes: int, places: int) -> float:
    """Return the lines that each pass over a matrix fetches, if that has the cache to itself.

    A pass goes down the columns of one block after another. A large matrix is judged by its corner.
    """
    blocks = ceil_div(row_bytes, block_bytes)
    firsts = np.minimum(np.arange(min(blocks, _CORNER)) * block_bytes, row_bytes - block_bytes)
    starts = firsts[:, None] + np.arange(min(rows, _CORNER * places)) * row_bytes
    read = np.stack([starts, starts + block_bytes - 1], axis=-1).ravel() // LINE_BYTES
    by_place = read[np.argsort(read % places, kind="stable")]
    # Each place's first read follows its last of the pass before.
    is_first = np.append(True, np.diff(by_place % places) != 0)
    before = np.roll(by_place, 1)
    before[is_first] = by_place[np.roll(is_first, -1)]
    return float(np.count_nonzero(by_place != before) * rows * blocks / starts.size)
