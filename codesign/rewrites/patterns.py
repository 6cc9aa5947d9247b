"""Rewrite rules in the pattern language of templates."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from codesign.base.errors import InputError, located
from codesign.base.yaml_files import parse_yaml
from codesign.ir.dtypes import Spec
from codesign.ir.kernels import KERNELS
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import Term, Variable, parts, read_term
from codesign.ir.templates.expressions import Bindings, Expression, Items, Symbol
from codesign.ir.templates.patterns import Arguments
from codesign.ir.templates.read import RuleTemplate, read_templates

MAX_CALLS = 16  # in a pattern


@dataclass(frozen=True, eq=False)
class PatternRule:
    """Where `match` is found, on inputs that fit `arguments`, it equals `result`."""

    name: str
    arguments: Arguments
    match: Term
    result: Term | Variable

    @classmethod
    def of(cls, template: RuleTemplate, kinds: Mapping[str, type[Kernel]]) -> "PatternRule":
        names = [each.name for each in template.arguments.inputs]
        with located(f"rules: {template.name}"):
            match, result = (read_term(e, names, kinds) for e in (template.match, template.result))
            if not isinstance(match, Term):
                raise InputError("match must be a call of a kernel")
            return cls(template.name, template.arguments, match, result)

    def __post_init__(self) -> None:
        variables = {part for part in parts(self.match) if isinstance(part, Variable)}
        wanted = {Variable(each.name) for each in self.arguments.inputs}
        require(variables == wanted, "the match must have each input, as a single tensor")
        require(len(self.calls) <= MAX_CALLS, f"the match is over the limit of {MAX_CALLS} calls")
        for kind in (term.kind for term in self.calls):
            if issubclass(kind, Templated) and kind.MEANING.bodies:
                raise InputError(f"{kind.NAME} is replaced by its body, so match that")

    @property
    def calls(self) -> list[Term]:
        return [part for part in parts(self.match) if isinstance(part, Term)]

    def egglog(self, relation: str, numbers: Mapping[str, int]) -> str:
        """A rule that puts each match in `relation`: the number of its root, of the kernel of each
        of `calls`, and of each input. `numbers` stand for the kernels' names."""
        inputs = [each.name for each in self.arguments.inputs]
        kernels: list[str] = []

        def spelt(term: Term | Variable) -> str:
            if isinstance(term, Variable):
                return f"in{inputs.index(term.name)}"
            kernels.append(kernel := f"kernel{len(kernels)}")
            return f"(Apply{len(term.operands)} {kernel} {' '.join(map(spelt, term.operands))})"

        query = [f"(= root {spelt(self.match)})", "(= at (number root))"]
        query += (
            f"(named {k} {numbers[t.kind.NAME]})" for k, t in zip(kernels, self.calls, strict=True)
        )
        query += (f"(= at{i} (number in{i}))" for i in range(len(inputs)))
        row = ["at", *kernels, *(f"at{i}" for i in range(len(inputs)))]
        return (
            f"(relation {relation} ({' '.join(['i64'] * len(row))}))\n"
            f"(rule ({' '.join(query)}) (({relation} {' '.join(row)})))"
        )

    def bind(self, kernels: Sequence[Kernel], inputs: Sequence[Spec]) -> Bindings | None:
        """For one row of that relation; None if its shapes, types or params do not fit.

        A param that the pattern leaves out must have its default.
        """
        given: dict[str, Any] = {}
        for term, kernel in zip(self.calls, kernels, strict=True):
            values = dict(kernel.values) if isinstance(kernel, Templated) else asdict(kernel)
            for name, expression in term.params:
                _collect(expression, values.get(name), given)
        declared = (param.name for param in self.arguments.params)
        named = {
            each.name: [spec] for each, spec in zip(self.arguments.inputs, inputs, strict=True)
        }
        try:
            params = self.arguments.settle(
                {name: given[name] for name in declared if name in given}
            )
            bound = self.arguments.bind(named, params)
            written = [term.kernel(bound).positional(len(term.operands)) for term in self.calls]
        except InputError:
            return None
        return bound if written == list(kernels) else None


def _collect(expression: Expression, value: Any, found: dict[str, Any]) -> None:
    if isinstance(expression, Symbol):
        found.setdefault(expression.name, value)
    elif isinstance(expression, Items) and isinstance(value, tuple):
        for item, part in zip(expression.items, value, strict=False):
            _collect(item, part, found)


# Those that plugins have added, by name.
ADDED: dict[str, PatternRule] = {}


@cache
def shipped_rules() -> list[PatternRule]:
    path = Path(__file__).with_name("rules.yaml")
    document = parse_yaml(path.read_text(encoding="utf-8"), path.name)
    return [PatternRule.of(each, KERNELS) for each in read_templates(document, path.name)[1]]
