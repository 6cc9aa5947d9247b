"""From a JSON document to a valid graph, in shorthand or in full, and of any dialect."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from codesign.base.progress import notice
from codesign.ir import loom
from codesign.ir.abstract import Lowered, MissingSize
from codesign.ir.checks.document import check_envelope
from codesign.ir.dialects import (
    ADDED,
    OPERATION,
    Dialect,
    checked,
    fitting_dialect,
    has_structure,
    parsed,
)
from codesign.ir.dims import Dims
from codesign.ir.issues import InvalidGraph
from codesign.ir.loom import LoomGraph, Operation
from codesign.ir.schemas import BODIES, TAGS
from codesign.ir.shorthand import Longhand, has_uuids

_BATCH = "batch"


@contextmanager
def valid_graph(document: Any, where: str, dialect: Dialect | None = None) -> Iterator[LoomGraph]:
    """Issues, those raised within the block too, name nodes by the ids that were typed."""
    check_envelope(document, where)
    plain = dialect or fitting_dialect({node["type"] for node in document["nodes"]})
    if has_uuids(document) and has_structure(document, plain):
        yield checked(LoomGraph.from_json(document), plain, where)
        return
    dialects = (*ADDED.values(), *filter(None, [dialect]))
    types = {*BODIES, *TAGS, *(uri for each in dialects for uri in (*each.nodes, *each.tags))}
    symbolic = dialect is not None and Operation.TYPE not in dialect.nodes
    longhand = Longhand(document, types, abstract=symbolic and _is_shorthand(document))
    dialect = dialect or fitting_dialect({node["type"] for node in longhand.document["nodes"]})
    try:
        yield parsed(longhand.document, dialect, where)
    except InvalidGraph as error:
        as_typed = longhand.as_typed
        raise InvalidGraph(
            error.where, [each.reworded(as_typed) for each in error.issues]
        ) from None


def _is_shorthand(document: Any) -> bool:
    return any(isinstance(n["body"], dict) and "shape" in n["body"] for n in document["nodes"])


def parse_graph(document: Any, where: str) -> LoomGraph:
    with valid_graph(document, where) as graph:
        return graph


def is_abstract(graph: LoomGraph) -> bool:
    return any(graph.of_type(uri) for uri in (loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION))


def concrete(graph: LoomGraph, dims: Dims, where: str) -> LoomGraph:
    """An abstract graph lowered to operations, and checked; any other as it is."""

    def size_of(symbol: str) -> int:
        if (size := dims.get(symbol)) is not None:
            return size
        if _BATCH not in symbol.lower():
            raise MissingSize(f"{where}: the size {symbol!r} is symbolic; give --dim {symbol}=N")
        notice(f"{where}: the batch {symbol!r} is taken as 1; --dim {symbol}=N sets it")
        return 1

    if is_abstract(graph):
        lowered = Lowered(graph, size_of, dims.get)
        if lowered.issues:
            raise InvalidGraph(where, lowered.issues)
        graph = checked(lowered.graph, OPERATION, where)
    dims.check_used(where)
    return graph
