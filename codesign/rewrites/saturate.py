"""Running the rules in egglog, and reading the e-graph back as plain data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from codesign.rewrites.engine import Engine
from codesign.rewrites.rule import Facts, Rule
from codesign.rewrites.source import Source

NODE_LIMIT = 500_000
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
    stop_reason: str  # "saturated", "node_limit" or "iteration_limit"
    matches: dict[str, int]  # by rule name

    @property
    def enodes(self) -> int:
        return sum(map(len, self.classes.values()))

    def nodes(self, eclass: ClassId, op: str) -> list[tuple[Any, ...]]:
        """The arguments of each of the class's nodes with that constructor."""
        return [node.args for node in self.classes[eclass] if node.op == op]


def saturate(
    source: Source,
    rules: Sequence[Rule],
    hardware_facts: Facts | None = None,
    node_limit: int = NODE_LIMIT,
) -> EGraph:
    engine = Engine(Path(__file__).with_name("language.egg").read_text())
    engine.insert({**source.statements.facts, **(hardware_facts or {})})
    engine.run("\n".join(rule.egglog() for rule in rules))

    matches: Counter[str] = Counter()
    stop_reason = "iteration_limit"
    for _ in range(ITERATION_LIMIT):
        [outcome] = engine.run("(run 1)")
        matches.update(outcome.report.num_matches_per_rule)
        if not outcome.report.updated:
            stop_reason = source.stop_reason
            break
        if engine.rows > node_limit:
            stop_reason = "node_limit"
            break
    return EGraph(source, *_read(engine), stop_reason, {r.name: matches[r.name] for r in rules})


def _read(engine: Engine) -> tuple[_Classes, _Derivations]:
    ids: dict[tuple[str, Any], ClassId] = {}

    def convert(sort: str, value: Any) -> Any:
        if sort == "i64":
            return engine.number(value)
        if sort == "String":
            return engine.word(value)
        # Values of different sorts can compare equal.
        return ids.setdefault((sort, value), ClassId(sort, len(ids)))

    classes, derived = defaultdict(list), defaultdict(set)
    for name, function in sorted(engine.tables().items()):
        if name == "derived":
            for row in function.rows:
                core, operands, rule = map(convert, function.input_sorts, row.inputs)
                derived[core, operands].add(rule)
        elif (sort := function.output_sort) in _TERM_SORTS:
            sorts = function.input_sorts
            for row in function.rows:
                arguments = tuple(map(convert, sorts, row.inputs))
                classes[convert(sort, row.output)].append(ENode(name, arguments))
    return dict(classes), dict(derived)
