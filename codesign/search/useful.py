"""The part of the default library that some workloads and a budget can gain from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from codesign.base.numbers import next_power_of_two
from codesign.hardware.accelerator import FEWEST_WEIGHTS, MOST_BYTES, MOST_CHANNELS, MemoryConfig
from codesign.hardware.area import least_own_resources
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.resources import RESOURCES
from codesign.hardware.fpga.target import Target
from codesign.hardware.job import Job
from codesign.hardware.library import Library
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.windows import Conv
from codesign.ir.workload import Workload
from codesign.schedule.fit import SLOTS
from codesign.search.budget import Budget
from codesign.search.estimate import Pinning
from codesign.search.values import Option, Value, ValueGraph

_FEWEST_CHANNELS = 128  # fewer would save little, and keep tables from loading layers ahead


def useful_part(
    library: Library, graphs: Sequence[ValueGraph], target: Target, budget: Budget
) -> Library:
    """Without the atoms and the table entries that can only add area, and narrow if bytes do."""
    calls = (option.call for graph in graphs for value in graph.order for option in value.options)
    jobs = list({call.job for call in calls if call and call.job})
    narrow = int(all(map(_bytes_suffice, graphs)))
    atoms = [atom.narrowed(narrow) for atom in library.atoms]
    atoms += [form for atom in atoms for form in atom.extensions()]
    atoms = [atom for atom in atoms if not atom.is_wasted_on(jobs)]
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


def _channels_wanted(atoms: list[Atom], jobs: list[Job]) -> int:
    """Enough for any operation's biases and scales, beside those of the next."""
    wanted = (
        max(job.n * atom.repeats(job, job.m, job.n), len(job.epilogue.own_scales) * atom.lanes_out)
        for job in jobs
        for atom in atoms
        if atom.accepts(job)
    )
    return next_power_of_two(SLOTS * int(max(wanted, default=1)))


def _bytes_suffice(graph: ValueGraph) -> bool:
    """Whether some extraction gives narrow atoms all that it could give to wide ones."""
    reached: set[Value] = set()

    def narrow(option: Option) -> bool:
        call = option.call
        if call is None or call.is_view:
            return True
        if call.sparse or isinstance(call.kernel, Einsum):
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


def worth_pipelines(graph: ValueGraph) -> bool:
    """For index notation; or where pruned layers have at least half of the multiply-accumulates."""
    layers: dict[tuple[Value, ...], int] = {}
    for option in (option for value in graph.order for option in value.options):
        if option.call and (job := option.call.sparse):
            if job.layer is None:
                return True
            layers[tuple(option.children[:2])] = job.layer.macs
    return bool(layers) and 2 * sum(layers.values()) >= graph.source.workload.macs


def pinning_of(workload: Workload) -> dict[str, Pinning]:
    """By family of atoms, about what they would have to hold of its constants."""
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


def with_room_for(library: Library, pinning: Pinning) -> Library:
    """With shells that are large enough, also for weights that padding has grown."""
    channels = min(next_power_of_two(max(pinning.channels, _FEWEST_CHANNELS)), MOST_CHANNELS)
    least = next_power_of_two(int(min(max(pinning.weight_bytes, FEWEST_WEIGHTS), 2 * MOST_BYTES)))
    roomy = (
        MemoryConfig(replace(sizes, weights=size, channels=channels), bus)
        for sizes, bus in library.memory_configs
        for size in (least, 2 * least)
        if size <= MOST_BYTES
    )
    return replace(library, memory_configs=tuple(dict.fromkeys([*library.memory_configs, *roomy])))
