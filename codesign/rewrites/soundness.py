"""Testing on random shapes and values that two ways to compute a thing give the same bits."""

from collections.abc import Callable, Sequence

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import build, evaluated, inferred, spec_of
from codesign.ir.templates.draw import Case, cases
from codesign.ir.templates.patterns import Arguments
from codesign.rewrites.patterns import PatternRule


class Counterexample(InputError):
    """`inputs` and `params` are the arguments on which the two sides differ."""

    def __init__(self, summary: str, case: Case) -> None:
        self.inputs, self.params = case.inputs, case.params
        lines = [f"${name} = {value}" for name, value in case.params.items()]
        lines += (f"${name} = {_shown(a)}" for name, group in case.inputs.items() for a in group)
        super().__init__("\n  ".join([f"{summary}, for", *lines]))


def check_rule(rule: PatternRule, seed: int = 0) -> None:
    def match(case: Case) -> list[Array]:
        return [build(rule.match, case.inputs, case.bound, _strictly)]

    def result(case: Case) -> list[Array]:
        return [build(rule.result, case.inputs, case.bound, _strictly)]

    _compare(f"the rule {rule.name}", rule.arguments, seed, match=match, result=result)


def check_bodies(kind: type[Templated], seed: int = 0) -> None:
    """Against its function."""

    def call(case: Case) -> tuple[Templated, tuple[Array, ...]]:
        kernel = kind.from_params(case.params)
        outputs = {name: [np.empty(0)] for name in kernel.wanted}
        return kernel.arranged(case.inputs, outputs)[:2]

    def body(case: Case) -> list[Array]:
        kernel, operands = call(case)
        return kernel.through_bodies(operands, list(map(spec_of, operands)), _strictly)

    def function(case: Case) -> list[Array]:
        kernel, operands = call(case)
        return kernel.evaluate(*operands)

    _compare(f"the kernel {kind.NAME}", kind.TEMPLATE.arguments, seed, body=body, function=function)


def _strictly(kernel: Kernel, operands: Sequence[Array]) -> Array:
    inferred(kernel, list(map(spec_of, operands)))
    for position in kernel.constant_operands():
        kernel.check_constant(position, operands[position])
    return evaluated(kernel, operands)


def _compare(
    subject: str, arguments: Arguments, seed: int, **sides: Callable[[Case], list[Array]]
) -> None:
    """Wherever the first side has a value, the second must have the same."""
    (left, first), (right, second) = sides.items()
    claim = f"{subject} is wrong"
    for case in cases(subject, arguments, lambda case: bool(first(case)), seed):
        try:
            pairs = list(zip(first(case), second(case), strict=True))
        except InputError as error:
            raise Counterexample(f"{claim}: its {right} fails ({error})", case) from error
        for one, other in pairs:
            if spec_of(one) != spec_of(other):
                kinds = f"its {left} gives {spec_of(one)}, but its {right} {spec_of(other)}"
                raise Counterexample(f"{claim}: {kinds}", case)
            if len(wrong := np.argwhere((one != other) & ((one == one) | (other == other)))):
                at = tuple(wrong[0].tolist())
                values = f"its {left} gives {one[at]!s}, but its {right} {other[at]!s}"
                raise Counterexample(f"{claim}: at {list(at)} {values}", case)


def _shown(array: Array) -> str:
    text = np.array2string(array, separator=", ", threshold=64, floatmode="unique")
    return f"{spec_of(array)} {' '.join(text.split())}"
