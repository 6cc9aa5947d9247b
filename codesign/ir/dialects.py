"""Dialects: the node types, tag types, dtypes and constraints that a graph is held to.

Four are built in, here from the highest to the lowest. Plugins may add others.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from codesign.base.errors import InputError, check_choice
from codesign.ir import abstract, loom
from codesign.ir.checks import accelerator, operations
from codesign.ir.checks.document import compiled, schema_issues, type_issues
from codesign.ir.dtypes import DTYPES, PORT_DTYPES
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.loom import Application, LoomGraph, Operation, Tensor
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
        """Return a dialect with more types and later stages. `dtypes` replaces its own."""
        return Dialect(
            name,
            {**self.nodes, **(nodes or {})},
            {**self.tags, **(tags or {})},
            tuple(dict.fromkeys([*self.constraints, *constraints])),
            tuple(self.dtypes if dtypes is None else dtypes),
        )

    def __or__(self, other: "Dialect") -> "Dialect":
        """Return a dialect that has the types of either, and the constraints of both."""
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
    """Validate a JSON document, and return its graph. It stops after the first stage that fails."""
    _pass(where, type_issues(document, dialect.name, dialect.nodes, dialect.tags))
    _pass(where, schema_issues(document, dialect.nodes, dialect.tags))
    return checked(LoomGraph.from_json(document), dialect, where)


def has_structure(document: Any, dialect: Dialect) -> bool:
    """Return whether a document passes the stages that `checked` leaves out."""
    types = type_issues(document, dialect.name, dialect.nodes, dialect.tags)
    return not any(types) and not any(schema_issues(document, dialect.nodes, dialect.tags))


def checked(graph: LoomGraph, dialect: Dialect, where: str) -> LoomGraph:
    """Validate and return a graph whose types and structure are known to be right."""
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


def _types(*uris: str) -> dict[str, Any]:
    return {uri: (BODIES | TAGS)[uri] for uri in uris}


_SYMBOLIC = Dialect(
    "abstract",
    _types(loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION, Tensor.TYPE, loom.NOTE),
    _types(loom.CONSTANT, loom.PORT, loom.SEQUENCE_POINT),
    (abstract.references, operations.no_cycles),
)
ABSTRACT = _SYMBOLIC.extended("abstract", constraints=[abstract.shapes_agree])
OPERATION = Dialect(
    "operation",
    _types(Tensor.TYPE, Operation.TYPE),
    {
        **ABSTRACT.tags,
        **_types(loom.SIGNATURE, loom.INDEX, loom.REDUCTION, loom.FORMAT, loom.DEFAULT),
    },
    (operations.selections, operations.no_cycles, operations.signatures, operations.single_writers),
)
APPLICATION = OPERATION.extended(
    "application",
    nodes=_types(Application.TYPE, loom.NOTE),
    constraints=(operations.shards_agree, operations.shard_signatures, operations.coverage),
)
ACCELERATOR = APPLICATION.extended(
    "accelerator",
    nodes=_types(loom.MACHINE, loom.UNIT, loom.MEMORY, loom.BUFFER),
    tags=_types(loom.PLACEMENT, loom.TILING, loom.ORDER),
    constraints=(
        accelerator.machine,
        accelerator.order,
        accelerator.buffers_fit,
        accelerator.buffers_apart,
    ),
)

STOCK = {each.name: each for each in (ABSTRACT, OPERATION, APPLICATION, ACCELERATOR)}
ADDED: dict[str, Dialect] = {}


def find_dialect(dialect: Dialect | str) -> Dialect:
    if isinstance(dialect, Dialect):
        return dialect
    check_choice("dialect", dialect, known := STOCK | ADDED)
    return known[dialect]


def fitting_dialect(types: Collection[str]) -> Dialect:
    """Return the dialect for these node types when nobody names one. It allows any known tag."""
    if any(uri in types for uri in (loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION)):
        base = _SYMBOLIC  # the sizes that it is given are checked, and no others
    elif any(uri in types for uri in ACCELERATOR.nodes.keys() - APPLICATION.nodes.keys()):
        base = ACCELERATOR
    else:
        base = APPLICATION if Application.TYPE in types else OPERATION
    added = ADDED.values()
    nodes = {uri: s for each in added for uri, s in each.nodes.items() if uri not in BODIES}
    tags = {uri: schema for each in added for uri, schema in each.tags.items()}
    return base.extended(base.name, nodes=nodes | _types(loom.NOTE), tags=tags | TAGS)
