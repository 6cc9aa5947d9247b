"""A draft that works out small operations on stored constants at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.draft import Draft, check_limits
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Decode
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.workload import Workload

SMALL = 2**20  # elements, or multiply-accumulates
_ALLOWANCE = 2**26  # elements in all, beyond a few times those of the constants that it is given


class FoldingDraft(Draft):
    """What is larger stays an operation, whose result is made when it is needed. So does a
    `Decode`, since the integers behind it are wanted."""

    def __init__(self, parent: Workload | None = None) -> None:
        super().__init__(parent)
        self.known: dict[str, Array] = {}
        self.fixed: set[str] = set()
        self.label = ""  # of the operations that `op` adds
        self._allowance = _ALLOWANCE

    def constant(self, array: Array, label: str = "", key: str | None = None) -> str:
        self._allowance += 4 * array.size
        return self._store(array, label, key)

    def _store(self, array: Array, label: str, key: str | None = None) -> str:
        tensor = super().constant(array, label, key)
        self.known[tensor] = array
        self.fixed.add(tensor)
        return tensor

    def inherit(self, key: str, label: str = "") -> str:
        self.fixed.add(tensor := super().inherit(key, label))
        return tensor

    def number(self, value: float, dtype: str = "float32") -> str:
        return self.constant(np.array(value, dtype))

    def op(self, kernel: Kernel, *operands: str) -> str:
        return self.apply(kernel, operands, self.label)[0]

    def apply(
        self,
        kernel: Kernel,
        operands: Sequence[str],
        label: str = "",
        tags: Mapping[str, Any] | None = None,
    ) -> list[str]:
        if (
            operands
            and all(map(self.known.__contains__, operands))
            and self._folds(kernel, operands)
        ):
            with np.errstate(all="ignore"):
                results = kernel.evaluate(*(self.known[operand] for operand in operands))
            return [self._store(np.asarray(result), label) for result in results]
        made = super().apply(kernel, operands, label, tags)
        if self.fixed.issuperset(operands):
            self.fixed.update(made)
        return made

    def _folds(self, kernel: Kernel, operands: Sequence[str]) -> bool:
        specs = [self.specs[operand] for operand in operands]
        result = kernel.infer(*specs)[0]
        check_limits(result)
        work = max(result.size, kernel.macs(*specs), kernel.elements(*specs))
        cheap = work <= SMALL or isinstance(kernel, Reshape | Transpose)
        if not cheap or work > self._allowance or isinstance(kernel, Decode):
            return False
        self._allowance -= work
        return True

    def output(self, name: str, tensor: str) -> None:
        if tensor in self.fixed or tensor not in self.made or self.is_port(tensor):
            [tensor] = super().apply(Reshape(self.specs[tensor].shape), [tensor])
        super().output(name, tensor)
