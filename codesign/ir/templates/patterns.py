"""Matching tensors against shape patterns, which binds the patterns' symbols."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.table import brief
from codesign.ir.dtypes import Spec
from codesign.ir.templates.expressions import (
    Bindings,
    Expression,
    Items,
    Run,
    Symbol,
    frozen,
    thawed,
    value_of,
)

PARAM_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float),
    "text": (str,),
    "list": (tuple,),
}


@dataclass(frozen=True)
class Pattern:
    """A named input or output. `text` is its shape, as it was written."""

    name: str
    shape: Items
    text: str
    dtype: Expression
    many: bool = False
    optional: bool = False
    broadcast: bool = False


@dataclass(frozen=True)
class Param:
    name: str
    type: str
    default: Any = None  # None if it must be given


@dataclass(frozen=True, eq=False)
class Arguments:
    """What a kernel or a rule takes. `ranks` gives the lengths of runs that share a pattern, and
    `choices` the values that symbols may have."""

    inputs: tuple[Pattern, ...]
    params: tuple[Param, ...]
    ranks: Mapping[str, Expression]
    choices: Mapping[str, tuple[Any, ...]]

    def settle(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, checked."""
        declared = {param.name: param for param in self.params}
        for name in given:
            if name not in declared:
                raise InputError(unknown("param", name, declared))
        values = {name: frozen(given.get(name, p.default)) for name, p in declared.items()}
        for name, value in values.items():
            if name not in given and value is None:
                raise InputError(f"the param {name!r} is missing")
            if type(value) not in PARAM_TYPES[kind := declared[name].type] or not _plain(value):
                raise InputError(f"the param {name} must be of type {kind}, not {brief(value)}")
        return values

    def bind(self, inputs: Mapping[str, Sequence[Spec]], params: Bindings) -> Bindings:
        """An input's name stands for its shape, unless a size has that name too."""
        own = dict(params)
        bound = ChainMap(own, {name: specs[0].shape for name, specs in inputs.items() if specs})
        given = [(p, spec) for p in self.inputs for spec in inputs.get(p.name, ())]
        computed = []
        for pattern, spec in given:
            if pattern.broadcast:
                _broadcast(pattern, spec, own)
        for pattern, spec in given:
            pairs: list[tuple[Expression, Any]] = [(pattern.dtype, spec.dtype)]
            if not pattern.broadcast:
                pairs += self._paired(pattern, spec, own, bound)
            for part, value in pairs:
                if not isinstance(part, Symbol):
                    computed.append((pattern, spec, part, value))
                elif own.setdefault(part.name, value) != value:
                    known = thawed(own[part.name])
                    raise _mismatch(pattern, spec, f"${part.name} is {known} elsewhere")
        for pattern, spec, part, value in computed:
            if (wanted := value_of(part, bound)) != value:
                raise _mismatch(pattern, spec, f"{thawed(value)} should be {thawed(wanted)}")
        for name, allowed in self.choices.items():
            if name in own and own[name] not in allowed:
                listed = " or ".join(map(str, allowed))
                raise InputError(f"${name} must be {listed}, not {own[name]}")
        return bound

    def _paired(
        self, pattern: Pattern, spec: Spec, own: Bindings, bound: Bindings
    ) -> Iterator[tuple[Expression, Any]]:
        """Each item of the pattern, with its size or its run of sizes."""
        lengths = [self._length(item, own, bound) for item in pattern.shape.items]
        if lengths.count(None) > 1:
            raise InputError(f"{pattern.text} has two runs of unknown length; give `ranks`")
        spare = len(spec.shape) - sum(filter(None, lengths))
        if spare < 0 or (spare and None not in lengths):
            raise _mismatch(pattern, spec, f"it has too {'few' if spare < 0 else 'many'} axes")
        sizes = spec.shape
        for item, length in zip(pattern.shape.items, lengths, strict=True):
            length = spare if length is None else length
            if not isinstance(item, Run):
                yield item, sizes[0]
            elif item.of:
                yield item.of, sizes[:length]
            sizes = sizes[length:]

    def _length(self, item: Expression, own: Bindings, bound: Bindings) -> int | None:
        if not isinstance(item, Run):
            return 1
        if isinstance(item.of, Symbol) and item.of.name in self.ranks:
            rank = value_of(self.ranks[item.of.name], bound)
            if type(rank) is not int or rank < 0:
                raise InputError(f"${item.of.name} cannot have {brief(rank)} axes")
            return rank
        if item.of is None or (isinstance(item.of, Symbol) and item.of.name not in own):
            return None
        return len(value_of(Items((item,)), bound))


def run_name(item: Expression) -> str | None:
    return item.of.name if isinstance(item, Run) and isinstance(item.of, Symbol) else None


def _plain(value: Any) -> bool:
    return all(map(_plain, value)) if isinstance(value, tuple) else not isinstance(value, dict)


def _mismatch(pattern: Pattern, spec: Spec, why: str) -> InputError:
    return InputError(f"{pattern.name} is {spec}, which does not match {pattern.text}: {why}")


def _broadcast(pattern: Pattern, spec: Spec, own: dict[str, Any]) -> None:
    """Its one run is the shape that all such inputs broadcast to."""
    name = str(run_name(pattern.shape.items[0]))
    pairs = list(zip_longest(own.get(name, ())[::-1], spec.shape[::-1], fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise _mismatch(pattern, spec, f"it does not broadcast with {list(own[name])}")
    own[name] = tuple(b if a == 1 else a for a, b in pairs)
