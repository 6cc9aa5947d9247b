"""From a workload to its front."""

from collections.abc import Mapping
from pathlib import Path

from codesign.api.design import Design
from codesign.api.front import Front
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.library import default_library, read_library
from codesign.base.files import PathLike
from codesign.base.progress import notice, progress
from codesign.extract.budget import Budget
from codesign.extract.pareto import Extractor
from codesign.extract.space import Space
from codesign.extract.library_facts import library_facts, library_rules
from codesign.extract.values import ValueGraph
from codesign.fpga.target import DEFAULT, load_target
from codesign.frontends.load import load
from codesign.ir.builder import Graph
from codesign.ir.workload import Workload
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source


def explore(
    workload: Workload | Graph | PathLike,
    *,
    target: PathLike = DEFAULT,
    atoms: PathLike | None = None,
    max: Mapping[str, float] | None = None,
    all: bool = False,
) -> Front:
    """The Pareto front of area against latency.

    `target` is a built-in name or a TOML file, and `atoms` a library file. `max` limits columns
    of the table. `all` also lists each atom alone, dominated or not.
    """
    machine = load_target(target)
    budget = Budget({} if max is None else max, machine)
    library = default_library() if atoms is None else read_library(Path(atoms))
    space = Space(library, machine)
    if isinstance(workload, Graph):
        workload = workload.workload()
    elif not isinstance(workload, Workload):
        workload = load(workload)

    with progress("rewriting"):
        egraph = saturate(Source(workload), library_rules(library), library_facts(library))
    with progress(f"costing {space.size:,} hardware sets"):
        found = Extractor(ValueGraph(egraph), space, budget).extract(every_atom=all)
    saturated = egraph.stop_reason == "saturated"
    if not saturated:
        limit = egraph.stop_reason.replace("_", " ")
        notice(f"rewriting stopped at its {limit}; better designs may exist")
    if not found.offloadable:
        notice(
            f"no atom of the library can take any operation of {workload.name}; "
            "hardware multiplies 8-bit integers, in blocks that fit its scratchpads"
        )

    source = StoredWorkload(workload)
    designs = [Design(source, point.plan, machine, point.figures) for point in found.points]
    summary = {
        "hardware_sets": space.size + 1,
        "enodes": egraph.enodes,
        "stop_reason": egraph.stop_reason,
        "front_proved": found.proved and saturated,
    }
    return Front(f"{Path(workload.name).name} on {machine.name}", designs, summary)
