"""Kernels that a template declares whole: Tapestry's, and those of plugins."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, located, unknown
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Signature
from codesign.ir.kernels.base import Kernel, Sums, require
from codesign.ir.kernels.terms import (
    Term,
    Variable,
    build,
    evaluated,
    inferred,
    parts,
    read_term,
    spec_of,
)
from codesign.ir.templates.expressions import Bindings, thawed
from codesign.ir.templates.patterns import Pattern
from codesign.ir.templates.template import Template

T = TypeVar("T")

# The names that stand for all of a kernel's inputs, or all of its outputs, in their order.
IN_ORDER, OUT_ORDER = "operands", "results"
MAX_BODY = 1000  # calls, counting those in the bodies that it calls


class Meaning(NamedTuple):
    """`function` takes arrays and params by name. `spelling` gives one element in C."""

    bodies: Mapping[str, Term | Variable]
    function: Callable[..., Any] | None
    spelling: Callable[..., str] | None
    calls: int


class _Worked(NamedTuple):
    bound: Bindings
    results: list[Spec]
    signature: Signature
    macs: int


@dataclass(frozen=True)
class Templated(Kernel):
    """Each template has a subclass. An operation may want only some of its outputs."""

    TEMPLATE: ClassVar[Template]
    MEANING: ClassVar[Meaning]
    LOCAL: ClassVar[bool] = True
    VARIADIC = True

    values: tuple[tuple[str, Any], ...]  # of its params
    counts: tuple[int, ...] = ()  # of the operands of each input
    wanted: tuple[str, ...] = ()

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        wanted = tuple(output.name for output in cls.TEMPLATE.outputs)
        return cls(tuple(cls.TEMPLATE.arguments.settle(params).items()), wanted=wanted)

    def params(self) -> dict[str, Any]:
        return {name: thawed(value) for name, value in self.values}

    def positional(self, count: int) -> Self:
        inputs, counts = self.TEMPLATE.arguments.inputs, []
        spare = count - sum(not each.optional for each in inputs)
        for each in inputs:
            extra = max(spare if each.many else min(spare, each.optional), 0)
            counts.append(extra + (not each.optional))
            spare -= extra
        require(not spare, f"{self.NAME} takes {', '.join(self.OPERANDS)}, not {count} operands")
        return replace(self, counts=tuple(counts))

    def arranged(
        self, inputs: Mapping[str, Sequence[T]], outputs: Mapping[str, Sequence[T]]
    ) -> tuple[Self, tuple[T, ...], tuple[T, ...]]:
        if inputs.keys() == {IN_ORDER} - {*self.OPERANDS}:
            inputs = self.positional(len(inputs[IN_ORDER])).named_inputs(inputs[IN_ORDER])
        if outputs.keys() == {OUT_ORDER} - {*self.wanted}:
            listed = outputs[OUT_ORDER]
            require(len(listed) == len(self.wanted), f"its outputs are {', '.join(self.wanted)}")
            outputs = self.named_outputs(listed)
        for side, given, names in (
            ("input", inputs, self.OPERANDS),
            ("output", outputs, self.wanted),
        ):
            for name in sorted(given.keys() - {*names}):
                raise InputError(unknown(side, name, names))
        for pattern in self.TEMPLATE.arguments.inputs:
            count = len(inputs.get(pattern.name, ()))
            require(count > 0 or pattern.optional, f"the input {pattern.name} is missing")
            require(count < 2 or pattern.many, f"the input {pattern.name} takes one tensor")
        require({*map(len, outputs.values())} == {1}, "each output takes one tensor")
        wanted = tuple(name for name in self.wanted if name in outputs)
        groups = [inputs.get(name, ()) for name in self.OPERANDS]
        return (
            replace(self, counts=tuple(map(len, groups)), wanted=wanted),
            tuple(each for group in groups for each in group),
            tuple(outputs[name][0] for name in wanted),
        )

    def named_inputs(self, operands: Sequence[T]) -> dict[str, tuple[T, ...]]:
        rest, pairs = iter(operands), zip(self.OPERANDS, self.counts, strict=False)
        return {name: tuple(islice(rest, count)) for name, count in pairs if count}

    def named_outputs(self, results: Sequence[T]) -> dict[str, tuple[T, ...]]:
        return {name: (each,) for name, each in zip(self.wanted, results, strict=True)}

    def infer(self, *operands: Spec) -> list[Spec]:
        return _worked_out(self, operands).results

    def signature(self, *operands: Spec) -> Signature:
        return _worked_out(self, operands).signature

    def macs(self, *operands: Spec) -> int:
        return _worked_out(self, operands).macs

    def elements(self, *operands: Spec) -> int:
        """All that each point of the index reads."""
        index, inputs, _ = self.signature(*operands)
        return Spec(index, "").size * sum(Spec(each.shape, "").size for each in inputs)

    def sums(self, *operands: Spec) -> Sums:
        template, bound = self.TEMPLATE, _worked_out(self, operands).bound
        given = list(enumerate(zip(self._patterns(), operands, strict=True)))
        axes = [
            {
                position: axis
                for position, (pattern, spec) in given
                if (axis := template.axis_named(symbol, pattern, spec.shape, bound)) is not None
            }
            for symbol in template.summed.axes
        ]
        return Sums(axes, template.summed.once)

    @property
    def is_local(self) -> bool:
        return self.LOCAL

    @property
    def has_meaning(self) -> bool:
        return bool(self.MEANING.bodies or self.MEANING.function)

    def evaluate(self, *operands: Array) -> list[Array]:
        require(self.has_meaning, f"no meaning is known for the kernel {self.NAME!r}")
        specs = tuple(map(spec_of, operands))
        if self.MEANING.function is None:
            return self.through_bodies(operands, specs, evaluated)
        picked = self.through(self.MEANING.function, list(map(_read_only, operands)))
        return [checked(self.NAME, *pair) for pair in zip(picked, self.infer(*specs), strict=True)]

    def through(self, function: Callable[..., Any], operands: Sequence[Any]) -> list[Any]:
        """The wanted results of a function of its author's, which takes all by name."""
        arguments, named = self.params(), self.named_inputs(operands)
        for pattern in self.TEMPLATE.arguments.inputs:
            group = list(named.get(pattern.name, ()))
            arguments[pattern.name] = group if pattern.many else next(iter(group), None)
        names = [output.name for output in self.TEMPLATE.outputs]
        results = called(self.NAME, function, **arguments)
        results = [results] if len(names) == 1 else results
        listed = isinstance(results, tuple | list) and len(results) == len(names)
        require(listed, f"the function of {self.NAME} must return {', '.join(names)}")
        return [results[names.index(name)] for name in self.wanted]

    def through_bodies(
        self,
        operands: Sequence[T],
        specs: Sequence[Spec],
        apply: Callable[[Kernel, Sequence[T]], T],
    ) -> list[T]:
        bound, named = _worked_out(self, tuple(specs)).bound, self.named_inputs(operands)
        return [build(self.MEANING.bodies[name], named, bound, apply) for name in self.wanted]

    def _patterns(self) -> list[Pattern]:
        pairs = zip(self.TEMPLATE.arguments.inputs, self.counts, strict=False)
        return [pattern for pattern, count in pairs for _ in range(count)]


