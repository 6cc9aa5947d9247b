"""Rules that give a sliding window another form. Each returns that, or None if it has none."""

import math
from dataclasses import replace

from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.layout import Pad, Slice, Transpose
from codesign.ir.kernels.windows import Conv, Pool
from codesign.rewrites.hardware import MAX_TAPS
from codesign.rewrites.origins import Term, Terms
from codesign.rewrites.statements import is_pointwise

_THIN = 16  # channels, at most, after space-to-depth
_SMALL_IMAGE = 2**13  # bytes that most activation banks hold


def pad_joins_window(terms: Terms, root: Term) -> Term | None:
    """A pad of rows and columns, with the value that counts as nothing, is the window's own."""
    window = terms[root].kernel
    if not isinstance(window, Conv | Pool):
        return None
    image, *weights = terms.operands(root)
    pad = terms[image].kernel
    if not isinstance(pad, Pad) or pad.value != _nothing(window, image.spec.dtype):
        return None
    # A line of pixels may have become an image since it was padded.
    padded, sides = terms[image].spec.shape, zip(pad.before, pad.after, strict=True)
    widths = iter([own for size, own in zip(padded, sides, strict=True) if size > 1])
    if [size for size in padded if size > 1] != [size for size in image.spec.shape if size > 1]:
        return None
    images, down, across, channels = (
        next(widths) if size > 1 else (0, 0) for size in image.spec.shape
    )
    if any(images + channels):
        return None
    batch, height, width, depth = image.spec.shape
    x = terms.operands(image)[0].shaped(batch, height - sum(down), width - sum(across), depth)
    padding = tuple(map(sum, zip(window.padding, down + across, strict=True)))
    return terms.apply(replace(window, padding=padding), x, *weights)


def _nothing(window: Conv | Pool, dtype: str) -> int | None:
    """Return the value that a window treats as it does its padding. A mean has none."""
    if isinstance(window, Conv) or window.mode == "sum":
        return window.x_zero_point
    return limits(dtype)[0] if window.mode == "max" else None


def filter_as_product(terms: Terms, root: Term) -> Term | None:
    """Neighbouring pixels that a filter always takes together are one pixel with more channels.

    A filter as wide or as tall as its input is then a matrix product, and one with too many taps
    for an instruction has fewer.
    """
    conv = terms[root].kernel
    if not isinstance(conv, Conv) or conv.groups > 1 or conv.dilations != (1, 1):
        return None
    x, w = terms.operands(root)
    (images, height, width, channels), (rows, taps, _, filters) = x.spec.shape, w.spec.shape
    if rows == taps == 1:
        return None
    is_plain = not any(conv.padding)
    if is_plain and (rows, taps) == (height, width):
        flat = x.shaped(images, w.spec.rows), w.shaped(w.spec.rows, filters)
        return terms.apply(conv.product, *flat)
    if is_plain and (rows, taps, conv.strides[1]) == (height, 1, 1):
        columns = terms.apply(Transpose((0, 2, 1, 3)), x).shaped(images * width, w.spec.rows)
        return terms.apply(conv.product, columns, w.shaped(w.spec.rows, filters))
    if width == 1 and not any(conv.padding[2:]):  # a column of pixels is a line of them as well
        conv = replace(conv, strides=conv.strides[::-1], padding=(0, 0, *conv.padding[:2]))
        x, w = x.shaped(images, 1, height, channels), w.shaped(1, rows, channels, filters)
    return _with_wider_pixels(terms, conv, x, w)


