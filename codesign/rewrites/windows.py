"""Rules that give a sliding window another form. Each returns that, or None if it has none."""

import math
from dataclasses import replace

from codesign.base.numbers import ceil_div
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.fixed_point import IDENTITY, inverse_parts
from codesign.ir.kernels.arithmetic import Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.layout import Concat, Pad, Slice, Transpose
from codesign.ir.kernels.windows import Conv, Pool
from codesign.rewrites.hardware import MAX_TAPS
from codesign.rewrites.origins import Term, Terms
from codesign.rewrites.statements import as_swap, is_pointwise

_THIN = 16  # channels, at most, after space-to-depth
_WIDE, _MANY_PIXELS = 32, 256  # the sides of a large array; and the least that is worth widening
_TOGETHER = 8  # bytes of a plane
FEW_PIXELS = 256  # with more, loading the ones would take longer than the mean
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


def stride_as_slice(terms: Terms, root: Term) -> Term | None:
    """A strided convolution with one tap is a product of the pixels that it does not pass over.

    As a view, only those are loaded.
    """
    conv = terms[root].kernel
    if not isinstance(conv, Conv) or conv.groups > 1 or conv.strides == (1, 1) or any(conv.padding):
        return None
    x, w = terms.operands(root)
    if w.spec.shape[:2] != (1, 1) or x.spec.bytes <= _SMALL_IMAGE:
        return None
    kept = map(range, [0] * 4, x.spec.shape, (1, *conv.strides, 1))
    pixels = terms.apply(Slice.taking(list(kept)), x)
    return terms.apply(conv.product, pixels, w.shaped(w.spec.rows, w.spec.cols))


