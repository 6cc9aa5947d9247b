"""Holding a workload, a graph or a design to a dialect, and lowering one to another."""

from dataclasses import replace
from pathlib import Path

from codesign.api.accelerator_graph import is_placed, read_placed
from codesign.api.design import Design, load_design
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path, read_json
from codesign.base.memory import uncollected
from codesign.base.plugins import load_installed
from codesign.frontends.load import load
from codesign.ir import loom
from codesign.ir.abstract import MissingSize, shapes_agree
from codesign.ir.dialects import (
    ACCELERATOR,
    APPLICATION,
    OPERATION,
    Dialect,
    checked,
    find_dialect,
    parsed,
)
from codesign.ir.dims import Dims
from codesign.ir.sharding import sharded
from codesign.ir.storage import with_data
from codesign.ir.validate import concrete, valid_graph
from codesign.ir.workload import Workload

LOWERED = (OPERATION.name, APPLICATION.name, ACCELERATOR.name)


@uncollected()
def check(
    source: Workload | Design | PathLike,
    dialect: Dialect | str | None = None,
    dims: dict[str, int] | None = None,
) -> Workload | None:
    """Raises `InvalidGraph`. None for a valid abstract graph whose sizes are not all given, and for
    a design of several workloads."""
    load_installed()
    chosen = None if dialect is None else find_dialect(dialect)
    if (
        not isinstance(source, Workload | Design)
        and (path := as_path(source)).suffix.lower() == ".json"
    ):
        document = read_json(path)
        if not (isinstance(document, dict) and "mappings" in document):
            return _check_document(document, path, chosen, Dims(dims))
        source = load_design(path)
    if isinstance(source, Design):
        Dims(dims).check_used(source.id)
        for design in source.workloads.values():
            check(design, dialect)
        if source.workloads:
            return None
        workload = source._placed.mapping
    else:
        workload = source if isinstance(source, Workload) else load(source, dims=dims)
    if chosen:
        parsed(workload.graph.to_json(), chosen, workload.name)
    if is_placed(workload):
        read_placed(workload)
    return workload


def _check_document(
    document: object, path: Path, dialect: Dialect | None, dims: Dims
) -> Workload | None:
    with valid_graph(document, str(path), dialect) as graph:
        try:
            workload = with_data(concrete(graph, dims, str(path)), path)
        except MissingSize:
            if dims.given:
                raise
            checked(graph, Dialect("abstract", constraints=[shapes_agree]), str(path))
            return None
        if is_placed(workload):
            read_placed(workload)
        return workload


def in_dialect(workload: Workload, dialect: str) -> Workload:
    """Down by giving each operation a shard, or up by leaving out what the dialect lacks."""
    check_choice("dialect to convert to", dialect, LOWERED)
    if dialect == ACCELERATOR.name:
        if not is_placed(workload):
            raise InputError(f"{workload.name}: only a design has a machine; `explore` makes those")
        return workload
    kept, graph = find_dialect(dialect), workload.signed()
    nodes = (
        replace(node, tags={uri: tag for uri, tag in node.tags.items() if uri in kept.tags})
        for node in graph.nodes.values()
        if node.type in kept.nodes
    )
    graph = loom.LoomGraph(graph.id, {node.id: node for node in nodes})
    if kept is APPLICATION and not graph.applications:
        graph = sharded(graph, 1, None, workload.name)
    return workload.with_graph(checked(graph, kept, workload.name))
