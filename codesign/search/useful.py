"""The part of the default library that some workloads and a budget can gain from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from codesign.base.numbers import next_power_of_two
from codesign.hardware.area import least_own_resources
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.fpga.resources import RESOURCES
from codesign.hardware.fpga.target import Target
from codesign.hardware.job import Job
from codesign.hardware.library import Library
from codesign.hardware.memory import FEWEST_WEIGHTS, MOST_BYTES, MOST_CHANNELS, MemoryConfig
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.windows import Conv
from codesign.ir.workload import Workload
from codesign.schedule.fit import SLOTS
from codesign.search.budget import Budget
from codesign.search.estimate import Pinning
from codesign.search.pipelines import with_pipelines
from codesign.search.request import Request
from codesign.search.values import Option, Value, ValueGraph

_FEWEST_CHANNELS = 128  # fewer would save little, and keep tables from loading layers ahead


def libraries_for(request: Request, graphs: Sequence[ValueGraph]) -> tuple[Library, Library]:
    """Return all that is on offer to a request, and the part of it that is worth costing."""
    libraries = [request.library] * 2
    if request.is_default_library:
        libraries[1] = _useful_part(request.library, graphs, request.target, request.budget)
        if request.resident:
            pinning = pinning_of(request.subjects[0].workload)["product"]
            libraries = [_with_memories_for(library, pinning) for library in libraries]
    jobs = [job for graph in graphs for job in graph.pipeline_jobs]
    usual = request.is_default_library and any(map(_worth_pipelines, graphs))
    offered, costed = (with_pipelines(library, jobs, usual=usual) for library in libraries)
    return offered, costed


def _useful_part(
    library: Library, graphs: Sequence[ValueGraph], target: Target, budget: Budget
) -> Library:
    """Return the library less what can only add area, and with narrow atoms if bytes suffice."""
    calls = (option.call for graph in graphs for value in graph.order for option in value.options)
    jobs = list({call.job for call in calls if call and call.job})
    narrow = int(all(map(_bytes_suffice, graphs)))
    atoms = [atom.narrowed(narrow) for atom in library.tiled_atoms]
    atoms += [form for atom in atoms for form in atom.extensions()]
    atoms = [atom.equipped_for(jobs) for atom in atoms if not atom.is_wasted_on(jobs)]
    most = max(_channels_wanted(atoms, jobs), _FEWEST_CHANNELS)
    memory_configs = tuple(
        MemoryConfig(replace(sizes, channels=min(sizes.channels, most)), bus)
        for sizes, bus in library.memory_configs
    )

    def affordable(atom: Atom) -> bool:
        if not budget.limits.keys() & RESOURCES:
            return budget.allows({"macs": atom.macs})
        rows = (
            used.rounded() for used, _ in least_own_resources(atom, memory_configs, target.model)
        )
        return budget.allows({"macs": atom.macs}) and any(map(budget.allows, rows))

    # With none affordable one stays, so that the budget and not the library is blamed.
    return Library(tuple(filter(affordable, atoms)) or tuple(atoms[:1]), memory_configs)


def _channels_wanted(atoms: list[TiledAtom], jobs: list[Job]) -> int:
    """Return enough channels for any operation's biases and scales, beside those of the next."""
    wanted = (
        max(job.n * atom.repeats(job, job.m, job.n), len(job.epilogue.own_scales) * atom.lanes_out)
        for job in jobs
        for atom in atoms
        if atom.accepts(job)
    )
    return next_power_of_two(SLOTS * int(max(wanted, default=1)))


def _bytes_suffice(graph: ValueGraph) -> bool:
    """Return whether some extraction gives narrow atoms all that it could give to wide ones."""
    reached: set[Value] = set()

    def narrow(option: Option) -> bool:
        call = option.call
        if call is None or call.is_view:
            return True
        if call.pipeline_job or isinstance(call.kernel, Einsum):
            return False
        if call.job:
            return call.job.is_narrow
        # A fusion that only the host can run may hide work that a wide atom would take.
        return not option.rewrites

    for value in graph.order:
        options = (option for option in value.options if reached.issuperset(option.children))
        if value.fixed or value.given or any(map(narrow, options)):
            reached.add(value)
    return reached.issuperset(graph.outputs.values())


def _worth_pipelines(graph: ValueGraph) -> bool:
    """Return whether it has index notation, or pruned layers with half of its products."""
    layers: dict[tuple[Value, ...], int] = {}
    for option in (option for value in graph.order for option in value.options):
        if option.call and (job := option.call.pipeline_job):
            if job.layer is None:
                return True
            layers[tuple(option.children[:2])] = job.layer.macs
    return bool(layers) and 2 * sum(layers.values()) >= graph.source.workload.macs


def pinning_of(workload: Workload) -> dict[str, Pinning]:
    """Return about how much of the workload's constants each family of atoms would have to hold."""
    weights, channels = {"product": 0.0, "depthwise": 0.0}, Counter[str]()
    for call in workload.calls:
        if isinstance(call.kernel, Matmul | Conv) and not workload.is_fixed(call):
            x, w = call.specs
            depthwise = isinstance(call.kernel, Conv) and call.kernel.groups == x.cols == w.cols
            for family in ("product", "depthwise")[: 1 + depthwise]:
                weights[family] += (
                    w.bytes if call.operands[1].tensor in workload.fixed else math.inf
                )
                channels[family] += w.cols
    return {family: Pinning(size, channels[family]) for family, size in weights.items()}


def _with_memories_for(library: Library, pinning: Pinning) -> Library:
    """Return the library with memories that hold those constants, even once they are padded."""
    channels = min(next_power_of_two(max(pinning.channels, _FEWEST_CHANNELS)), MOST_CHANNELS)
    least = next_power_of_two(int(min(max(pinning.weight_bytes, FEWEST_WEIGHTS), 2 * MOST_BYTES)))
    larger = (
        MemoryConfig(replace(sizes, weights=size, channels=channels), bus)
        for sizes, bus in library.memory_configs
        for size in (least, 2 * least)
        if size <= MOST_BYTES
    )
    return replace(library, memory_configs=tuple(dict.fromkeys([*library.memory_configs, *larger])))
