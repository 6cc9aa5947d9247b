"""Seeded random arguments that fit a template's patterns."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.ir.dtypes import DTYPES, Spec, limits
from codesign.ir.samples import random_array
from codesign.ir.templates.expressions import Bindings, Items, Run, Symbol, sizes_of, value_of
from codesign.ir.templates.patterns import Arguments, Param, Pattern, run_name

CASES = 120
_ATTEMPTS = 3000
LARGEST = 2**22  # elements of a tensor in a test
_MOST_ELEMENTS = 2**22  # of the inputs of all cases, after which no more are drawn


class Untestable(InputError):
    """No random case was valid."""


class Case(NamedTuple):
    inputs: dict[str, list[Array]]
    params: dict[str, Any]
    bound: Bindings


def cases(
    subject: str, arguments: Arguments, accepts: Callable[[Case], bool], seed: int = 0
) -> Iterator[Case]:
    """The small ones come first, so that a counterexample is easy to read."""
    rng, count, complaint = np.random.default_rng(seed), 0, "none was accepted"
    elements = 0
    for attempt in range(_ATTEMPTS):
        if elements >= _MOST_ELEMENTS:
            break
        try:
            case = _case(arguments, rng, min(2 + count // 12 + attempt // 200, 12))
            elements += sum(array.size for group in case.inputs.values() for array in group)
            usable = accepts(case)
        except InputError as error:
            usable, complaint = False, str(error)
        if usable:
            yield case
            if (count := count + 1) == CASES:
                return
    if not count:
        raise Untestable(f"{subject} fits none of the random cases; in the last, {complaint}")


def check_small(spec: Spec) -> None:
    if spec.size > LARGEST:
        raise InputError(f"{spec} is over the limit of {LARGEST:,} elements for a test")


def random_values(rng: np.random.Generator, spec: Spec) -> Array:
    """Over the whole range, at its edges, or small: each hides faults that another shows."""
    style = rng.integers(4)
    if spec.dtype == "float32":
        values = rng.standard_normal(spec.shape) * 10.0 ** rng.integers(-3, 4, spec.shape)
        return np.asarray(np.round(values) if style == 0 else values, np.float32)
    if style == 0:
        return np.asarray(rng.integers(1, 40, spec.shape), spec.dtype)
    if style == 1:
        low, high = limits(spec.dtype)
        return np.asarray(
            rng.choice([low, low + 1, max(low, -1), 0, 1, high], spec.shape), spec.dtype
        )
    return np.asarray(random_array(rng, spec))


def _pick(rng: np.random.Generator, choices: Any) -> Any:
    if not choices:
        raise InputError("a symbol has no value that it can take")
    return choices[rng.integers(len(choices))]


def _param(param: Param, rng: np.random.Generator) -> Any:
    if param.type in ("integer", "number"):
        whole = int(rng.integers(-4, 9) if rng.random() < 0.7 else rng.integers(-130, 260))
        return whole / 4 if param.type == "number" and rng.random() < 0.5 else whole
    if param.default is None:
        raise InputError(f"the param {param.name} needs an enum or a default to draw from")
    return param.default


def _case(arguments: Arguments, rng: np.random.Generator, most: int) -> Case:
    def sizes() -> tuple[int, ...]:
        return tuple(rng.integers(1, most + 1, rng.integers(4 if most > 3 else 3)).tolist())

    drawn = {
        param.name: _param(param, rng)
        for param in arguments.params
        if param.name not in arguments.choices
    }
    dtypes = {p.dtype.name for p in arguments.inputs if isinstance(p.dtype, Symbol)}
    for name, choices in arguments.choices.items():
        drawn[name] = _pick(rng, [c for c in choices if c in DTYPES or name not in dtypes])
    for pattern in arguments.inputs:
        if isinstance(pattern.dtype, Symbol):
            drawn.setdefault(pattern.dtype.name, _pick(rng, DTYPES))
        for item in pattern.shape.items:
            if isinstance(item, Symbol):
                drawn.setdefault(item.name, int(rng.integers(1, most + 1)))
            elif run := run_name(item):
                drawn.setdefault(run, sizes())

    def spec(pattern: Pattern) -> Spec:
        each = (
            sizes() if i == Run(None) else sizes_of(Items((i,)), drawn, 1)
            for i in pattern.shape.items
        )
        shape = tuple(size for run in each for size in run)
        if pattern.broadcast and rng.random() < 0.5:
            shape = tuple(_pick(rng, (size, 1)) for size in shape)[rng.integers(len(shape) + 1) :]
        result = Spec(shape, value_of(pattern.dtype, drawn))
        check_choice("dtype", result.dtype, DTYPES)
        check_small(result)
        return result

    specs = {
        each.name: [
            spec(each) for _ in range(rng.integers(int(not each.optional), 2 + 2 * each.many))
        ]
        for each in arguments.inputs
    }
    params = arguments.settle({param.name: drawn[param.name] for param in arguments.params})
    bound = arguments.bind(specs, params)
    return Case(
        {k: [random_values(rng, s) for s in v] for k, v in specs.items() if v}, params, bound
    )
