"""An int8 convnet's exact integers in plain array calls, as one would write them for CuPy."""

from types import SimpleNamespace

import numpy as np


def evaluator(operations, constants, xp):
    """Return a function of a stack of samples, each a batch of one. `xp` is CuPy or NumPy.

    An operand is a tensor's key, or a constant's position, with its shape.
    """
    fixed = dict(enumerate(map(xp.asarray, constants)))

    def evaluate(samples):
        values = fixed | {operations[0]["operands"][0][0]: samples}
        for op in operations:
            operands = (
                values[key].reshape(shape if key in fixed else (-1, *shape[1:]))
                for key, shape in op["operands"]
            )
            made = KERNELS[op["kernel"]](xp, SimpleNamespace(**op["params"]), *operands)
            key, dtype = op["result"]
            values[key] = made.astype(dtype, copy=False)
        return values[key][:, None]

    return evaluate


def high_product(a, b):
    return (a * b + 2**30) >> 31


def shift_away(values, shift):
    return (values + ((1 << shift) >> 1) - ((values < 0) & (shift > 0))) >> shift


def matmul(xp, kernel, x, w):
    """CuPy's integer product does not use cuBLAS, and float64 is exact here."""
    x, w = x.astype("float64") - kernel.x_zero_point, w.astype("float64") - kernel.w_zero_point
    return (x.reshape(-1, len(w)) @ w).reshape(*x.shape[:-1], -1)


def conv(xp, kernel, x, w):
    (down, across), (top, bottom, left, right) = kernel.strides, kernel.padding
    edges = (0, 0), (top, bottom), (left, right), (0, 0)
    x = xp.pad(x, edges, constant_values=kernel.x_zero_point)
    height, width = (x.shape[axis + 1] - w.shape[axis] + 1 for axis in (0, 1))
    taps = [x[:, i : i + height : down, j : j + width : across] for i, j in np.ndindex(w.shape[:2])]
    return matmul(xp, kernel, xp.concatenate(taps, axis=-1), w.reshape(-1, w.shape[-1]))


def rescaled(x, multiplier, shift, rounding="double"):
    product = x.astype("int64") * multiplier
    if rounding == "away":
        return shift_away(product, shift)
    high = (product + 2**30) >> 31
    return high if isinstance(shift, int) and shift == 31 else shift_away(high, shift - 31)


def requantize(xp, kernel, x, multiplier, shift):
    scaled = rescaled(x, multiplier, shift.astype("int64"), kernel.rounding)
    return xp.clip(scaled + kernel.zero_point, -128, 127)


def scaled_add(xp, kernel, x, y):
    total = rescaled((x.astype("int32") - kernel.x_zero_point) << 20, *kernel.x_scale)
    total += rescaled((y.astype("int32") - kernel.y_zero_point) << 20, *kernel.y_scale)
    return xp.clip(rescaled(total, *kernel.scale) + kernel.zero_point, kernel.low, kernel.high)


def whole_mean(xp, kernel, x):
    total, count = x.sum(axis=(1, 2), dtype="int32"), x.shape[1] * x.shape[2]
    return xp.sign(total) * ((2 * abs(total) + count) // (2 * count))


def fixed_softmax(xp, kernel, x, table):
    x = x.astype("int64")
    powers = table[x.max(axis=-1, keepdims=True) - x].astype("int64")
    total = xp.maximum(shift_away(powers, 12).sum(axis=-1, keepdims=True), 1)
    bits = xp.frexp(total.astype("float64"))[1].astype("int64")
    divisor = total << (31 - bits)
    inverse = round(48 / 17 * 2**29) + high_product(divisor, round(-32 / 17 * 2**29))
    for _ in range(3):
        inverse += 4 * high_product(inverse, 2**29 - high_product(divisor, inverse))
    shares = shift_away(high_product(xp.minimum(2 * inverse, 2**31 - 1), powers), bits + 3)
    return xp.clip(shares - 128, -128, 127)


KERNELS = {
    "cd:bias": lambda xp, kernel, x, bias: x + bias,
    "cd:pool": whole_mean,
    **{f"cd:{f.__name__}": f for f in (matmul, conv, requantize, scaled_add, fixed_softmax)},
}
