"""A random test of an array alone, driven as the loops drive it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from amaranth.hdl import signed, unsigned

from codesign.atoms.declared import Trial
from codesign.atoms.product.tile import PRELOADED, SKEWED, STREAMED, Grid, TileInputs
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_log2

_MOST_VECTORS = 8  # for one tile


def array_trial(
    grid: Grid,
    multiply: Callable[[Any, TileInputs], Sequence[Any]],
    samples: int,
    rng: np.random.Generator,
) -> Trial:
    """Return a trial of `samples` vectors, in tiles that mostly follow as closely as they may.

    Between vectors and between loads, `x` and `w` carry noise.
    """
    if grid.keeps_sums:
        raise InputError("an array that keeps its own sums is tested only by `verify`")
    rows, cols, (x_bits, w_bits, *_) = grid.rows, grid.cols, grid.operands

    def elements(bits: int, *shape: int) -> Array:
        largest = 2 ** (bits - 1) - 1
        extreme = rng.choice([-largest, largest], shape)
        return np.where(rng.random(shape) < 0.2, extreme, rng.integers(-largest, largest, shape))

    cycles = samples * (grid.interval + rows + 4) + 2 * rows
    x, w = (
        elements(x_bits, cycles, grid.activations_read),
        elements(w_bits, cycles, grid.weights_read),
    )
    valid, first, load, row = np.zeros((4, cycles), np.int64)
    now, lead = 0, rows * (grid.weights == PRELOADED)
    starts, tiles = list[int](), list[Array]()
    while len(starts) < samples:
        most = 1 if grid.depth == 1 else min(_MOST_VECTORS, samples - len(starts))
        count = int(rng.integers(most)) + 1
        # The last tile of a reduction may have fewer terms, and then the rest of `x` is zero.
        terms = rows if rng.random() < 0.7 else rng.integers(rows) + 1
        loads = {PRELOADED: rows, SKEWED: terms, STREAMED: 1}[grid.weights]
        vectors = now + lead + grid.interval * np.arange(count)
        valid[vectors], first[vectors[0]], x[vectors, terms + cols * grid.channelwise :] = 1, 1, 0
        load[now : now + loads], row[now : now + loads] = 1, np.arange(loads)
        starts += vectors.tolist()
        tiles += [w[now, :, None] if grid.weights == STREAMED else w[now : now + rows]] * count
        now += max(count * grid.interval, loads) + rng.integers(1, 5) * (rng.random() < 0.3)
    pairs = zip(x[starts], tiles, strict=True)
    wanted = np.array([each * tile[0] if grid.channelwise else each @ tile for each, tile in pairs])

    def build(m: Any, signals: list[Any]) -> Sequence[Any]:
        valid, first, load, row, *operands = signals
        own_x, own_w = operands[: x.shape[1]], operands[x.shape[1] :]
        return multiply(m, TileInputs(own_x, valid, first, own_w, load, row))

    def words(sample: int) -> str:
        return f"x={x[starts[sample]].tolist()} and the tile {tiles[sample].tolist()}"

    end = starts[-1] + rows + 1
    controls = zip((1, 1, 1, ceil_log2(max(rows, 2))), (valid, first, load, row), strict=True)
    inputs = [(unsigned(width), values[:end]) for width, values in controls]
    for bits, operand in ((x_bits, x), (w_bits, w)):
        inputs += [(signed(bits), values[:end]) for values in operand.T]
    return Trial(inputs, build, np.array(starts), wanted.astype(np.int32), words)
