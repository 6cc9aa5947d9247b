"""A small constant that is written out, as the body of a template needs."""

import math
from dataclasses import dataclass

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import check_choice
from codesign.ir.dtypes import DTYPES, Spec
from codesign.ir.kernels.base import Kernel, check_integers, check_value, require


@dataclass(frozen=True)
class Literal(Kernel):
    """`values` in row-major order, or one value for every element."""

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