def planes_as_filter(terms: Terms, root: Term) -> Term | None:
    """Interleaving a few planes, as an image's colours are, is a convolution that picks bytes.

    The planes are the lines of an image, whose pixels are `_TOGETHER` neighbouring bytes. An array
    then gives many bytes a cycle, where a vector unit would move one.
    """
    kernel, [x, *_] = terms[root].kernel, terms.operands(root) or [root]
    swap = as_swap(kernel, x.spec) if isinstance(kernel, Transpose) else None
    if swap is None or x.spec.dtype not in BYTES or x.spec.size <= _SMALL_IMAGE:
        return None
    images, planes, length, run = swap
    if run > 1 or planes * _TOGETHER > _WIDE or length % _TOGETHER:
        return None
    if terms.has_narrow_activations:  # the bounds of a product's result would be a whole byte's
        return None
    one = terms.add(Literal(1, "int8", (1, 1, 1, 1)))
    width = planes * _TOGETHER

    def plane(number: int) -> Term:
        """Return the filters' row for one plane, which puts its bytes `planes` apart."""
        places = (byte * planes + number for byte in range(_TOGETHER))
        rows = (terms.apply(Pad((0, 0, 0, at), (0, 0, 0, width - 1 - at)), one) for at in places)
        return terms.apply(Concat(2), *rows)

    w = terms.apply(Concat(0), *map(plane, range(planes)))
    sums = terms.apply(Conv(), x.shaped(images, planes, length // _TOGETHER, _TOGETHER), w)
    identity = (terms.add(Literal(part, "int32")) for part in IDENTITY)
    return terms.apply(Requantize(x.spec.dtype, "away"), sums, *identity)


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
        conv = conv.with_zero_weights
        w = terms.apply(Pad((0, 0, 0, 0), more, conv.w_zero_point), w)
    x = _cropped(terms, x, wanted).shaped(images * lines, down, pixels, across * channels)
    w = w.shaped(new_rows, down, new_taps, across * channels * filters)
    x, w = (terms.apply(Transpose((0, 2, 1, 3)), each) for each in (x, w))
    depth = down * across * channels
    blocks = x.shaped(images, lines, pixels, depth), w.shaped(new_rows, new_taps, depth, filters)
    return terms.apply(replace(conv, strides=(1, 1), padding=(0, 0, 0, 0)), *blocks)


def pixels_at_once(count: int, terms: Terms, root: Term) -> Term | None:
    """A thin layer is a wider one that makes `count` neighbouring pixels as one.

    Each pixel's filters are moved along the line, and meet the other taps with weights that count
    as zero. The result has the same bytes, and fills more of an array's rows and columns. `root` is
    the last stage of the layer's epilogue.
    """
    stages, term = list[Term](), root
    while isinstance(terms[term].kernel, Bias | Requantize | Clamp | Relu):
        stages.insert(0, term)
        term, *constants = terms.operands(term)
        if not terms.is_private(term) or not all(terms[each].fixed for each in constants):
            return None
    conv, readers = terms[term].kernel, terms.readers(root)
    goes_on = terms.is_private(root) and isinstance(terms[readers[0]].kernel, Clamp | Relu)
    if not isinstance(conv, Conv) or root.spec.dtype not in BYTES or goes_on:
        return None
    (x, w), (_, lines, pixels, filters) = terms.operands(term), terms[term].spec.shape
    (down, across), (_, taps, channels, _) = conv.strides, w.spec.shape
    more = (count - 1) * across
    is_thin = count * filters <= _WIDE and (taps + more) * channels <= _WIDE
    is_plain = conv.groups == 1 and conv.dilations == (1, 1) and terms[w].fixed
    same_rows = all(terms[stage].specs[0].cols == filters for stage in stages)
    if not (is_thin and is_plain and same_rows) or pixels % count or lines * pixels < _MANY_PIXELS:
        return None

    moved = (
        terms.apply(Pad((0, left, 0, 0), (0, more - left, 0, 0), conv.w_zero_point), w)
        for left in range(0, more + 1, across)
    )
    wider = replace(conv.with_zero_weights, strides=(down, count * across))
    made = terms.apply(wider, x, terms.apply(Concat(3), *moved), like=term)
    for stage in stages:
        constants = [
            terms.apply(Concat(0), *[each] * count) if each.spec.shape == (filters,) else each
            for each in terms.operands(stage)[1:]
        ]
        kernel = terms[stage].kernel
        assert kernel is not None
        made = terms.apply(kernel, made, *constants, like=stage)
    return made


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
    pool, x = terms[root].kernel, _whole_image(terms, root, "sum")
    if x is None or x.spec.size // x.spec.shape[0] <= _SMALL_IMAGE:
        return None
    assert isinstance(pool, Pool)
    return _ones_times(terms, x, pool.x_zero_point)


def mean_as_product(terms: Terms, root: Term) -> Term | None:
    """The mean of a whole image is a row of ones times its pixels, scaled by one over their count.

    A design may then do without a vector unit.
    """
    x = _whole_image(terms, root, "average")
    return _divided(terms, x, _ones_times(terms, x, 0)) if x and _has_few_pixels(x) else None


def mean_as_filter(terms: Terms, root: Term) -> Term | None:
    """The mean of a whole image is a depthwise filter of ones, scaled by one over its pixels.

    Unlike a product's weights, the image need not go through external memory.
    """
    x = _whole_image(terms, root, "average")
    if x is None or not _has_few_pixels(x):
        return None
    _, height, width, channels = x.spec.shape
    ones = terms.add(Literal(1, "int8", (height, width, 1, channels)))
    return _divided(terms, x, terms.apply(Conv(groups=channels), x, ones))


def _whole_image(terms: Terms, root: Term, mode: str) -> Term | None:
    """Return the operand of such a pool, if that is of bytes and its window is the whole image."""
    pool = terms[root].kernel
    if not isinstance(pool, Pool) or pool.mode != mode or any(pool.padding):
        return None
    [x] = terms.operands(root)
    return x if pool.size == x.spec.shape[1:3] and x.spec.dtype in BYTES else None


def _has_few_pixels(x: Term) -> bool:
    return x.spec.shape[1] * x.spec.shape[2] <= FEW_PIXELS


def _ones_times(terms: Terms, x: Term, zero_point: int) -> Term:
    images, height, width, channels = x.spec.shape
    ones = terms.add(Literal(1, "int8", (images, 1, height * width)))
    pixels = x.shaped(images, height * width, channels)
    return terms.apply(Matmul(w_zero_point=zero_point), ones, pixels)


def _divided(terms: Terms, x: Term, sums: Term) -> Term:
    """Return the sums of each of the images `x` over its pixels, rounded as a pool rounds."""
    parts = inverse_parts(x.spec.shape[1] * x.spec.shape[2])
    scale = (terms.add(Literal(part, "int32")) for part in parts)
    return terms.apply(Requantize(x.spec.dtype, "away"), sums, *scale)
