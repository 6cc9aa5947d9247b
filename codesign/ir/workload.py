"""A valid loom graph with its constant data: what is explored, and what a mapping is."""

import copy
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from codesign.base.arrays import Array, npz_bytes
from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path, check_destination, json_bytes, write_files
from codesign.base.progress import progress
from codesign.ir import loom
from codesign.ir.bounds import declared_x_bits, unfounded_widths
from codesign.ir.dtypes import DTYPES, MAX_ELEMENTS, Spec
from codesign.ir.folding import Call, Folded, check_size, evaluate, read_box, write_box
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.functions import Cast
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.indexed import Recode
from codesign.ir.kernels.layout import Reshape
from codesign.ir.kernels.registry import find_kernel, is_lenient
from codesign.ir.loom import LoomGraph, Node, Operation, Selection
from codesign.ir.order import topological
from codesign.ir.parent import SEEDED_SAMPLES, TAKES, VALUE, Calibration, observed_tensors
from codesign.ir.ports import find_ports, is_port
from codesign.ir.samples import Inputs, InputSpecs, Outputs, Samples, seeded_samples
from codesign.ir.signing import signed
from codesign.ir.sparse.tags import default_data, read_default, tagged_format
from codesign.ir.sparse.tensor import VALUES, Sparse, SparseSpec, form_of
from codesign.ir.statistics import OF_CHANNELS

if TYPE_CHECKING:
    from codesign.ir.sharding import Parts

MAX_TOTAL_BYTES = 2**34


