"""A valid loom graph with its constant data: what is explored, and what a mapping is."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path, write_files
from codesign.ir import loom
from codesign.ir.dtypes import MAX_ELEMENTS, Spec
from codesign.ir.fixed_point import MAX_SHIFT, MIN_SHIFT, MULTIPLIER_BITS
from codesign.ir.issues import Context, InvalidGraph, Issue, node_path
from codesign.ir.kernels.arithmetic import Requantize
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.fused import find_kernel, share_operands
from codesign.ir.kernels.softmax import FixedSoftmax
from codesign.ir.loom import LoomGraph, Node, Operation, Selection
from codesign.ir.order import topological
from codesign.ir.samples import Inputs, Outputs, Samples


class Call(NamedTuple):
    """An operation whose kernel has a meaning, with its operands in the kernel's order."""

    operation: Operation
    kernel: Kernel
    operands: tuple[Selection, ...]
    results: tuple[Selection, ...]
    specs: tuple[Spec, ...]


class Workload:
    """A tensor program. `cd.load` and `cd.Graph` make one."""

    def __init__(self, name: str, graph: LoomGraph, data: Mapping[str, Array]) -> None:
        """`graph` is valid loom; `data` holds the arrays that its Constant tags name."""
        self.name = name
        self.graph = graph
        self.data = data
        self.constants: dict[str, Array] = {}
        self.fixed: set[str] = set()  # constants, and what is computed from them alone
        self._calls: list[Call] = []
        self._foreign: list[Operation] = []
        self._empty = [tensor.name for tensor in graph.tensors.values() if not tensor.range.size]
        self._issues: list[Issue] = []
        self._written = {s.tensor for op in graph.operations.values() for s in op.writes()}
        for tensor in graph.tensors.values():
            with self._reporting(tensor):
                self._bind_tensor(tensor)
        for operation in topological(graph):
            with self._reporting(operation):
                self._bind_operation(operation)
        for call in self._calls:
            with self._reporting(call.operation):
                self._check_scales(call)
        self.input_ids, self.output_ids = self._ports()
        if self._issues:
            raise InvalidGraph(name, self._issues)

    @property
    def inputs(self) -> dict[str, Spec]:
        """The shape and dtype of each input, by name."""
        return {name: self.spec(key) for name, key in self.input_ids.items()}

    @property
    def outputs(self) -> dict[str, Spec]:
        return {name: self.spec(key) for name, key in self.output_ids.items()}

    @property
    def macs(self) -> int:
        """The multiply-accumulates of its matrix products and convolutions, padding included."""
        return sum(call.kernel.macs(*call.specs) for call in self._calls)

    def evaluate(self, inputs: Inputs = None) -> Outputs:
        """The outputs by the plain NumPy reference."""
        samples = Samples.of(inputs, self.inputs)
        return samples.gather([self.named_outputs(self.trace(sample)) for sample in samples])

    def save(self, path: PathLike) -> list[Path]:
        """Write the loom graph as JSON, with its constants in a `.npz` file beside it."""
        from codesign.ir.storage import workload_files

        return write_files(workload_files(self, as_path(path)))

    def __repr__(self) -> str:
        count = len(self.graph.operations)
        return f"<Workload {self.name}: {count} operations, {self.macs:,} multiply-accumulates>"

    def retagged(self, tags: Mapping[str, Mapping[str, Any]]) -> "Workload":
        """A copy in which some operations, by id, have more tags. Their meaning is unchanged."""
        old = self.graph.operations
        new = {key: replace(old[key], tags={**old[key].tags, **more}) for key, more in tags.items()}
        twin = copy.copy(self)
        twin.graph = LoomGraph(self.graph.id, {**self.graph.nodes, **new})
        twin._calls = [
            call._replace(operation=new.get(call.operation.id, call.operation))
            for call in self._calls
        ]
        return twin

    def spec(self, tensor_id: str) -> Spec:
        tensor = self.graph.tensors[tensor_id]
        return Spec(tensor.range.shape, tensor.dtype)

    @property
    def calls(self) -> list[Call]:
        """Every operation, in an order that can run. Raises if the graph cannot be run."""
        if self._foreign:
            names = sorted({repr(operation.kernel) for operation in self._foreign})
            raise InputError(f"{self.name}: no meaning is known for the kernels {', '.join(names)}")
        if not self.output_ids:
            raise InputError(f"{self.name}: the graph computes nothing")
        if self._empty:
            raise InputError(f"{self.name}: the tensor {self._empty[0]} has no elements")
        return self._calls

    def trace(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """Every tensor's value by id, for one sample."""
        values = self.folded | {key: sample[name] for name, key in self.input_ids.items()}
        return self._evaluate([call for call in self.calls if not self.is_fixed(call)], values)

    def is_fixed(self, call: Call) -> bool:
        return all(write.tensor in self.fixed for write in call.results)

    @cached_property
    def folded(self) -> dict[str, Array]:
        """The value of each fixed tensor."""
        return self._evaluate(filter(self.is_fixed, self._calls), dict(self.constants))

    def _evaluate(self, calls: Iterable[Call], values: dict[str, Array]) -> dict[str, Array]:
        tensors = self.graph.tensors
        for call in calls:
            operands = [
                np.asarray(values[read.tensor][read.range.slices(tensors[read.tensor].range)])
                for read in call.operands
            ]
            for write, result in zip(call.results, call.kernel.evaluate(*operands), strict=True):
                tensor = tensors[write.tensor]
                if write.tensor not in values:
                    values[write.tensor] = np.zeros(tensor.range.shape, tensor.dtype)
                values[write.tensor][write.range.slices(tensor.range)] = result
        return values

    def named_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return {name: values[key] for name, key in self.output_ids.items()}

    @contextmanager
    def _reporting(self, node: Node) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            place = Context(type(node).__name__, node_path(node.id))
            self._issues.append(Issue(f"{node.name}: {error}", [place]))

    def _bind_tensor(self, tensor: loom.Tensor) -> None:
        spec = self.spec(tensor.id)
        require(spec.size <= MAX_ELEMENTS, f"{spec} is over the limit of 2**40 elements")
        if tag := tensor.tags.get(loom.CONSTANT):
            require(tensor.id not in self._written, "an operation writes to a constant")
            require(tag["key"] in self.data, f"its data file has no array {tag['key']!r}")
            array = self.data[tag["key"]]
            stored = Spec(array.shape, array.dtype.name)
            require(stored == spec, f"its data is {stored}, not {spec}")
            self.constants[tensor.id] = array.astype(spec.dtype, copy=False)
            self.fixed.add(tensor.id)

    def _bind_operation(self, operation: Operation) -> None:
        kernel = find_kernel(operation.kernel, operation.params)
        if kernel is None:
            self._foreign.append(operation)
            return
        names = ", ".join(kernel.OPERANDS)
        require(set(operation.inputs) == set(kernel.OPERANDS), f"the inputs must be: {names}")
        require(set(operation.outputs) == {"result"}, "the output must be: result")
        operands = tuple(read for name in kernel.OPERANDS for read in operation.inputs[name])
        require(kernel.VARIADIC or len(operands) == len(kernel.OPERANDS), "too many operands")
        specs, results = self._specs(operands), self._specs(operation.outputs["result"])
        inferred = tuple(kernel.infer(*specs))
        require(
            results == inferred,
            f"the result is {', '.join(map(str, inferred))}, not {', '.join(map(str, results))}",
        )
        call = Call(operation, kernel, operands, operation.outputs["result"], specs)
        self._calls.append(call)
        if all(read.tensor in self.fixed for read in operands) and self.writes_whole(call):
            self.fixed.update(write.tensor for write in call.results)

    def writes_whole(self, call: Call) -> bool:
        return all(write.range == self.graph.tensors[write.tensor].range for write in call.results)

    def _specs(self, selections: tuple[Selection, ...]) -> tuple[Spec, ...]:
        return tuple(Spec(s.range.shape, self.graph.tensors[s.tensor].dtype) for s in selections)

    def _check_scales(self, call: Call) -> None:
        for stage, own in share_operands(call.kernel, call.operands):
            if isinstance(stage, Requantize):
                self._check_within(own[-2].tensor, 0, 2**MULTIPLIER_BITS - 1)
                self._check_within(own[-1].tensor, MIN_SHIFT, MAX_SHIFT)
            if isinstance(stage, FixedSoftmax):
                self._check_within(own[-1].tensor, 0, 2**31 - 1)

    def _check_within(self, key: str, low: int, high: int) -> None:
        name = self.graph.tensors[key].name
        require(key in self.fixed, f"{name} must be a constant")
        values = self.constants[key] if key in self.constants else self.folded[key]
        within = np.all((low <= values) & (values <= high))
        require(bool(within), f"the values of {name} must be from {low} to {high}")

    def _ports(self) -> tuple[dict[str, str], dict[str, str]]:
        """Tensor ids by name. Without Port tags, the outputs are the results that nothing reads."""
        tensors = self.graph.tensors.values()
        read = {s.tensor for op in self.graph.operations.values() for s in op.reads()}
        inputs = [t for t in tensors if t.id not in self._written and loom.CONSTANT not in t.tags]
        outputs = [t for t in tensors if t.tags.get(loom.PORT, {}).get("direction") == "output"]
        outputs = outputs or [t for t in tensors if t.id in self._written and t.id not in read]
        return self._by_name(inputs), self._by_name(outputs)

    def _by_name(self, tensors: list[loom.Tensor]) -> dict[str, str]:
        ids: dict[str, str] = {}
        for tensor in sorted(tensors, key=lambda t: t.tags.get(loom.PORT, {}).get("position", 0)):
            name = tensor.tags.get(loom.PORT, {}).get("name", tensor.name)
            ids[tensor.id if name in ids else name] = tensor.id
        return ids
