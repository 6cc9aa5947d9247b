"""The default library, as it is derived from the kernels in some workloads' e-graphs.

It does not depend on the budget, which only rules hardware out. So whatever a tight budget finds is
there for a looser one to find too.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from codesign.base.numbers import next_power_of_two
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.family import Family
from codesign.hardware.job import Job
from codesign.hardware.library import Library
from codesign.hardware.memory import FEWEST_WEIGHTS, MOST_BYTES, MOST_CHANNELS, MemoryConfig
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.windows import Conv
from codesign.ir.workload import Workload
from codesign.search.estimate import Pinning
from codesign.search.memory_sizes import memory_configs_for, seeds_among
from codesign.search.pipelines import with_pipelines
from codesign.search.request import Request
from codesign.search.terms import KernelClass
from codesign.search.values import Option, Value, ValueGraph

_FEWEST_CHANNELS = 128  # fewer would save little, and keep tables from loading layers ahead


def library_for(request: Request, graphs: Sequence[ValueGraph]) -> Library:
    """Return the library that a request searches: its own, or one derived from its workloads."""
    library = request.library
    if request.is_default_library:
        library = _derived(request, graphs)
        if request.resident:
            library = _with_memories_for(
                library, pinning_of(request.subjects[0].workload)["product"]
            )
        library = replace(library, seeds=seeds_among(library.memory_configs))
    jobs = [job for graph in graphs for job in graph.pipeline_jobs]
    usual = request.is_default_library and any(map(_worth_pipelines, graphs))
    return with_pipelines(library, jobs, usual=usual)


def _derived(request: Request, graphs: Sequence[ValueGraph]) -> Library:
    """Return atoms of the library's kinds in shapes that suit the kernels, with no more than those
    need, and the memories for them."""
    options = (option for graph in graphs for value in graph.order for option in value.options)
    calls = list(dict.fromkeys(option.call for option in options if option.call))
    jobs = list(dict.fromkeys(call.job for call in calls if call.job))
    products = Counter[Job]()
    for subject, graph in zip(request.subjects, graphs, strict=True):
        for job in _own_products(graph):
            products[job] += subject.weight  # type: ignore[assignment]
    narrow, atoms = int(all(map(_bytes_suffice, graphs))), list[TiledAtom]()
    # What an atom can run does not depend on its size, so a few jobs stand for all the others.
    typical = list({_sort_of(job): job for job in sorted(jobs, key=lambda job: job.n)}.values())
    for kind in (kind for kind in request.library.kinds if issubclass(kind, TiledAtom)):
        bits = _scaled_bits(calls, kind.FAMILY, request.target.family)
        own = [atom.narrowed(narrow) for atom in kind.shaped_for(products)]
        own += [form for atom in own for form in atom.extensions()]
        equipment = typical if kind.FAMILY == "product" else jobs
        # Only the workload's own products count, since swapping one's operands loses their widths.
        # A depthwise layer has an atom of its own, so it is no reason for a wider array.
        widest = list({_sort_of(job): job for job in products}.values())
        if kind.FAMILY == "product":
            widest = [job for job in widest if not 1 < job.groups == job.n] or widest
        sized = (atom.sized_for(widest) for atom in own)
        equipped = (atom.equipped_for(equipment).with_scaled_bits(bits) for atom in sized)
        atoms += (atom for atom in equipped if not atom.is_wasted_on(equipment))
    weights = max(pinning_of(s.workload)["product"].weight_bytes for s in request.subjects)
    configs = memory_configs_for(
        [j for j in jobs if j.is_narrow or not narrow], atoms, weights, request.target.bus
    )
    return Library(tuple(atoms), configs)


def _sort_of(job: Job) -> Hashable:
    """Return all of a job that decides whether an array can run it."""
    epilogue = job.epilogue
    stages = epilogue.table is None, epilogue.residual is None, epilogue.fine_bias
    return (
        job.weights is None,
        tuple(view.dtype for view in job.operands),
        job.widths,
        job.weights and (job.weight_bits, job.factor_bits, job.groups == 1, job.groups == job.n),
        job.is_narrow,
        stages,
    )


def _own_products(graph: ValueGraph) -> Iterator[Job]:
    """Yield a job for each product that the workload itself has."""
    for value in graph.order:
        origin = value.origin
        if origin and isinstance(origin.kernel, Matmul | Conv) and not (origin.rule or value.fixed):
            jobs = (option.call and option.call.job for option in value.options)
            yield from islice((job for job in jobs if job and job.weights), 1)


def _scaled_bits(calls: Sequence[KernelClass], family: str, fpga: Family) -> int:
    """Return the bits of a DSP block's input if all of a family's sums need no more; or else 32."""
    narrow = (call for call in calls if call.family == family and call.job and call.job.is_narrow)
    most = max((call.scaled_bits for call in narrow), default=32)
    return fpga.dsp_bits if most <= fpga.dsp_bits else 32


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
                size = w.size * call.kernel.w_bits / 8 or w.bytes
                weights[family] += size if call.operands[1].tensor in workload.fixed else math.inf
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
