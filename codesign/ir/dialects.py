"""The four dialects, from the highest to the lowest, and those that plugins add."""

from collections.abc import Collection
from typing import Any

from codesign.base.errors import check_choice
from codesign.ir import abstract, loom
from codesign.ir.checks import accelerator, operations, shards
from codesign.ir.dialect import Dialect
from codesign.ir.loom import Application, Note, Operation, Tensor
from codesign.ir.schemas import BODIES, TAGS


def _types(*uris: str) -> dict[str, Any]:
    return {uri: (BODIES | TAGS)[uri] for uri in uris}


_SYMBOLIC = Dialect(
    "abstract",
    _types(loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION, Tensor.TYPE, Note.TYPE),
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
    nodes=_types(Application.TYPE, Note.TYPE),
    constraints=(shards.shards_agree, shards.shard_signatures, shards.coverage),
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
    """For a graph with these node types, when nobody names a dialect. It allows any known tag."""
    if any(uri in types for uri in (loom.ABSTRACT_TENSOR, loom.ABSTRACT_OPERATION)):
        base = _SYMBOLIC  # the sizes that it is given are checked, and no others
    elif any(uri in types for uri in ACCELERATOR.nodes.keys() - APPLICATION.nodes.keys()):
        base = ACCELERATOR
    else:
        base = APPLICATION if Application.TYPE in types else OPERATION
    added = ADDED.values()
    nodes = {uri: s for each in added for uri, s in each.nodes.items() if uri not in BODIES}
    tags = {uri: schema for each in added for uri, schema in each.tags.items()}
    return base.extended(base.name, nodes=nodes | _types(Note.TYPE), tags=tags | TAGS)