def _with_wider_pixels(terms: Terms, conv: Conv, x: Term, w: Term) -> Term | None:
    (images, height, width, channels), (rows, taps, _, filters) = x.spec.shape, w.spec.shape
    outputs, left = conv.infer(x.spec, w.spec)[0].shape[2], conv.padding[2]
    stride = conv.strides[1] if outputs > 1 else taps
    together, used = math.gcd(taps, stride), (outputs - 1) * stride + taps - left
    kept = min(used, width)
    if together == 1 or kept < 1 or left % together or kept % together:
        return None
    padding = *conv.padding[:2], left // together, (used - kept) // together
    strides = conv.strides[0] if height > rows or any(padding[:2]) else 1, stride // together
    conv = replace(conv, strides=strides, padding=padding)
    w = w.shaped(rows, taps // together, together * channels, filters)
    if not is_pointwise(conv, w.spec) and not taps // together <= MAX_TAPS < taps:
        return None
    x = _cropped(terms, x, (images, height, kept, channels))
    x = x.shaped(images, height, kept // together, together * channels)
    if is_pointwise(conv, w.spec):
        return terms.apply(conv.product, x, w.shaped(w.spec.rows, filters))
    return terms.apply(conv, x, w)


def _cropped(terms: Terms, x: Term, shape: tuple[int, ...]) -> Term:
    return x if shape == x.spec.shape else terms.apply(Slice((0,) * len(shape), shape), x)


def space_to_depth(terms: Terms, root: Term) -> Term | None:
    """A strided convolution of few channels is a smaller, unstrided one on blocks of pixels."""
    conv = terms[root].kernel
    if not isinstance(conv, Conv) or conv.groups > 1 or conv.dilations != (1, 1):
        return None
    x, w = terms.operands(root)
    (down, across), (rows, taps, channels, filters) = conv.strides, w.spec.shape
    if not (1 < down <= rows and across <= taps and down * across * channels <= _THIN):
        return None
    if not terms[w].fixed:
        return None
    new_rows, new_taps = ceil_div(rows, down), ceil_div(taps, across)
    images, lines, pixels, _ = conv.infer(x.spec, w.spec)[0].shape
    lines, pixels = lines + new_rows - 1, pixels + new_taps - 1

    # Both are filled up to whole blocks, with values that count as zero.
    before, wanted = (0, *conv.padding[::2], 0), (images, lines * down, pixels * across, channels)
    after = tuple(max(a - b - c, 0) for a, b, c in zip(wanted, before, x.spec.shape, strict=True))
    if any(before + after):
        x = terms.apply(Pad(before, after, conv.x_zero_point), x)
    if any(more := (-rows % down, -taps % across, 0, 0)):
        w = terms.apply(Pad((0, 0, 0, 0), more, conv.w_zero_point), w)
    x = _cropped(terms, x, wanted).shaped(images * lines, down, pixels, across * channels)
    w = w.shaped(new_rows, down, new_taps, across * channels * filters)
    x, w = (terms.apply(Transpose((0, 2, 1, 3)), each) for each in (x, w))
    depth = down * across * channels
    blocks = x.shaped(images, lines, pixels, depth), w.shaped(new_rows, new_taps, depth, filters)
    return terms.apply(replace(conv, strides=(1, 1), padding=(0, 0, 0, 0)), *blocks)


def maximum_in_two_passes(terms: Terms, root: Term) -> Term | None:
    """The greatest of a large window is the greatest of the greatest of each of its rows."""
    pool = terms[root].kernel
    if not isinstance(pool, Pool) or pool.mode != "max" or pool.dilations != (1, 1):
        return None
    (rows, taps), (down, across) = pool.size, pool.strides
    if 2 * (down * taps + rows) > rows * taps:  # it must halve the reads for each result
        return None
    along = replace(pool, size=(1, taps), strides=(1, across), padding=(0, 0, *pool.padding[2:]))
    between = replace(pool, size=(rows, 1), strides=(down, 1), padding=(*pool.padding[:2], 0, 0))
    return terms.apply(between, terms.apply(along, *terms.operands(root)))


def sum_as_product(terms: Terms, root: Term) -> Term | None:
    """The sum of a whole image is a row of ones times its pixels.

    A window must be on chip at once, but an array can add up a product block by block.
    """
    pool = terms[root].kernel
    if not isinstance(pool, Pool) or pool.mode != "sum" or any(pool.padding):
        return None
    [x] = terms.operands(root)
    images, height, width, channels = x.spec.shape
    if pool.size != (height, width) or x.spec.dtype not in BYTES:
        return None
    if x.spec.size // images <= _SMALL_IMAGE:
        return None
    ones = terms.add(Literal(1, "int8", (images, 1, height * width)))
    pixels = x.shaped(images, height * width, channels)
    return terms.apply(Matmul(w_zero_point=pool.x_zero_point), ones, pixels)
