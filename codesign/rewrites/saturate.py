"""Running the rules in egglog, and reading the e-graph back as plain data."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from codesign.rewrites.engine import Engine
from codesign.rewrites.rule import Facts, Rule
from codesign.rewrites.source import Source

NODE_LIMIT = 500_000
_MANY_TENSORS = 50_000  # a workload with more has a node limit that is larger in proportion
ITERATION_LIMIT = 100

_TERM_SORTS = {"Value", "Operands", "Kernel", "Chain", "Core", "Tile"}


class ClassId(NamedTuple):
    sort: str
    number: int


class ENode(NamedTuple):
    """A constructor with its arguments: numbers, words and `ClassId`s."""

    op: str
    args: tuple[Any, ...]


_Classes: TypeAlias = dict[ClassId, list[ENode]]
_Derivations: TypeAlias = dict[tuple[ClassId, ClassId], set[str]]


@dataclass(frozen=True)
class EGraph:
    """Class numbers are arbitrary: nothing that is chosen or written may depend on them."""

    source: Source
    classes: _Classes
    derived: _Derivations  # the rules that made a call, by its core and its first operands
    run_taps: dict[ClassId, int]  # by window: how many of its taps can be read as one run
    stop_reason: str  # "saturated", "node_limit" or "iteration_limit"
    matches: dict[str, int]  # by rule name
    cut_short: bool  # these rules, and not just the pattern rules before them, met a limit

    @property
    def enodes(self) -> int:
        return sum(map(len, self.classes.values()))

    def nodes(self, eclass: ClassId, op: str) -> list[tuple[Any, ...]]:
        """The arguments of each of the class's nodes with that constructor."""
        return [node.args for node in self.classes[eclass] if node.op == op]


def saturate(source: Source, rules: Sequence[Rule], hardware_facts: Facts | None = None) -> EGraph:
    engine = Engine(Path(__file__).with_name("language.egg").read_text())
    engine.insert({**source.statements.facts, **(hardware_facts or {})})
    engine.run("\n".join(rule.egglog() for rule in rules))

    matches: Counter[str] = Counter()
    stop_reason, cut_short = "iteration_limit", True
    for _ in range(ITERATION_LIMIT):
        [outcome] = engine.run("(run 1)")
        matches.update(outcome.report.num_matches_per_rule)
        if not outcome.report.updated:
            stop_reason, cut_short = source.stop_reason, False
            break
        if engine.rows > NODE_LIMIT * max(len(source.origins) / _MANY_TENSORS, 1):
            stop_reason = "node_limit"
            break
    by_rule = {rule.name: matches[rule.name] for rule in rules}
    return EGraph(source, *_read(engine), stop_reason, by_rule, cut_short)


def _read(engine: Engine) -> tuple[_Classes, _Derivations, dict[ClassId, int]]:
    # Values of different sorts can compare equal, so each sort has a table of its own.
    converters: dict[str, Callable[[Any], Any]] = {"i64": engine.number, "String": engine.word}
    numbers = count()

    def column(sort: str, values: Iterable[Any]) -> Iterable[Any]:
        if sort not in converters:
            converters[sort] = defaultdict(lambda: ClassId(sort, next(numbers))).__getitem__
        return map(converters[sort], values)

    def arguments(function: Any, rows: list[Any]) -> Iterable[tuple[Any, ...]]:
        columns = zip(*(row.inputs for row in rows), strict=True)
        sorts = function.input_sorts
        return zip(*map(column, sorts, columns), strict=True) if sorts else [()] * len(rows)

    classes, derived, run_taps = defaultdict(list), defaultdict(set), {}
    for name, function in sorted(engine.tables().items()):
        if name == "derived":
            for core, operands, rule in arguments(function, function.rows):
                derived[core, operands].add(rule)
        elif name == "run-taps":
            run_taps = dict(arguments(function, function.rows))
        elif (sort := function.output_sort) in _TERM_SORTS:
            rows = function.rows
            outputs = column(sort, (row.output for row in rows))
            for eclass, own in zip(outputs, arguments(function, rows), strict=True):
                classes[eclass].append(ENode(name, own))
    return dict(classes), dict(derived), run_taps
