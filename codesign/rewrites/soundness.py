"""Testing on random shapes and values that two ways to compute a thing give the same bits."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import build, evaluated, inferred, spec_of
from codesign.ir.templates.draw import Case, cases, check_small, random_values
from codesign.ir.templates.expressions import Bindings
from codesign.ir.templates.patterns import Arguments
from codesign.rewrites.patterns import PatternRule

_TRIES, _QUICK_ELEMENTS = 4, 2**16


class Counterexample(InputError):
    """`inputs` and `params` are the arguments on which the two sides differ."""

    def __init__(self, summary: str, case: Case) -> None:
        self.inputs, self.params = case.inputs, case.params
        lines = [f"${name} = {value}" for name, value in case.params.items()]
        lines += (f"${name} = {_shown(a)}" for name, group in case.inputs.items() for a in group)
        super().__init__("\n  ".join([f"{summary}, for", *lines]))


def check_rule(
    rule: PatternRule, seed: int = 0, names: tuple[str, ...] = (), only: Case | None = None
) -> None:
    """`names` are the rule's and its two sides', as its author knows them."""

    def match(case: Case) -> list[Array]:
        return [build(rule.match, case.inputs, case.bound, _strictly)]

    def result(case: Case) -> list[Array]:
        return [build(rule.result, case.inputs, case.bound, _strictly)]

    subject, left, right = names or (f"the rule {rule.name}", "match", "result")
    _compare(subject, rule.arguments, seed, {left: match, right: result}, only)


def check_match(rule: PatternRule, inputs: Sequence[Spec], bound: Bindings) -> None:
    """At the very shapes and params of a match, which the rule's own test may not have drawn."""
    rng = np.random.default_rng(0)
    params = {param.name: bound[param.name] for param in rule.arguments.params}
    for _ in range(_TRIES if sum(spec.size for spec in inputs) <= _QUICK_ELEMENTS else 0):
        pairs = zip(rule.arguments.inputs, inputs, strict=True)
        case = Case({each.name: [random_values(rng, spec)] for each, spec in pairs}, params, bound)
        try:
            build(rule.match, case.inputs, bound, _strictly)
        except InputError:  # such as a shift that is out of range
            continue
        check_rule(rule, only=case)


def check_bodies(kind: type[Templated], seed: int = 0) -> None:
    """Against its function."""

    def body(case: Case) -> list[Array]:
        return meaning(*call_of(kind, case))

    def function(case: Case) -> list[Array]:
        kernel, operands = call_of(kind, case)
        return kernel.evaluate(*operands)

    _compare(
        f"the kernel {kind.NAME}",
        kind.TEMPLATE.arguments,
        seed,
        {"body": body, "function": function},
    )


def call_of(kind: type[Templated], case: Case) -> tuple[Templated, tuple[Array, ...]]:
    kernel = kind.from_params(case.params)
    return kernel.arranged(case.inputs, {name: [np.empty(0)] for name in kernel.wanted})[:2]


def meaning(kernel: Templated, operands: Sequence[Array]) -> list[Array]:
    specs = list(map(spec_of, operands))
    for result in kernel.infer(*specs):
        check_small(result)
    if kernel.MEANING.bodies:
        return kernel.through_bodies(operands, specs, _strictly)
    return kernel.evaluate(*operands)


def differs(one: Array, other: Array) -> Array:
    return np.asarray((one != other) & ((one == one) | (other == other)))


def _strictly(kernel: Kernel, operands: Sequence[Array]) -> Array:
    check_small(inferred(kernel, list(map(spec_of, operands))))
    for position in kernel.CONSTANTS:
        kernel.check_constant(position, operands[position])
    return evaluated(kernel, operands)


def _compare(
    subject: str,
    arguments: Arguments,
    seed: int,
    sides: Mapping[str, Callable[[Case], list[Array]]],
    only: Case | None = None,
) -> None:
    """Wherever the first side has a value, the second must have the same."""
    (left, first), (right, second) = sides.items()
    claim = f"{subject} is wrong"
    for case in [only] if only else cases(subject, arguments, lambda case: bool(first(case)), seed):
        try:
            pairs = list(zip(first(case), second(case), strict=True))
        except InputError as error:
            raise Counterexample(f"{claim}: its {right} fails ({error})", case) from error
        for one, other in pairs:
            if spec_of(one) != spec_of(other):
                kinds = f"its {left} gives {spec_of(one)}, but its {right} {spec_of(other)}"
                raise Counterexample(f"{claim}: {kinds}", case)
            if len(wrong := np.argwhere(differs(one, other))):
                at = tuple(wrong[0].tolist())
                values = f"its {left} gives {one[at]!s}, but its {right} {other[at]!s}"
                raise Counterexample(f"{claim}: at {list(at)} {values}", case)


def _shown(array: Array) -> str:
    text = np.array2string(array, separator=", ", threshold=64, floatmode="unique")
    return f"{spec_of(array)} {' '.join(text.split())}"
