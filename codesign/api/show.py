"""Pictures of workloads and designs."""

from collections.abc import Mapping

from codesign.api.datasets import Dataset
from codesign.api.design import Design
from codesign.api.quantization import Variants
from codesign.api.report.block_diagram import block_diagram
from codesign.api.report.egraph_picture import egraph_picture
from codesign.api.sources import Source, opened
from codesign.atoms.library import default_library
from codesign.base.errors import InputError, check_choice
from codesign.base.picture import Picture
from codesign.hardware.fpga.target import DEFAULT, load_target
from codesign.ir.drawing import graph_picture, shards_picture
from codesign.ir.expand import expanded
from codesign.search.library_facts import saturated
from codesign.search.values import ValueGraph

VIEWS = ("graph", "shards", "egraph", "blocks")


def show(
    subject: Source,
    view: str | None = None,
    *,
    only: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Picture:
    """`view` is "graph", "shards", "egraph" or "blocks": the last for a design, else the first.

    `only` picks operations by their numbers, as "10:20", or by a pattern of names, as "conv*".
    """
    if not isinstance(only, str | None):
        raise InputError(f"only must be text, such as '10:20' or 'conv*', not {only!r}")
    subject = opened(subject, dims)
    view = view or ("blocks" if isinstance(subject, Design) else "graph")
    check_choice("view", view, VIEWS)
    if view == "blocks":
        if not isinstance(subject, Design) or only is not None:
            raise InputError("the view `blocks` is of a design, and of the whole of it")
        return block_diagram([each.plan for each in subject._mappings], subject._target, subject.id)
    if isinstance(subject, Design):
        workload = subject._source.workload if view == "egraph" else subject._placed.mapping
    else:
        workload = subject
    if view != "egraph":
        draw = graph_picture if view == "graph" else shards_picture
        return draw(workload.name, workload.graph, workload.fixed, only)
    workload = Variants(expanded(workload), "int8", Dataset()).found[0].workload
    library = default_library(load_target(DEFAULT))
    return egraph_picture(ValueGraph(saturated(workload, library)), only)
