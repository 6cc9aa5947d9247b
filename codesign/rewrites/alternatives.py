"""Applying pattern rules to a workload's own operations, before it is cut up for hardware.

egglog finds the matches, up to the equalities found so far. Shapes are checked, and results built,
by the kernels themselves.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from codesign.base.errors import InputError
from codesign.ir.dtypes import DTYPES, Spec
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.templated import inlined
from codesign.ir.kernels.terms import build, inferred
from codesign.ir.workload import Workload
from codesign.rewrites.engine import Engine
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.soundness import check_match

MAX_ROUNDS = 8
_SPARE_NODES = 200  # rules may add this many, and as many again as there were

_LANGUAGE = """
(sort Term)
(constructor Node (i64) Term)
(function number (Term) i64 :merge (min old new))
(relation named (i64 i64))
(relation same (i64 i64))
(rule ((= term (Node n))) ((set (number term) n)))
(rule ((same a b)) ((union (Node a) (Node b))))
"""


class Node(NamedTuple):
    """A tensor of the workload, or one that `rule` made from earlier nodes."""

    spec: Spec
    fixed: bool
    tensor: str = ""
    kernel: Kernel | None = None
    operands: tuple[int, ...] = ()
    rule: str = ""
    root: int = 0  # the node that the rule rewrote


class Alternatives:
    """`equal` pairs up nodes that have the same value."""

    def __init__(self, workload: Workload, rules: Sequence[PatternRule]) -> None:
        self.nodes: list[Node] = []
        self.equal: list[tuple[int, int]] = []
        self.stop_reason = "saturated"
        present = {Literal.NAME, *(call.kernel.NAME for call in workload.calls)}
        # Once one rule has all its kernels, its result may bring those of any other.
        if not any(all(term.kind.NAME in present for term in rule.calls) for rule in rules):
            return
        self._rules = rules
        calls = [term for rule in self._rules for term in rule.calls]
        self._names = {name: i for i, name in enumerate(sorted({t.kind.NAME for t in calls}))}
        self._arities = sorted({len(term.operands) for term in calls})
        self._kernels: dict[Kernel, int] = {}
        self._made: dict[tuple[Kernel, tuple[int, ...]], int] = {}
        self._checked: set[tuple[object, ...]] = set()
        self._facts = defaultdict[str, list[tuple[int | str, ...]]](list)
        self._read(workload)
        self._saturate()

    def _read(self, workload: Workload) -> None:
        numbers = {key: number for number, key in enumerate(workload.graph.tensors)}
        self.nodes += (Node(workload.spec(key), key in workload.fixed, key) for key in numbers)
        for key, array in workload.constants.items():
            if not array.ndim and array.dtype.name in DTYPES:
                self._state(numbers[key], Literal(array.item(), array.dtype.name), ())
        for call in workload.calls:
            whole = len(call.results) == 1 and all(map(workload.is_whole, call.operands))
            if whole and (not workload.is_fixed(call) or isinstance(call.kernel, Literal)):
                operands = tuple(numbers[read.tensor] for read in call.operands)
                self._state(numbers[call.results[0].tensor], call.kernel, operands)

    def _state(self, node: int, kernel: Kernel, operands: tuple[int, ...]) -> None:
        self._made.setdefault((kernel, operands), node)
        if kernel.NAME in self._names and len(operands) in self._arities:
            number = self._kernels.setdefault(kernel, len(self._kernels))
            self._facts["named"].append((number, self._names[kernel.NAME]))
            self._facts[f"call{len(operands)}"].append((node, number, *operands))

    def _program(self) -> str:
        lines = [_LANGUAGE]
        for arity in self._arities:
            operands = [f"x{position}" for position in range(arity)]
            applied = f"(Apply{arity} k {' '.join(f'(Node {x})' for x in operands)})"
            lines += [
                f"(constructor Apply{arity} (i64{' Term' * arity}) Term)",
                f"(relation call{arity} (i64 i64{' i64' * arity}))",
                f"(rule ((call{arity} n k {' '.join(operands)})) ((union (Node n) {applied})))",
            ]
        lines += (rule.egglog(f"match{i}", self._names) for i, rule in enumerate(self._rules))
        return "\n".join(lines)

    def _saturate(self) -> None:
        engine, seen = Engine(self._program()), set[tuple[int, ...]]()
        most = 2 * len(self.nodes) + _SPARE_NODES
        for _ in range(MAX_ROUNDS):
            engine.insert(self._facts)
            self._facts.clear()
            engine.run("(run-schedule (saturate (run)))")
            tables = engine.tables()
            rows = {
                (i, *map(engine.number, row.inputs))
                for i in range(len(self._rules))
                for row in tables[f"match{i}"].rows
            }
            for rule, root, *rest in sorted(rows - seen):
                if len(self.nodes) > most:
                    self.stop_reason = "node_limit"
                    return
                self._rewrite(self._rules[rule], root, rest)
            seen |= rows
            if not self._facts:
                return
        self.stop_reason = "iteration_limit"

    def _rewrite(self, rule: PatternRule, root: int, row: Sequence[int]) -> None:
        kernels, inputs = list(self._kernels), row[len(rule.calls) :]
        matched = [kernels[number] for number in row[: len(rule.calls)]]
        bound = rule.bind(matched, specs := [self.nodes[each].spec for each in inputs])
        if bound is None or self.nodes[root].fixed:
            return

        def add(kernel: Kernel, operands: Sequence[int]) -> list[int]:
            if (key := (kernel, tuple(operands))) not in self._made:
                given = [self.nodes[each] for each in operands]
                require(all(given[i].fixed for i in kernel.CONSTANTS), "not constant")
                spec, fixed = inferred(kernel, [n.spec for n in given]), all(n.fixed for n in given)
                self.nodes.append(Node(spec, fixed, "", *key, rule.name, root))
                self._state(len(self.nodes) - 1, *key)
            return [self._made[key]]

        def apply(kernel: Kernel, operands: Sequence[int]) -> int:
            return inlined(kernel, operands, lambda each: self.nodes[each].spec, add)[0]

        named = {each.name: [n] for each, n in zip(rule.arguments.inputs, inputs, strict=True)}
        try:
            result = build(rule.result, named, bound, apply)
        except InputError:  # these sizes pass a limit of some kernel's
            return
        if result != root and self.nodes[result].spec == self.nodes[root].spec:
            if (form := (rule, *matched, *specs)) not in self._checked:
                check_match(rule, specs, bound)
                self._checked.add(form)
            self.equal.append((root, result))
            self._facts["same"].append((root, result))
