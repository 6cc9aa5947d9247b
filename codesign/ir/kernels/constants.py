"""Kernels that make a constant: from values that are written out, or from a seed."""

import math
from dataclasses import dataclass

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import DTYPES, Spec
from codesign.ir.kernels.base import Kernel, check_integers, check_value, require

_LEVELS = 2**16


@dataclass(frozen=True)
class Literal(Kernel):
    """A small constant, as a template's body needs: `values` in row-major order, or one for all."""

    NAME = "cd:literal"
    OPERANDS = ()
    FOLDS_ONLY = True

    values: tuple[float, ...] | float
    dtype: str
    shape: tuple[int, ...] = ()

    def infer(self, *operands: Spec) -> list[Spec]:
        check_integers("shape", self.shape, 1)
        check_choice("dtype", self.dtype, DTYPES)
        listed = self.values if isinstance(self.values, tuple) else (self.values,)
        fits = len(listed) in (1, math.prod(self.shape))
        require(fits, f"{len(listed)} values do not fill the shape {list(self.shape)}")
        for value in listed:
            check_value("each of values", value, self.dtype)
        return [Spec(self.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        return [np.resize(np.array(self.values, self.dtype), self.shape)]


@dataclass(frozen=True)
class Seeded(Kernel):
    """Synthetic weights, which take no room until their values are needed.

    They are uniform from `low` to `high`, and the same for one `seed` on every machine.
    """

    NAME = "cd:seeded"
    OPERANDS = ()
    FOLDS_ONLY = True

    shape: tuple[int, ...]
    dtype: str
    seed: int
    low: float
    high: float

    def infer(self, *operands: Spec) -> list[Spec]:
        check_integers("shape", self.shape, 1)
        check_choice("dtype", self.dtype, DTYPES)
        require(type(self.seed) is int and 0 <= self.seed < 2**32, "seed must fit 32 bits")
        check_value("low", self.low, self.dtype)
        check_value("high", self.high, self.dtype)
        require(self.low <= self.high, f"low ({self.low}) is above high ({self.high})")
        return [Spec(self.shape, self.dtype)]

    def evaluate(self, *operands: Array) -> list[Array]:
        draw = np.random.RandomState(self.seed).randint  # NumPy has frozen this stream
        if self.dtype != "float32":
            return [draw(int(self.low), int(self.high) + 1, self.shape, np.dtype(self.dtype))]
        levels = np.linspace(self.low, self.high, _LEVELS).astype(np.float32)
        return [np.asarray(levels[draw(0, _LEVELS, self.shape, np.uint16)])]
