"""Running a graph shard by shard, each on its own selections alone."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import python_number
from codesign.ir.checks.operations import shards_by_operation
from codesign.ir.folding import Call, read_box, write_box
from codesign.ir.geometry import Range
from codesign.ir.kernels.terms import spec_of
from codesign.ir.loom import Application, LoomGraph
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.ir.workload import Workload


def run_shards(workload: Workload, inputs: Inputs = None, *, seed: int = 0) -> Outputs:
    """What `evaluate` gives, from the shards in a seeded random order that their data allows."""
    if not workload.graph.applications:
        raise InputError(f"{workload.name}: it has no shards; call shard() first")
    workload.check_sizes()
    samples, order = Samples.of(inputs, workload.inputs), list(shuffled(workload, seed))

    def run(sample: Mapping[str, Array]) -> dict[str, Array]:
        values = workload.values_with(sample)
        for call, shard in order:
            _run(workload.graph, call, shard, values)
        return workload.named_outputs(values)

    return samples.gather(list(map(run, samples)))


def shuffled(workload: Workload, seed: int) -> Iterator[tuple[Call, Application]]:
    """Each shard gets a random time after those that write what it reads."""
    rng, shards = random.Random(python_number(seed)), shards_by_operation(workload.graph)
    written = defaultdict[str, list[tuple[Range, float]]](list)
    timed = []
    for call in (call for call in workload.calls if not workload.is_fixed(call)):
        for shard in shards[call.operation.id]:
            earlier = (
                time
                for read in shard.reads()
                for box, time in written[read.tensor]
                if box.clipped(read.range).size
            )
            timed.append((time := max(earlier, default=0) + rng.expovariate(1), call, shard))
            for write in shard.writes():
                written[write.tensor].append((write.range, time))
    return ((call, shard) for _, call, shard in sorted(timed, key=lambda each: each[0]))


def _run(
    graph: LoomGraph, call: Call, shard: Application, values: MutableMapping[str, Array]
) -> None:
    _, reads, writes = call.kernel.arranged(shard.inputs, shard.outputs)
    operands = [read_box(graph, read, values) for read in reads]
    try:
        shapes = [spec.shape for spec in call.kernel.infer(*map(spec_of, operands))]
    except InputError:
        shapes = []
    with np.errstate(all="ignore"):
        if call.kernel.is_local and shapes == [write.range.shape for write in writes]:
            results = call.kernel.evaluate(*operands)
        else:
            # Its kernel needs whole operands. They are zero outside the shard's selections.
            wholes = [np.zeros(spec.shape, spec.dtype) for spec in call.specs]
            for whole, operand, own, read in zip(
                wholes, operands, reads, call.operands, strict=True
            ):
                whole[own.range.slices(read.range)] = operand
            made = zip(call.kernel.evaluate(*wholes), writes, call.results, strict=True)
            results = [np.asarray(a)[own.range.slices(write.range)] for a, own, write in made]
    for write, result in zip(writes, results, strict=True):
        write_box(graph, write, result, values)
