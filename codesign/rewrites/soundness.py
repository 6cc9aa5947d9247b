"""Testing what a plugin claims, on random shapes and values.

The two sides of a rule must give the same bits, as must a kernel's body and its function. A
template's signature and sums must be true of its kernel's meaning.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Range
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import build, evaluated, inferred, spec_of
from codesign.ir.templates.draw import Case, Untestable, cases, check_small, random_values
from codesign.ir.templates.expressions import Bindings
from codesign.ir.templates.patterns import Arguments
from codesign.rewrites.patterns import PatternRule

_TRIES, _QUICK_ELEMENTS = 4, 2**16

_SIGNATURE_CASES = 60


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
    """Raise `Counterexample` if a rule's two sides differ, on random cases or on `only` one.

    `names` are the rule's and its two sides', as its author knows them.
    """

    def match(case: Case) -> list[Array]:
        return [build(rule.match, case.inputs, case.bound, _strictly)]

    def result(case: Case) -> list[Array]:
        return [build(rule.result, case.inputs, case.bound, _strictly)]

    subject, left, right = names or (f"the rule {rule.name}", "match", "result")
    _compare(subject, rule.arguments, seed, {left: match, right: result}, only)


def check_match(rule: PatternRule, inputs: Sequence[Spec], bound: Bindings) -> None:
    """Test a rule at the shapes and params of one match, which its own test may not have drawn."""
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


def check_bodies(kind: type[Templated]) -> None:
    """Raise `Counterexample` if a kernel's bodies give other results than its function."""

    def body(case: Case) -> list[Array]:
        return meaning(*call_of(kind, case))

    def function(case: Case) -> list[Array]:
        kernel, operands = call_of(kind, case)
        return kernel.evaluate(*operands)

    sides = {"body": body, "function": function}
    _compare(f"the kernel {kind.NAME}", kind.TEMPLATE.arguments, 0, sides)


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


def check_signature(kind: type[Templated]) -> bool:
    """Test a kernel's signature and sums. Return whether a shard's own operands give its result."""
    rng, subject, local = np.random.default_rng(0), f"the kernel {kind.NAME}", True
    drawn = cases(
        subject, kind.TEMPLATE.arguments, lambda case: bool(meaning(*call_of(kind, case)))
    )
    try:
        for case in islice(drawn, _SIGNATURE_CASES):
            kernel, operands = call_of(kind, case)
            results = meaning(kernel, operands)
            local &= _check_shard(rng, kernel, operands, results, case)
            _check_sums(kernel, operands, results, case)
    except Untestable as error:
        notice(f"its signature is not tested: {error}")
        return False
    return local


def _agree(got: Array, wanted: Array) -> bool:
    """Return whether two results are equal, but for the order in which floats were summed."""
    if spec_of(got) != spec_of(wanted) or got.dtype.kind != "f":
        return spec_of(got) == spec_of(wanted) and not differs(got, wanted).any()
    size = np.max(abs(wanted), where=np.isfinite(wanted), initial=0)
    return bool(np.allclose(got, wanted, rtol=1e-2, atol=1e-3 * size, equal_nan=True))


def _check_shard(
    rng: np.random.Generator,
    kernel: Templated,
    operands: Sequence[Array],
    results: Sequence[Array],
    case: Case,
) -> bool:
    shape, inputs, outputs = kernel.signature(*map(spec_of, operands))
    if not all(shape):
        return True
    start = [int(rng.integers(size)) for size in shape]
    index = Range(
        tuple(start), tuple(int(rng.integers(a, b)) + 1 for a, b in zip(start, shape, strict=True))
    )
    reads, writes = _boxes(inputs, operands, index), _boxes(outputs, results, index)
    # Ones are valid wherever anything is, as a divisor or a shift too.
    blinded = list(map(np.ones_like, operands))
    for copy, operand, box in zip(blinded, operands, reads, strict=True):
        copy[box] = operand[box]
    wanted = [result[box] for result, box in zip(results, writes, strict=True)]
    got = [result[box] for result, box in zip(meaning(kernel, blinded), writes, strict=True)]
    if not all(map(_agree, got, wanted)):
        problem = f"its results at the index {index} depend on more than its ipfs say"
        raise Counterexample(f"the kernel {kernel.NAME} is wrong: {problem}", case)
    try:
        own = meaning(kernel, [operand[box] for operand, box in zip(operands, reads, strict=True)])
    except InputError:
        return False
    return all(map(_agree, own, wanted))


def _boxes(projections: Sequence[Any], arrays: Sequence[Array], index: Range) -> list[Any]:
    pairs = zip(projections, arrays, strict=True)
    return [(*each(index).slices(Range.of(array.shape)), ...) for each, array in pairs]


def _check_sums(
    kernel: Templated, operands: Sequence[Array], results: Sequence[Array], case: Case
) -> None:
    axes, once = kernel.sums(*map(spec_of, operands))
    for walked in axes:
        if (size := min(operands[at].shape[axis] for at, axis in walked.items())) < 2:
            continue
        halves = []
        for half in (0, 1):
            parts = [
                np.split(a, [size // 2], walked[i])[half] if i in walked else a
                for i, a in enumerate(operands)
            ]
            named = {
                k: list(v)
                for k, v in kernel.named_inputs(parts).items()
                if not (half and k in once)
            }
            halves.append(meaning(*call_of(type(kernel), case._replace(inputs=named))))
        with np.errstate(all="ignore"):
            if not all(map(_agree, map(np.asarray, map(np.add, *halves)), results)):
                problem = "its result is not the sum of those for the halves of what it `sums` over"
                raise Counterexample(f"the kernel {kernel.NAME} is wrong: {problem}", case)
