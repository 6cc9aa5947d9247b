"""Translating an ONNX model's nodes, one by one, into a workload."""

from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from codesign.base.arrays import not_finite
from codesign.base.errors import InputError, located
from codesign.base.plugins import load_installed
from codesign.base.progress import notice
from codesign.base.table import brief
from codesign.frontends.algebra import Algebra, Value, translating
from codesign.frontends.onnx import (
    custom,
    elementwise,
    layout,
    products,
    qonnx,
    quantized,
    recurrent,
    reductions,
    resize,
    windows,
)
from codesign.frontends.onnx.model import (
    BFLOAT16,
    NIBBLES,
    Model,
    Tensors,
    narrowed,
    operator_name,
    port_type,
    read_model,
    stored_type,
    synthetic,
    text,
)
from codesign.frontends.onnx.node import Node, Translations
from codesign.frontends.onnx.precision import Precision, first_beyond_int32
from codesign.frontends.quantize.integers import with_own_scales
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.dims import Dims
from codesign.ir.dtypes import MAX_RANK, Spec, inner_type
from codesign.ir.kernels.base import require
from codesign.ir.workload import Workload

_GROUPS = elementwise, layout, products, qonnx, quantized, recurrent, reductions, resize, windows
OPERATORS: Translations = {name: how for group in _GROUPS for name, how in group.OPERATORS.items()}
_SHOWN = 5  # positions of each unsupported operator
# Their first two inputs are factors. Elsewhere an infinity may be a mask, a pad or a bound.
_WEIGHTED = "Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "BatchNormalization"


def read_onnx(path: Path, dims: Dims, name: str = "") -> Workload:
    """Return the model in a file as a workload, with its symbolic sizes set by `dims`.

    The workload and the messages have the file's path, unless they are given another `name`.
    """
    load_installed()
    model = read_model(path, _is_supported)._replace(name=name or str(path))
    _refuse_unsupported(model)
    translator = _Translator(model, Tensors(path.parent), dims)
    translator.inputs()
    for position, node in model.nodes.items():
        translator.node(position, node)
    return with_own_scales(simplified(translator.finish()))


def _is_supported(operator: str) -> bool:
    return operator in OPERATORS or custom.is_supplied(operator)


def _refuse_unsupported(model: Model) -> None:
    found = defaultdict(list)
    for position, node in model.nodes.items():
        if not _is_supported(name := operator_name(node)):
            found[name].append(str(position))
    if found:
        listed = "".join(
            f"\n  {brief(name)} at {', '.join(at[:_SHOWN])}{', ...' * (len(at) > _SHOWN)}"
            for name, at in list(found.items())[:50]
        )
        own = [name for name in found if "." in name and name.isprintable() and len(name) < 99]
        if own:
            listed += "\n" + custom.hint(own[0], model.nodes[int(found[own[0]][0])])
        raise InputError(
            f"{model.name}: unsupported operators, with their nodes' positions:{listed}"
        )