class Workload:
    """A tensor program. `cd.load` and `cd.Graph` make one."""

    def __init__(
        self,
        name: str,
        graph: LoomGraph,
        data: Mapping[str, Array],
        parent: "Workload | None" = None,
    ) -> None:
        """Take a valid graph. `data`, or else `parent`, has the arrays that its tags name."""
        self.name = name
        self.graph = graph
        self.data = data
        self.parent = parent
        self.constants: dict[str, Array] = {}  # those in `data`
        self.inherited: dict[str, str] = {}  # the others' keys
        self.defaults: dict[str, Any] = {}  # of inputs, by id
        self.borrowed: set[str] = set()  # those of them that the parent supplies
        self.folded = Folded(name, graph)
        self.fixed: set[str] = set()  # constants, and what is computed from them alone
        self._calls: list[Call] = []
        self._known_specs: dict[str, Spec] = {}
        self._seeded_ranges: dict[str, Array] = {}  # for the workloads whose parent it is
        self.unrunnable: list[str] = []  # the kernels that have no meaning here
        self._empty = [tensor.name for tensor in graph.tensors.values() if not tensor.range.size]
        self._issues: list[Issue] = []
        self._written = {
            s.tensor for op in graph.operations.values() if not is_port(op) for s in op.writes()
        }
        for tensor in graph.tensors.values():
            with self._reporting(tensor):
                self._bind_tensor(tensor)
        for operation in topological(graph):
            with self._reporting(operation):
                self._bind_operation(operation)
        for call in self._calls:
            with self._reporting(call.operation):
                self._check_constants(call)
        # What is derived from a parent has its bounds from there.
        if not parent and any(declared_x_bits(call.kernel) for call in self._calls):
            for call, cause in unfounded_widths(self._calls):
                with self._reporting(call.operation):
                    raise InputError(cause)
        self.input_boxes, self.output_boxes = find_ports(graph)
        self.input_ids = {name: box.tensor for name, box in self.input_boxes.items()}
        self.output_ids = {name: box.tensor for name, box in self.output_boxes.items()}
        if self._issues:
            raise InvalidGraph(name, self._issues)

    @property
    def inputs(self) -> dict[str, Spec]:
        """The shape and dtype of each input, by name."""
        specs = InputSpecs({name: self._spec_of(box) for name, box in self.input_boxes.items()})
        specs.defaults = {
            n: self.defaults[k] for n, k in self.input_ids.items() if k in self.defaults
        }
        if wide := {name for name, spec in specs.items() if spec.dtype == "int64"}:
            casts = (call for call in self._calls if call.kernel == Cast("int32"))
            narrows = any(call.specs[0].dtype == "int64" for call in casts)
            specs.narrowed = frozenset(wide if narrows else ())
        return specs

    @property
    def outputs(self) -> dict[str, Spec]:
        return {name: self._spec_of(box) for name, box in self.output_boxes.items()}

    @property
    def macs(self) -> int:
        """The multiply-accumulates of its matrix products and convolutions, padding included."""
        # A derived graph may also have some that only work out its constants.
        own = (call for call in self._calls if not (self.parent and self.is_fixed(call)))
        return sum(call.kernel.macs(*call.specs) for call in own)

    def evaluate(self, inputs: Inputs = None) -> Outputs:
        """Return the outputs for `inputs`, as the plain NumPy reference computes them."""
        samples = Samples.of(inputs, self.inputs)
        return samples.gather([self.named_outputs(self.trace(sample)) for sample in samples])

    def save(self, path: PathLike) -> list[Path]:
        """Write the loom graph as JSON, with its constants in a `.npz` file beside it."""
        return write_files(self._files(as_path(path)))

    def _files(self, path: Path) -> dict[Path, bytes]:
        check_destination(path, ".json")
        parent_path = path.with_suffix(".float.json")
        files = self.parent._files(parent_path) if self.parent and self.needs_parent else {}
        return files | self.own_files(path, parent_path.name)

    def own_files(self, path: Path, parent_file: str) -> dict[Path, bytes]:
        """Return the bytes of its data file and of its graph at `path`, but not its parent's."""
        data_path = path.with_suffix(".data.npz")
        files = {data_path: npz_bytes(dict(sorted(self.data.items())))} if self.data else {}
        return files | {path: json_bytes(self.document(data_path.name, parent_file))}

    def document(self, data_file: str, parent_file: str) -> dict[str, Any]:
        """Return the graph as JSON, with each Constant or Default tag naming its data's file."""
        document = self.graph.to_json()
        for position, node in enumerate(document["nodes"]):
            for uri in node.get("tags", {}).keys() & loom.DATA_TAGS:
                is_parents = node["id"] in self.inherited or node["id"] in self.borrowed
                tag = node["tags"][uri] | {"file": parent_file if is_parents else data_file}
                document["nodes"][position] = node | {"tags": node["tags"] | {uri: tag}}
        return document

    def shard(self, parts: "Parts" = 1, operation: str | None = None) -> "Workload":
        """Return a copy in the application dialect, with one operation, or each, cut into shards.

        `parts` is about how many; or by index axis, how many or where to cut. The axes that an
        operation sums over follow those of its index.
        """
        from codesign.ir.sharding import sharded

        return self.with_graph(sharded(self.signed(), parts, operation, self.name))

    def signed(self) -> LoomGraph:
        """Return its graph, with the signature and the sums of each kernel that is known here."""
        return self.graph.changed(signed(call) for call in self._calls)

    def with_graph(self, graph: LoomGraph) -> "Workload":
        return Workload(self.name, graph, self.data, self.parent)

    def for_sample(self, sample: Mapping[str, Any]) -> "Workload":
        """Return a workload whose defaults, and so specs, are the sample's compressed inputs."""
        data = dict(self.data)
        for name, key in self.input_ids.items():
            if isinstance(sample[name], Sparse) and sample[name] is not self.defaults[key]:
                stored = self.graph.tensors[key].tags[loom.DEFAULT]["key"]
                data |= default_data(stored, sample[name])
        changed = any(array is not self.data.get(key) for key, array in data.items())
        return Workload(self.name, self.graph, data, self.parent) if changed else self

    @cached_property
    def laid_out(self) -> dict[str, Call | None]:
        """The compressed inputs, and what is recoded from those. A program is made for them, so
        its memory image holds them as it holds weights."""
        found: dict[str, Call | None] = {
            k: None for k, v in self.defaults.items() if isinstance(v, Sparse)
        }
        for call in self._calls if found else ():
            if isinstance(call.kernel, Recode) and call.operands[0].tensor in found:
                found[call.results[0].tensor] = call
        return found

    def laid_out_value(self, tensor: str) -> Any:
        if (call := self.laid_out[tensor]) is None:
            return self.defaults[tensor]
        return call.kernel.evaluate(self.laid_out_value(call.operands[0].tensor))[0]

    @property
    def needs_parent(self) -> bool:
        return bool(self.inherited or self.borrowed)

    def supplied_spec(self, key: str) -> Spec | None:
        """Return the spec of a constant that it supplies as a parent, or None if it has none."""
        take, _, tensor = key.partition(":")
        if take not in TAKES or tensor not in self.graph.tensors:
            return None
        if take != VALUE:
            return Spec((self.spec(tensor).cols,) * (take in OF_CHANNELS), "float32")
        return self.spec(tensor) if tensor in self.fixed else None

    def _supply(self, key: str, others: Iterable[str]) -> Array:
        """Return such a constant's value. One calibration also serves the keys in `others`."""
        take, _, tensor = key.partition(":")
        if take == VALUE:
            return self.folded[tensor]
        if key not in self._seeded_ranges:
            tensors = observed_tensors(keys := [key, *others])
            traces = map(self.trace, seeded_samples(self.inputs, SEEDED_SAMPLES))
            with progress("calibrating"):
                seen = Calibration(tensors, ({t: own[t][None] for t in tensors} for own in traces))
            self._seeded_ranges |= seen.constants(keys)
        return self._seeded_ranges[key]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from codesign.ir.drawing import graph_picture

        picture = graph_picture(self.name, self.graph, self.fixed)
        return picture._repr_mimebundle_() | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        count = len(self.graph.operations)
        return f"<Workload {self.name}: {count} operations, {self.macs:,} multiply-accumulates>"

    def retagged(self, tags: Mapping[str, Mapping[str, Any]]) -> "Workload":
        """Return a copy in which some operations, by id, have more tags but the same meaning."""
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
        if (known := self._known_specs.get(tensor_id)) is None:
            tensor = self.graph.tensors[tensor_id]
            known = self._known_specs[tensor_id] = Spec(tensor.range.shape, tensor.dtype)
        return known

    @property
    def calls(self) -> list[Call]:
        """Return every operation in running order. Raises if the graph cannot be run."""
        if self.unrunnable:
            names = ", ".join(sorted(set(self.unrunnable))[:10])
            raise InputError(
                f"{self.name}: no meaning is known for the kernels {names}; --plugin can give one"
            )
        if not self.output_ids:
            raise InputError(f"{self.name}: the graph computes nothing")
        if self._empty:
            raise InputError(f"{self.name}: the tensor {self._empty[0]} has no elements")
        return self._calls

    def trace(self, sample: Mapping[str, Array]) -> Mapping[str, Array]:
        """Run one sample, and return every tensor's value by id."""
        self.check_sizes()
        values = self.values_with(sample)
        for call in self.calls:
            if not self.is_fixed(call):
                evaluate(self.graph, call, values)
        return values

    def values_with(self, sample: Mapping[str, Array]) -> MutableMapping[str, Array]:
        """Return the sample's inputs and the fixed tensors by id, for results to be added to."""
        inputs: dict[str, Array] = {}
        for name, box in self.input_boxes.items():
            if self.is_whole(box):
                inputs[box.tensor] = sample[name]
            else:
                write_box(self.graph, box, sample[name], inputs)
        return ChainMap(inputs, cast(dict[str, Array], self.folded))

    def check_sizes(self) -> None:
        """Refuse a workload whose values would not fit in memory."""
        specs = {key: self.spec(key) for key in self.graph.tensors}
        specs = {key: spec for key, spec in specs.items() if not isinstance(spec, SparseSpec)}
        for key, spec in specs.items():
            check_size(self.name, self.graph.tensors[key].name, spec)
        if (total := sum(spec.bytes for spec in specs.values())) > MAX_TOTAL_BYTES:
            raise InputError(
                f"{self.name}: its tensors take {total:,} bytes, over the limit of "
                f"{MAX_TOTAL_BYTES:,} for working out values; it can only be checked and explored"
            )

    def is_fixed(self, call: Call) -> bool:
        return all(write.tensor in self.fixed for write in call.results)

    def named_outputs(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return {name: read_box(self.graph, box, values) for name, box in self.output_boxes.items()}

    @contextmanager
    def _reporting(self, node: Node) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._issues.append(Issue(f"{node.name}: {error}", [Context.of(node)]))

    def _bind_tensor(self, tensor: loom.Tensor) -> None:
        spec = self.spec(tensor.id)
        dense = loom.FORMAT not in tensor.tags or tagged_format(tensor).is_dense
        require(
            spec.size <= MAX_ELEMENTS or not dense, f"{spec} is over the limit of 2**40 elements"
        )
        if tag := tensor.tags.get(loom.DEFAULT):
            self._bind_default(tensor, tag["key"])
        elif not dense:
            given = tensor.id in self._written and loom.CONSTANT not in tensor.tags
            require(given, "a compressed tensor must be a result, or an input with a Default tag")
        if tag := tensor.tags.get(loom.CONSTANT):
            require(tensor.id not in self._written, "an operation writes to a constant")
            self._bind_constant(tensor.id, tag["key"], spec)
            self.fixed.add(tensor.id)

    def _bind_default(self, tensor: loom.Tensor, key: str) -> None:
        given = tensor.id not in self._written and loom.CONSTANT not in tensor.tags
        require(given, "only an input has a default")
        owner, name = self, f"{key}.{VALUES}"
        while owner.parent:
            own = owner.data.get(name)
            if own is not None and own is not owner.parent.data.get(name):
                break
            self.borrowed.add(tensor.id)
            owner = owner.parent
        spec, format = self.spec(tensor.id), tagged_format(tensor)
        offered = (
            value
            for other, value in owner.defaults.items()
            if owner is not self and owner.graph.tensors[other].tags[loom.DEFAULT]["key"] == key
            if form_of(owner.spec(other)) == (spec.shape, spec.dtype, format)
        )
        if (value := next(offered, None)) is None:
            value = read_default(owner.data, key, spec, format)
        self.defaults[tensor.id] = value
        self._known_specs[tensor.id] = value.spec if isinstance(value, Sparse) else spec

    def _bind_constant(self, tensor: str, key: str, spec: Spec) -> None:
        if (array := self.data.get(key)) is not None:
            stored = Spec(array.shape, array.dtype.name)
            require(stored == spec, f"its data is {stored}, not {spec}")
            self.constants[tensor] = array.astype(spec.dtype, copy=False)
            self.folded.store(tensor, self.constants[tensor])
            return
        if self.parent is None or (offered := self.parent.supplied_spec(key)) is None:
            raise InputError(f"its data file has no array {key!r}")
        require(offered == spec, f"its data is {offered}, not {spec}")
        self.inherited[tensor] = key
        self.folded.inherit(tensor, partial(self.parent._supply, key, self.inherited.values()))

    def _bind_operation(self, operation: Operation) -> None:
        if is_port(operation):
            return
        try:
            call = self._call(operation)
        except InputError as error:
            if not is_lenient(operation.kernel):
                raise
            self.unrunnable.append(f"{operation.kernel!r} with these arguments ({error})")
            return
        if call is None or not call.kernel.has_meaning:
            self.unrunnable.append(repr(operation.kernel))
        if call is None:
            return
        self._calls.append(call)
        if all(read.tensor in self.fixed for read in call.operands) and self.writes_whole(call):
            self.fixed.update(write.tensor for write in call.results)
            self.folded.derive(call)
        else:
            require(not call.kernel.FOLDS_ONLY, "it must make a whole tensor, from constants alone")

    def _call(self, operation: Operation) -> Call | None:
        if (kernel := find_kernel(operation.kernel, operation.params)) is None:
            return None
        kernel, operands, writes = kernel.arranged(operation.inputs, operation.outputs)
        specs, results = self._specs(operands), self._specs(writes)
        for spec in () if isinstance(kernel, Cast | Reshape) else specs:
            if spec.dtype not in DTYPES:
                raise InputError(f"{spec} must first be cast to {' or '.join(DTYPES)}")
        if kernel.TAKES_SPARSE:
            results = self._bind_results(kernel, specs, writes)
        elif any(loom.FORMAT in self.graph.tensors[s.tensor].tags for s in (*operands, *writes)):
            raise InputError(f"{kernel.NAME} takes no tensor that has a Format tag")
        if results != (inferred := tuple(kernel.infer(*specs))):
            raise InputError(
                f"the result is {', '.join(map(str, inferred))}, not {', '.join(map(str, results))}"
            )
        return Call(operation, kernel, operands, writes, specs)

    def _bind_results(
        self, kernel: Kernel, specs: tuple[Spec, ...], writes: tuple[Selection, ...]
    ) -> tuple[Spec, ...]:
        """Return the results' specs, and note the pattern that each compressed one will have."""
        for spec, write in zip(kernel.infer(*specs), writes, strict=False):
            tensor = self.graph.tensors[write.tensor]
            if form_of(spec) == (tensor.range.shape, tensor.dtype, tagged_format(tensor)):
                self._known_specs[tensor.id] = spec
            else:
                require(tagged_format(tensor).is_dense, f"the result is {spec}, unlike its tensor")
        return self._specs(writes)

    def writes_whole(self, call: Call) -> bool:
        return all(map(self.is_whole, call.results))

    def is_whole(self, selection: Selection) -> bool:
        return selection.range == self.graph.tensors[selection.tensor].range

    def _specs(self, selections: Iterable[Selection]) -> tuple[Spec, ...]:
        return tuple(map(self._spec_of, selections))

    def _spec_of(self, selection: Selection) -> Spec:
        tensor = self.graph.tensors[selection.tensor]
        if loom.FORMAT not in tensor.tags and loom.DEFAULT not in tensor.tags:
            return Spec(selection.range.shape, tensor.dtype)
        if not self.is_whole(selection):
            raise InputError(f"{tensor.name} has a format or a default, so it must be taken whole")
        return self.spec(tensor.id)

    def _check_constants(self, call: Call) -> None:
        for stage, own in share_operands(call.kernel, call.operands):
            for position in stage.CONSTANTS:
                read = own[position - len(stage.OPERANDS)]
                tensor = self.graph.tensors[read.tensor]
                require(tensor.id in self.fixed, f"{tensor.name} must be a constant")
                self.folded.check(tensor.id, partial(_check_values, stage, position, read, tensor))


def _check_values(
    kernel: Kernel, position: int, read: Selection, tensor: loom.Tensor, values: Array
) -> None:
    try:
        kernel.check_constant(position, np.asarray(values[read.range.slices(tensor.range)]))
    except InputError as error:
        raise InputError(f"the values of {tensor.name} {error}") from error
