"""The values of a workload's fixed tensors, each worked out when it is first asked for."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, located
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.loom import LoomGraph, Operation, Selection
from codesign.ir.sparse.tensor import Sparse

MAX_TENSOR_BYTES = 2**31  # for its values to be worked out


class Call(NamedTuple):
    """An operation whose kernel has a meaning, with its operands in the kernel's order."""

    operation: Operation
    kernel: Kernel
    operands: tuple[Selection, ...]
    results: tuple[Selection, ...]
    specs: tuple[Spec, ...]


def check_size(name: str, label: str, spec: Spec) -> None:
    if spec.bytes > MAX_TENSOR_BYTES:
        raise InputError(
            f"{name}: {label} is {spec}, over the limit of {MAX_TENSOR_BYTES:,} bytes for a tensor "
            "whose values are needed; the workload can only be checked and explored"
        )


def read_box(graph: LoomGraph, box: Selection, values: Mapping[str, Array]) -> Array:
    if isinstance(values[box.tensor], Sparse):
        return values[box.tensor]
    return np.asarray(values[box.tensor][box.range.slices(graph.tensors[box.tensor].range)])


def write_box(
    graph: LoomGraph, box: Selection, array: Array, values: MutableMapping[str, Array]
) -> None:
    """Elements that nothing writes are zero."""
    tensor = graph.tensors[box.tensor]
    if isinstance(array, Sparse):
        values[box.tensor] = array
        return
    if box.tensor not in values:
        values[box.tensor] = np.zeros(tensor.range.shape, tensor.dtype)
    values[box.tensor][box.range.slices(tensor.range)] = array


def evaluate(graph: LoomGraph, call: Call, values: MutableMapping[str, Array]) -> None:
    operands = [read_box(graph, read, values) for read in call.operands]
    with np.errstate(all="ignore"):  # floats have infinities and NaN for that
        results = call.kernel.evaluate(*operands)
    for write, result in zip(call.results, results, strict=True):
        write_box(graph, write, result, values)


class Folded(Mapping[str, Array]):
    """By tensor id. `deferred` ones are seeded or inherited, or are made of such."""

    def __init__(self, name: str, graph: LoomGraph) -> None:
        self._name, self._graph = name, graph
        self._values: dict[str, Array] = {}
        self._sources: dict[str, Call | Callable[[], Array] | None] = {}
        self._checks: defaultdict[str, list[Callable[[Array], None]]] = defaultdict(list)
        self.deferred: set[str] = set()

    def store(self, tensor: str, array: Array) -> None:
        self._sources[tensor], self._values[tensor] = None, array

    def inherit(self, tensor: str, fetch: Callable[[], Array]) -> None:
        self._sources[tensor] = fetch
        self.deferred.add(tensor)

    def derive(self, call: Call) -> None:
        results = [write.tensor for write in call.results]
        self._sources |= dict.fromkeys(results, call)
        if not call.operands or any(read.tensor in self.deferred for read in call.operands):
            self.deferred.update(results)

    def check(self, tensor: str, check: Callable[[Array], None]) -> None:
        """Now, unless that would make values which nothing needs yet."""
        if tensor in self.deferred:
            self._checks[tensor].append(check)
        else:
            check(self[tensor])

    def __getitem__(self, tensor: str) -> Array:
        waiting = [tensor]
        while waiting:
            key, source = waiting[-1], self._sources[waiting[-1]]
            if key in self._values:
                waiting.pop()
            elif isinstance(source, Call):
                waiting += (r.tensor for r in source.operands if r.tensor not in self._values)
                if waiting[-1] == key:
                    self._evaluate(source)
            elif source:
                self._values[key] = source()
        for check in self._checks.get(tensor, ()):
            with located(self._name):
                check(self._values[tensor])
        return self._values[tensor]

    def _evaluate(self, call: Call) -> None:
        for tensor in (self._graph.tensors[write.tensor] for write in call.results):
            check_size(self._name, tensor.name, Spec(tensor.range.shape, tensor.dtype))
        evaluate(self._graph, call, self._values)

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