class _Translator:
    def __init__(self, model: Model, tensors: Tensors, dims: Dims) -> None:
        self._model, self._dims, self._g = model, dims, Algebra()
        self._tensors = tensors
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._values: dict[str, Value] = {}
        self._synthetic: list[Spec] = []
        self._labels: set[str] = set()
        self._narrow: dict[str, tuple[int, int]] = {}  # the bounds of constants of under a byte
        self._precision = Precision(self._g)
        self._is_streamlined = qonnx.is_streamlined(set(map(operator_name, model.nodes.values())))

    def _at(self, place: str) -> AbstractContextManager[None]:
        return translating(f"{self._model.name}: {place}")

    def inputs(self) -> None:
        g, batches = self._g, []
        ports = [port for port in self._model.graph.input if port.name not in self._stored]
        shapes = []
        for port in ports:
            with self._at(f"input {brief(port.name)}"):
                sizes = self._sizes(port)
            batches += [size for size in sizes[:1] if isinstance(size, str)]
            shapes.append(sizes)
        unset = [s for sizes in shapes for s in sizes if isinstance(s, str) and s not in batches]
        self._dims.check_used(self._model.name)
        if unset:
            flags = " ".join(f"--dim {symbol}=N" for symbol in dict.fromkeys(unset))
            raise InputError(f"{self._model.name}: its inputs have symbolic sizes; give {flags}")
        for symbol in dict.fromkeys(batches):
            taken = f"the first axis {symbol!r} is taken as 1, as for a batch"
            notice(f"{self._model.name}: {taken}; --dim {symbol}=N sets it")
        for port, sizes in zip(ports, shapes, strict=True):
            with self._at(f"input {brief(port.name)}"):
                name = g.draft.label = text(port.name)
                require(
                    bool(name) and name not in g.draft.ports["input"], "its name is not its own"
                )
                shape = tuple(1 if isinstance(size, str) else size for size in sizes)
                dtype = port_type(port.type.tensor_type.elem_type)
                given = g.value(g.draft.input(name, Spec(shape, dtype)))
                given = g.cast(given, inner_type(dtype))
                if self._is_streamlined:
                    given = qonnx.annotated_input(g, given, port.name, self._model.graph)
                self._values[port.name] = given
                self._precision.types[port.name] = dtype

    def _sizes(self, port: Any) -> list[int | str]:
        """Return an input's sizes or their symbols. An axis with no name is `INPUT:AXIS`."""
        require(port.type.HasField("tensor_type"), "only tensors are supported")
        name, declared = text(port.name), port.type.tensor_type
        if not declared.HasField("shape"):
            given = (self._dims.get(f"{name}:{axis}") for axis in range(MAX_RANK))
            if sizes := [size for size in given if size]:
                return list(sizes)
            raise InputError(f"it has no shape; give --dim {name}:0=N --dim {name}:1=N and so on")
        require(len(declared.shape.dim) <= MAX_RANK, f"it is over the limit of {MAX_RANK} axes")
        return [
            dim.dim_value if dim.dim_value > 0 else self._symbol(dim, f"{name}:{axis}")
            for axis, dim in enumerate(declared.shape.dim)
        ]

    def _symbol(self, dim: Any, fallback: str) -> int | str:
        symbol = text(dim.dim_param) if dim.dim_param not in ("", "?", "None") else fallback
        return self._dims.get(symbol) or symbol

    def _value(self, name: str, operator: str = "", position: int = 0) -> Value:
        if name not in self._values:
            require(name in self._stored, f"nothing gives the tensor {brief(name)}")
            with located(f"the tensor {brief(name)}"):
                self._values[name] = self._constant(self._stored[name], name, operator, position)
        return self._values[name]

    def _constant(self, tensor: Any, key: str, operator: str = "", position: int = 0) -> Value:
        """Add a stored tensor, known in the model as `key`. `operator` is its first reader."""
        draft, name = self._g.draft, text(tensor.name)
        self._precision.types[key] = stored_type(tensor.data_type)
        if bounds := NIBBLES.get(tensor.data_type):
            self._narrow[key] = bounds
        if (array := self._tensors.read(tensor)) is not None:
            if array.dtype == np.int64 and (value := first_beyond_int32(array.ravel())):
                self._precision.saturated[key] = f"the value {value} of the tensor {brief(key)}"
            inner, is_weight = narrowed(array), operator in _WEIGHTED and position < 2
            if found := not_finite(inner, allow_infinity=not is_weight):
                notice(f"{self._model.name}: the tensor {brief(key)} has {found}")
            constant = self._g.value(draft.constant(inner, name))
            is_factor = is_weight and position == 1 and operator != "BatchNormalization"
            if is_factor and self._is_streamlined:
                return qonnx.whole_weights(self._g, constant)
            return constant
        self._synthetic.append(spec := self._tensors.spec(tensor))
        return self._g.value(draft.apply(synthetic(name, spec, operator, position), [], name)[0])

    def _attribute(self, attribute: Any, result: str) -> Any:
        from onnx import helper

        if attribute.HasField("t"):
            return self._constant(attribute.t, result)
        value = helper.get_attribute_value(attribute)
        return text(value) if isinstance(value, bytes) else value

    def node(self, position: int, proto: Any) -> None:
        operator = operator_name(proto)
        label = text(proto.name) or f"{text(proto.op_type).lower()}_{position}"
        # Operations with one label are taken for one layer, and some exporters repeat a name.
        self._g.draft.label = f"{label}_{position}" if label in self._labels else label
        self._labels.add(label)
        named = f" {brief(proto.name)}" if proto.name else ""
        precision, place = self._precision, f"node {position} ({operator}{named})"
        with self._at(place):
            inputs = [
                self._value(name, operator, number) if name else None
                for number, name in enumerate(proto.input)
            ]
            attributes = {
                text(each.name): self._attribute(each, proto.output[0]) for each in proto.attribute
            }
            wanted = max(number for number, name in enumerate(proto.output, 1) if name)
            names, opset, unread = list(proto.input), self._model.opset, set(attributes)
            types = [precision.types.get(name, "") for name in names]
            node = Node(
                self._g, operator, place, opset, names, types, inputs, attributes, wanted, unread
            )
            node.bounds = list(map(self._narrow.get, names))
            precision.check_operands(node)
            made = OPERATORS.get(operator, custom.supplied)(node)
            require(
                not node.unread, f"its attribute {min(node.unread, default='')} is not supported"
            )
            results = [made] if isinstance(made, Value) else made
            require(len(results) >= wanted, f"its output {len(results)} is not supported")
            named_results = dict(zip(proto.output, results, strict=False))
            precision.record(node, named_results)
            self._values.update(named_results)

    def _has_bfloat16(self) -> bool:
        graph, nodes = self._model.graph, self._model.nodes.values()
        return BFLOAT16 in {
            *(port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)),
            *(tensor.data_type for tensor in graph.initializer),
            *(each.i for node in nodes for each in node.attribute if each.name == "to"),
        }

    def finish(self) -> Workload:
        g, where = self._g, self._model.name
        for port in self._model.graph.output:
            with self._at(f"output {brief(port.name)}"):
                if (name := text(port.name)) in g.draft.ports["output"]:
                    continue
                g.draft.label, value = name, self._value(port.name)
                require(value.size > 0, f"{value} has no elements")
                if port.name in self._precision.saturated:
                    raise self._precision.refusal(port.name)
                declared = port.type.tensor_type.elem_type
                dtype = port_type(declared) if declared else value.dtype
                require(inner_type(dtype) == value.dtype, f"it is {value}, but declared as {dtype}")
                g.draft.output(name, g.cast(g.value(g.tensor(value)), dtype).tensor)
        if nodes := self._precision.may_wrap:
            others = f" and {len(nodes) - 1:,} more" * (len(nodes) > 1)
            notice(
                f"{where}: int64 is computed in 32 bits, so a result of 2**31 or more in size "
                f"would be wrong at {nodes[0]}{others}"
            )
        if "float64" in self._precision.types.values():
            notice(f"{where}: float64 is computed with the range and precision of float32")
        if self._has_bfloat16():
            notice(f"{where}: bfloat16 is read as float32, in inputs and outputs too")
        if self._synthetic:
            count, size = len(self._synthetic), sum(spec.size for spec in self._synthetic)
            notice(
                f"{where}: the data of {count:,} weight tensors ({size:,} values) is absent; "
                "seeded synthetic weights stand in, so only shapes, cycles and area mean anything"
            )
        return g.draft.finish_pruned(where)
