"""The scales and zero points that a model gives its tensors, checked."""

from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.errors import InputError
from codesign.frontends.tflite.flatbuffer import ModelTensor
from codesign.ir.dtypes import BYTES, limits
from codesign.ir.kernels.base import require

QUANTISED = (*BYTES, "int16")


class Affine(NamedTuple):
    """An integer `q` of `dtype` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: str

    @property
    def steps(self) -> Array:
        """Each value of the type less the zero point, in the order of the values' bits."""
        count = 256 ** np.dtype(self.dtype).itemsize
        return np.arange(count).astype(self.dtype).astype(np.int64) - self.zero_point

    def saturated(self, steps: Array) -> Array:
        """Return whole numbers of steps as values of the type."""
        values = np.clip(np.nan_to_num(steps) + self.zero_point, *limits(self.dtype))
        return np.asarray(values, self.dtype)


def check_storage(tensor: ModelTensor) -> None:
    require(not tensor.unsupported, f"{tensor.name!r} {tensor.unsupported}, which is not supported")


def scales_of(tensor: ModelTensor) -> Array:
    check_storage(tensor)
    if found := not_finite(tensor.scales):
        raise InputError(f"the scales of {tensor.name!r} have {found}")
    usable = tensor.scales.size and np.all(tensor.scales > 0)
    require(bool(usable), f"{tensor.name!r} has no scale, or one that is not positive")
    return tensor.scales.astype(np.float64)


def affine(tensor: ModelTensor, dtypes: tuple[str, ...] = QUANTISED) -> Affine:
    """Return the quantisation of a tensor that has one scale and one zero point."""
    require(tensor.dtype in dtypes, f"{tensor.name!r} is {tensor.dtype}, not {' or '.join(dtypes)}")
    single = scales_of(tensor).size == tensor.zero_points.size == 1
    require(single, f"{tensor.name!r} must have one scale and one zero point")
    low, high = limits(tensor.dtype)
    require(low <= tensor.zero_points[0] <= high, f"{tensor.name!r} has an impossible zero point")
    return Affine(float(tensor.scales[0]), int(tensor.zero_points[0]), tensor.dtype)


def real_values(tensor: ModelTensor) -> Array:
    """Return the floats that a quantised constant stands for. It may have a scale a channel."""
    require(tensor.data is not None, f"{tensor.name!r} must be a constant")
    assert tensor.data is not None
    scales = scales_of(tensor).astype(np.float32)
    along = [-1 if axis == tensor.scales_axis else 1 for axis in range(tensor.data.ndim)]
    fits = scales.size == 1 or tensor.shape[tensor.scales_axis :][:1] == scales.shape
    require(fits, f"{tensor.name!r} has {scales.size} scales, which fit no axis of it")
    zero_points = tensor.zero_points if tensor.zero_points.size else np.zeros(1)
    scale, zero = (
        each.astype(np.float32).reshape(along if each.size > 1 else ())
        for each in (scales, zero_points)
    )
    return np.asarray((tensor.data - zero) * scale, np.float32)
