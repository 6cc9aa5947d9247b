"""What a user may name to be run: a workload, a graph, a design, or a file of any of them."""

from collections.abc import Mapping
from typing import TypeAlias

from codesign.api.design import Design, load_design
from codesign.api.design_file import is_design_file
from codesign.api.loops import Schedule
from codesign.api.run import compiled
from codesign.base.files import PathLike
from codesign.frontends.load import check_rounding, load
from codesign.ir.builder import Graph
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.search.on_cpu import software_plan

Source: TypeAlias = Workload | Graph | Design | PathLike


def opened(
    source: Source, dims: Mapping[str, int] | None, rounding: str = "litert"
) -> Workload | Design:
    check_rounding(rounding, [source])
    if isinstance(source, Workload | Graph | Design):
        source = source.workload() if isinstance(source, Graph) else source
        Dims(dims).check_used(source.id if isinstance(source, Design) else source.name)
        return source
    if is_design_file(source):
        Dims(dims).check_used(str(source))
        return load_design(source)
    return load(source, dims=dims, rounding=rounding)


def plan_of(source: Workload | Design) -> Plan:
    return source._in_software if isinstance(source, Design) else software_plan(source)


def loops(
    source: Source,
    backend: str = "auto",
    *,
    plain: bool = False,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
) -> Schedule:
    """The schedule that `run` uses on "cpu", "cuda" or "cuda-emulated", with what `tune` found.

    A `plain` one has a nest for each operation, with no marks. `threads` are the CPU's.
    """
    return compiled(plan_of(opened(source, dims)), backend, threads, plain=plain)
