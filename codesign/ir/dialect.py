"""A dialect: the node types, tag types, dtypes and constraints that a graph is held to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from codesign.base.errors import InputError
from codesign.ir.checks import operations
from codesign.ir.checks.document import compiled, schema_issues, type_issues
from codesign.ir.dtypes import DTYPES, PORT_DTYPES
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.loom import LoomGraph
from codesign.ir.schemas import BODIES, TAGS

Constraint: TypeAlias = Callable[[LoomGraph], Iterable[Issue]]


@dataclass(frozen=True, eq=False, repr=False)
class Dialect:
    """`nodes` and `tags` give a JSON schema for each type's URI. Each constraint is a stage."""

    name: str
    nodes: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, Any] = field(default_factory=dict)
    constraints: Sequence[Constraint] = ()
    dtypes: Sequence[str] = (*DTYPES, *PORT_DTYPES)

    def __post_init__(self) -> None:
        for given, stock in ((self.nodes, BODIES), (self.tags, TAGS)):
            for uri, schema in given.items():
                if uri not in stock:
                    compiled(schema)
                elif schema != stock[uri]:
                    raise InputError(f"{uri} has its schema; a constraint can ask for more")

    def extended(
        self,
        name: str,
        *,
        nodes: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        constraints: Sequence[Constraint] = (),
        dtypes: Sequence[str] | None = None,
    ) -> "Dialect":
        """With more types and later stages. `dtypes` takes the place of its own."""
        return Dialect(
            name,
            {**self.nodes, **(nodes or {})},
            {**self.tags, **(tags or {})},
            tuple(dict.fromkeys([*self.constraints, *constraints])),
            tuple(self.dtypes if dtypes is None else dtypes),
        )

    def __or__(self, other: "Dialect") -> "Dialect":
        """The types of either, and the constraints of both."""
        return self.extended(
            f"{self.name}+{other.name}",
            nodes=other.nodes,
            tags=other.tags,
            constraints=other.constraints,
            dtypes=[*dict.fromkeys([*self.dtypes, *other.dtypes])],
        )

    def __repr__(self) -> str:
        return f"<Dialect {self.name}>"


def parsed(document: Any, dialect: Dialect, where: str) -> LoomGraph:
    """A stage reports all its issues, and none runs after one that failed."""
    _pass(where, type_issues(document, dialect.name, dialect.nodes, dialect.tags))
    _pass(where, schema_issues(document, dialect.nodes, dialect.tags))
    return checked(LoomGraph.from_json(document), dialect, where)


def has_structure(document: Any, dialect: Dialect) -> bool:
    """Whether it passes the stages that `checked` leaves out."""
    types = type_issues(document, dialect.name, dialect.nodes, dialect.tags)
    return not any(types) and not any(schema_issues(document, dialect.nodes, dialect.tags))


def checked(graph: LoomGraph, dialect: Dialect, where: str) -> LoomGraph:
    """For a graph whose types and structure are known to be right."""
    _pass(where, operations.ranges(graph))
    _pass(where, operations.dtypes(graph, dialect.dtypes))
    for constraint in dialect.constraints:
        _pass(where, _issues_of(constraint, graph, dialect.name))
    return graph


def _issues_of(constraint: Constraint, graph: LoomGraph, dialect: str) -> list[Issue]:
    if str(getattr(constraint, "__module__", "")).startswith("codesign."):
        return list(constraint(graph))
    name = f"the dialect {dialect}: {getattr(constraint, '__name__', 'a constraint')}"
    try:
        found = list(constraint(graph) or ())
    except Exception as error:
        raise InputError(f"{name} raised {error!r}") from error
    for each in found:
        listed = isinstance(each, Issue) and isinstance(each.contexts, list | tuple)
        if not (listed and all(isinstance(place, Context) for place in each.contexts)):
            raise InputError(f"{name} must give Issues, each with a list of Contexts, not {each!r}")
    return found


def _pass(where: str, found: Iterable[Issue]) -> None:
    if issues := list(found):
        raise InvalidGraph(where, issues)
