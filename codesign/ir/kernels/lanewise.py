"""What one lane of a plugin's atom computes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Elementwise
from codesign.ir.kernels.base import require
from codesign.ir.kernels.templated import called, checked
from codesign.ir.kernels.terms import Term, parts, spec_of


@dataclass(frozen=True)
class Lanewise(Elementwise):
    """Each such atom has a subclass. `MODEL` gives its values; `BODY` has the same, in others."""

    TYPES: ClassVar[tuple[str, ...]]
    RESULT: ClassVar[str]
    MODEL: ClassVar[Callable[..., Any]]
    BODY: ClassVar[Term]

    def infer(self, *operands: Spec) -> list[Spec]:
        wanted = tuple(Spec(operands[0].shape, dtype) for dtype in self.TYPES)
        require(operands == wanted, f"{self.NAME} takes {', '.join(map(str, wanted))}")
        return [Spec(operands[0].shape, self.RESULT)]

    def evaluate(self, *operands: Array) -> list[Array]:
        [spec] = self.infer(*map(spec_of, operands))
        return [checked(self.NAME, called(self.NAME, type(self).MODEL, *operands), spec)]

    def elements(self, *operands: Spec) -> int:
        """A host gains nothing by it."""
        calls = (part for part in parts(self.BODY) if isinstance(part, Term) and part.operands)
        return operands[0].size * len(list(calls))
