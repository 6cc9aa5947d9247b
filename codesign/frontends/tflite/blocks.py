"""Operators that trade blocks of pixels for channels or for batches."""

import math

from codesign.frontends.algebra import Value
from codesign.frontends.tflite.layers import CONVOLUTIONS, convolution, window_axes
from codesign.frontends.tflite.layout import padded
from codesign.frontends.tflite.translator import REAL, WHOLE, Translation, Translations, Translator
from codesign.ir.dtypes import BYTES
from codesign.ir.kernels.base import require


def _side(t: Translator) -> int:
    side: int = t.operator.options["BlockSize"]
    require(t.value(0).rank == 4 and side > 0, "it takes 4 axes, and a positive block size")
    return side


def _depth_to_space(t: Translator) -> Value:
    side, (batch, height, width, channels) = _side(t), t.value(0).shape
    x = t.g.reshape(t.value(0), (batch, height, width, side, side, channels // side**2))
    shape = batch, height * side, width * side, channels // side**2
    return t.g.reshape(x.transposed((0, 1, 3, 2, 4, 5)), shape)


def _space_to_depth(t: Translator) -> Value:
    side, (batch, height, width, channels) = _side(t), t.value(0).shape
    _check_divides(t.value(0), side, side)
    x = t.g.reshape(t.value(0), (batch, height // side, side, width // side, side, channels))
    shape = batch, height // side, width // side, channels * side**2
    return t.g.reshape(x.transposed((0, 1, 3, 2, 4, 5)), shape)


def _check_divides(x: Value, down: int, across: int) -> None:
    height, width = x.shape[1:3]
    require(
        height % down == width % across == 0,
        f"its image, {height}x{width} with any padding, is not whole blocks of {down}x{across}",
    )


def _blocks(t: Translator) -> tuple[Value, list[int], list[int]]:
    """Return the input as images, the block's height and width, and the four pads or crops."""
    x, block, edges = t.value(0), t.integers(1), t.integers(2)
    fits = x.rank in (3, 4) and len(block) == x.rank - 2 and len(edges) == 2 * len(block)
    require(fits, "it takes 3 or 4 axes, with a block size and two widths for each inner one")
    require(min(block) > 0 and min(edges) >= 0, "a block is empty, or a width is negative")
    if x.rank == 3:
        return t.g.reshape(x, (*x.shape[:2], 1, x.shape[2])), [*block, 1], [*edges, 0, 0]
    return x, block, edges


def _like_input(t: Translator, image: Value) -> Value:
    is_line = t.value(0).rank == 3
    return t.g.reshape(image, (*image.shape[:2], image.shape[3])) if is_line else image


def _space_to_batch(t: Translator) -> Value:
    x, (down, across), pads = _blocks(t)
    x = padded(t, x, [0, 0, *pads, 0, 0])
    batch, height, width, channels = x.shape
    _check_divides(x, down, across)
    x = t.g.reshape(x, (batch, height // down, down, width // across, across, channels))
    shape = down * across * batch, height // down, width // across, channels
    return _like_input(t, t.g.reshape(x.transposed((2, 4, 0, 1, 3, 5)), shape))


def _batch_to_space(t: Translator) -> Value:
    x, block, (top, bottom, left, right) = _blocks(t)
    (down, across), (batch, height, width, channels) = block, x.shape
    batch //= math.prod(block)
    if (whole := _as_dilated(t, block)) is None:
        x = t.g.reshape(x, (down, across, batch, height, width, channels))
        shape = batch, height * down, width * across, channels
        whole = t.g.reshape(x.transposed((2, 3, 0, 4, 1, 5)), shape)
    kept = range(top, height * down - bottom), range(left, width * across - right)
    return _like_input(t, t.g.take(whole, [range(batch), *kept, range(channels)]))


def _as_dilated(t: Translator, block: list[int]) -> Value | None:
    """Return the uncropped result as one dilated convolution, if it is a plain one of blocks.

    That is how TensorFlow spells a dilation. What was added for the blocks is then never read.
    """
    if (layer := t.maker(0, *CONVOLUTIONS)) is None:
        return None
    with t.at(layer):
        axes = window_axes(t, t.value(0).shape, t.value(1).shape[1:3])
        is_plain = all((a.stride, a.dilation, a.before, a.after) == (1, 1, 0, 0) for a in axes)
        first = t.maker(0, "SPACE_TO_BATCH_ND")
    if first is None or not is_plain:
        return None
    with t.at(first):
        x, own_block, pads = _blocks(t)
    if own_block != block:
        return None
    with t.at(layer):
        return convolution(t, x, dilations=tuple(block), padding=tuple(pads))


_TYPES = (*BYTES, "float32", *WHOLE)
OPERATORS: Translations = {
    "DEPTH_TO_SPACE": Translation(_depth_to_space, _TYPES),
    "SPACE_TO_DEPTH": Translation(_space_to_depth, _TYPES),
    "SPACE_TO_BATCH_ND": Translation(_space_to_batch, (*REAL, *WHOLE)),
    "BATCH_TO_SPACE_ND": Translation(_batch_to_space, (*REAL, *WHOLE)),
}
