"""From a model's nodes to a graph."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.base.table import brief
from codesign.frontends.algebra import Algebra, Value
from codesign.frontends.onnx.model import Model, operator_name, text
from codesign.frontends.onnx.node import Node, Translations
from codesign.frontends.onnx.tensors import Tensors, inner_type, port_type, synthetic
from codesign.ir.dims import Dims
from codesign.ir.dtypes import MAX_RANK, Spec
from codesign.ir.kernels.base import require
from codesign.ir.workload import Workload

_SHOWN = 5  # positions of each unsupported operator


def translate(model: Model, dims: Dims, operators: Translations) -> Workload:
    _refuse_unsupported(model, operators)
    translator = _Translator(model, dims)
    translator.inputs()
    for position, node in model.nodes.items():
        translator.node(position, node, operators)
    return translator.finish()


def _refuse_unsupported(model: Model, operators: Translations) -> None:
    found = defaultdict(list)
    for position, node in model.nodes.items():
        if (name := operator_name(node)) not in operators:
            found[name].append(str(position))
    if found:
        listed = "".join(
            f"\n  {brief(name)} at {', '.join(at[:_SHOWN])}{', ...' * (len(at) > _SHOWN)}"
            for name, at in list(found.items())[:50]
        )
        raise InputError(
            f"{model.path}: unsupported operators, with their nodes' positions:{listed}"
        )


class _Translator:
    def __init__(self, model: Model, dims: Dims) -> None:
        self._model, self._dims, self._g = model, dims, Algebra()
        self._tensors = Tensors(model.path.parent)
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._values: dict[str, Value] = {}
        self._synthetic: list[Spec] = []

    @contextmanager
    def _at(self, place: str) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except InputError as error:
            raise InputError(f"{self._model.path}: {place}: {error}") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # The format lets any attribute have any type and length.
            cause = f"its attributes and inputs do not fit together ({error})"
            raise InputError(f"{self._model.path}: {place}: {cause}") from error

    def inputs(self) -> None:
        g, batches, unset = self._g, [], []
        ports = [port for port in self._model.graph.input if port.name not in self._stored]
        shapes = []
        for port in ports:
            with self._at(f"input {brief(port.name)}"):
                sizes = self._sizes(port)
            batches += [size for size in sizes[:1] if isinstance(size, str)]
            shapes.append(sizes)
        unset = [s for sizes in shapes for s in sizes if isinstance(s, str) and s not in batches]
        self._dims.check_used(str(self._model.path))
        if unset:
            flags = " ".join(f"--dim {symbol}=N" for symbol in dict.fromkeys(unset))
            raise InputError(f"{self._model.path}: its inputs have symbolic sizes; give {flags}")
        for symbol in dict.fromkeys(batches):
            notice(
                f"{self._model.path}: the batch {symbol!r} is taken as 1; --dim {symbol}=N sets it"
            )
        for port, sizes in zip(ports, shapes, strict=True):
            with self._at(f"input {brief(port.name)}"):
                name = g.draft.label = text(port.name)
                require(
                    bool(name) and name not in g.draft.ports["input"], "its name is not its own"
                )
                shape = tuple(1 if isinstance(size, str) else size for size in sizes)
                dtype = port_type(port.type.tensor_type.elem_type)
                given = g.value(g.draft.input(name, Spec(shape, dtype)))
                self._values[port.name] = g.cast(given, inner_type(dtype))

    def _sizes(self, port: Any) -> list[int | str]:
        """An axis that has no name of its own is known as `INPUT:AXIS`."""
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
            try:
                self._values[name] = self._constant(self._stored[name], operator, position)
            except InputError as error:
                raise InputError(f"the tensor {brief(name)}: {error}") from error
        return self._values[name]

    def _constant(self, tensor: Any, operator: str = "", position: int = 0) -> Value:
        draft, name = self._g.draft, text(tensor.name)
        if (array := self._tensors.read(tensor)) is not None:
            return self._g.value(draft.constant(array, name))
        self._synthetic.append(spec := self._tensors.spec(tensor))
        return self._g.value(draft.apply(synthetic(name, spec, operator, position), [], name)[0])

    def _attribute(self, attribute: Any) -> Any:
        from onnx import helper

        if attribute.HasField("t"):
            return self._constant(attribute.t)
        value = helper.get_attribute_value(attribute)
        return text(value) if isinstance(value, bytes) else value

    def node(self, position: int, proto: Any, operators: Translations) -> None:
        operator = operator_name(proto)
        self._g.draft.label = text(proto.name) or f"{text(proto.op_type).lower()}_{position}"
        named = f" {brief(proto.name)}" if proto.name else ""
        with self._at(f"node {position} ({operator}{named})"):
            inputs = [
                self._value(name, operator, number) if name else None
                for number, name in enumerate(proto.input)
            ]
            attributes = {text(each.name): self._attribute(each) for each in proto.attribute}
            wanted = max(number for number, name in enumerate(proto.output, 1) if name)
            node = Node(self._g, self._model.opset, inputs, attributes, wanted, set(attributes))
            made = operators[operator](node)
            require(
                not node.unread, f"its attribute {min(node.unread, default='')} is not supported"
            )
            results = [made] if isinstance(made, Value) else made
            require(len(results) >= wanted, f"its output {len(results)} is not supported")
            self._values.update(zip(proto.output, results, strict=False))

    def finish(self) -> Workload:
        g, path = self._g, self._model.path
        for port in self._model.graph.output:
            with self._at(f"output {brief(port.name)}"):
                if (name := text(port.name)) in g.draft.ports["output"]:
                    continue
                g.draft.label, value = name, self._value(port.name)
                require(value.size > 0, f"{value} has no elements")
                declared = port.type.tensor_type.elem_type
                dtype = port_type(declared) if declared else value.dtype
                require(inner_type(dtype) == value.dtype, f"it is {value}, but declared as {dtype}")
                g.draft.output(name, g.cast(g.value(g.tensor(value)), dtype).tensor)
        if self._synthetic:
            count, size = len(self._synthetic), sum(spec.size for spec in self._synthetic)
            notice(
                f"{path}: the data of {count:,} weight tensors ({size:,} values) is absent; "
                "seeded synthetic weights stand in, so only shapes, cycles and area mean anything"
            )
        return g.draft.finish_pruned(str(path))