def called(name: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """A fault in a user's function is theirs to hear of, without our traceback."""
    try:
        return function(*arguments, **named)
    except (MemoryError, InputError):
        raise
    except Exception as error:
        theirs = (f for f in traceback.extract_tb(error.__traceback__) if _is_users(f.filename))
        places = [f", at {frame.filename}: line {frame.lineno}" for frame in theirs]
        doing = getattr(function, "__name__", function)
        raise InputError(f"{name}: {doing} raised {error!r}{''.join(places[:1])}") from error


def _is_users(file: str) -> bool:
    return not Path(file).is_relative_to(Path(__file__).parents[2])


def checked(name: str, result: Any, wanted: Spec) -> Array:
    got = spec_of(array := np.asarray(result))
    require(got == wanted, f"the function of {name} gave {got}, not {wanted}")
    return array


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=2**12)
def _worked_out(kernel: Templated, operands: tuple[Spec, ...]) -> _Worked:
    template, named, macs = kernel.TEMPLATE, kernel.named_inputs(operands), 0
    require(sum(kernel.counts) == len(operands), f"{kernel.NAME} cannot be part of another kernel")
    bound = template.bind(named, dict(kernel.values))
    outputs = [output for output in template.outputs if output.name in kernel.wanted]
    results = [template.result(output, bound) for output in outputs]

    def apply(inner: Kernel, specs: Sequence[Spec]) -> Spec:
        nonlocal macs
        result = inferred(inner, specs)
        macs += inner.macs(*specs)
        return result

    for name, result in zip(kernel.wanted, results, strict=True):
        if body := kernel.MEANING.bodies.get(name):
            with located(f"the body of {kernel.NAME}"):
                got = build(body, named, bound, apply)
                require(got == result, f"it gives {got}, but {name} is declared as {result}")
    sides = zip(kernel._patterns(), operands, strict=True), zip(outputs, results, strict=True)
    projections = ([template.projection(p, spec.shape, bound) for p, spec in s] for s in sides)
    return _Worked(bound, results, Signature(bound["index"], *projections), macs)


def templated(
    template: Template,
    kinds: Mapping[str, type[Kernel]],
    function: Callable[..., Any] | None = None,
    spelling: Callable[..., str] | None = None,
) -> type[Templated]:
    """Its bodies may call `kinds`, so no kernel can call itself."""
    names = tuple(each.name for each in template.arguments.inputs)
    with located(f"{template.name}: body"):
        bodies = {key: read_term(body, names, kinds) for key, body in template.bodies.items()}
        used = (
            part.kind for body in bodies.values() for part in parts(body) if isinstance(part, Term)
        )
        calls = sum(1 + (kind.MEANING.calls if issubclass(kind, Templated) else 0) for kind in used)
        require(calls <= MAX_BODY, f"it is over the limit of {MAX_BODY:,} calls")
    members = {"NAME": template.name, "OPERANDS": names, "TEMPLATE": template}
    meaning = Meaning(bodies, function, spelling, calls)
    return type(template.name, (Templated,), members | {"MEANING": meaning})


def inlined(
    kernel: Kernel,
    operands: Sequence[T],
    spec: Callable[[T], Spec],
    apply: Callable[[Kernel, Sequence[T]], Sequence[T]],
) -> list[T]:
    """The results, from kernels that have no body and, if templated, one result each."""
    if not isinstance(kernel, Templated):
        return list(apply(kernel, operands))
    if not kernel.MEANING.bodies:
        return [apply(replace(kernel, wanted=(name,)), operands)[0] for name in kernel.wanted]
    specs = list(map(spec, operands))
    return kernel.through_bodies(operands, specs, lambda k, own: inlined(k, own, spec, apply)[0])
