"""`Resize`, one axis at a time: each output is a weighted sum of a few inputs."""

import math
from collections.abc import Callable

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.algebra import Value, indices
from codesign.frontends.composites import interpolate
from codesign.frontends.onnx.node import Node, Translations, axes_within
from codesign.ir.kernels.base import require

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)


def _targets(n: Node, x: Value) -> list[tuple[int, float, int]]:
    """Each axis, its scale, and its new size."""
    axes = axes_within(n.integers("axes", default=range(x.rank)), x.rank)
    olds = [x.shape[axis] for axis in axes]
    policy = n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if scales := n.numbers("scales", 1 if n.opset < 11 else 2):
        sizes = [int(np.float32(scale) * old) for scale, old in zip(scales, olds, strict=True)]
    else:
        sizes = n.integers("sizes", 3)
        scales = [size / old for size, old in zip(sizes, olds, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
            sizes = [math.floor(scales[0] * old + 0.5) for old in olds]
    require(min(sizes, default=1) > 0, "its result is empty")
    return list(zip(axes, scales, sizes, strict=True))


def _sources(mode: str, old: int, scale: float, size: int) -> Array:
    """Where each output lies among the inputs."""
    at = indices(size)
    if mode == "align_corners":
        return np.asarray(at * (old - 1) / max(size - 1, 1))
    if mode in ("asymmetric", "tf_half_pixel_for_nn"):
        return (at + 0.5 * (mode != "asymmetric")) / scale
    if mode == "pytorch_half_pixel" and size == 1:
        return at * 0.0
    offset = old / 2 * (1 - size / (scale * old)) * (mode == "half_pixel_symmetric")
    return np.asarray((at + 0.5) / scale - 0.5 + offset)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far))


def _resize(n: Node) -> Value:
    g, x, mode = n.g, n.input(), n.choice("mode", "nearest", "linear", "cubic")
    require(not n.attribute("antialias", 0), "antialiasing is not supported")
    n.ignore("extrapolation_value")
    coordinates = n.choice("coordinate_transformation_mode", *_COORDINATES)
    nearest, a = n.choice("nearest_mode", *_NEAREST), n.attribute("cubic_coeff_a", -0.75)
    only_inside = n.attribute("exclude_outside", 0)
    for axis, scale, size in _targets(n, x):
        if size == (old := x.shape[axis]) and scale == 1:
            continue
        at = _sources(coordinates if n.opset >= 11 else "asymmetric", old, scale, size)
        if mode == "nearest":
            rounding = nearest if n.opset >= 11 else "floor" if scale >= 1 else "ceil"
            x = g.gather(x, axis, np.clip(_NEAREST[rounding](at), 0, old - 1))
            continue
        taps = np.floor(at) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
        weights = 1 - abs(taps - at) if mode == "linear" else _cubic(abs(taps - at), a)
        if only_inside:
            weights *= (taps >= 0) & (taps < old)
            weights /= weights.sum(axis=0)
        require(x.dtype == "float32", f"only floats are interpolated, not {x}")
        x = interpolate(g, x, axis, taps, weights)
    return x


OPERATORS: Translations = {"Resize": _resize, "Upsample": _resize}
