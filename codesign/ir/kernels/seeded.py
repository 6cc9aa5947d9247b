"""Synthetic weights, which take no room until their values are needed."""

from dataclasses import dataclass

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import DTYPES, Spec
from codesign.ir.kernels.base import Kernel, check_integers, check_value, require

_LEVELS = 2**16


@dataclass(frozen=True)
class Seeded(Kernel):
    """Uniform from `low` to `high`, the same for one `seed` on every machine."""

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
