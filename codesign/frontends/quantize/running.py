"""Running a workload over many samples. The quantiser is given something that does that fast."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.base.progress import progress
from codesign.ir import loom
from codesign.ir.workload import Workload

Sample: TypeAlias = Mapping[str, Array]
# It yields each sample's outputs, by name.
Runner: TypeAlias = Callable[[Workload, Sequence[Sample]], Iterator[Mapping[str, Array]]]


def in_numpy(workload: Workload, samples: Sequence[Sample]) -> Iterator[Mapping[str, Array]]:
    return (workload.named_outputs(workload.trace(sample)) for sample in samples)


def with_progress(
    doing: str, run: Runner, workload: Workload, samples: Sequence[Sample]
) -> Iterator[Mapping[str, Array]]:
    """Yield what `run` does, and meanwhile say how many samples are done."""
    done = 0
    with progress(lambda: f"{doing}: {done:,} of {len(samples):,} samples"):
        for outputs in run(workload, samples):
            yield outputs
            done += 1


def with_outputs(workload: Workload, tensors: Sequence[str]) -> Workload:
    """Return a graph in which those of some tensors that were no ports are outputs too."""
    first, nodes = len(workload.output_ids), workload.graph.tensors
    inner = (nodes[key] for key in tensors if loom.PORT not in nodes[key].tags)
    ports = (
        (node, {"direction": "output", "name": f"inner {node.id}", "position": position})
        for position, node in enumerate(inner, first)
    )
    tagged = (replace(node, tags={**node.tags, loom.PORT: port}) for node, port in ports)
    return workload.with_graph(workload.graph.changed(tagged))


def unbatched(batches: Iterable[Sample], batch: int) -> list[Sample]:
    """Return each sample of some batches, in which they lie along the tensors' first axes."""
    if batch == 1:
        return list(batches)
    parts = ({name: np.array_split(x, batch) for name, x in each.items()} for each in batches)
    return [{name: x[at] for name, x in own.items()} for own in parts for at in range(batch)]
