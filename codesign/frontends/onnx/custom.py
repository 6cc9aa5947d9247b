"""Operators that a plugin supplies, as kernels with the operators' own names."""

from dataclasses import replace
from typing import Any

from codesign.frontends.algebra import Value
from codesign.frontends.onnx.model import text
from codesign.frontends.onnx.node import Node
from codesign.ir.kernels import ADDED
from codesign.ir.kernels.templated import Templated

# The type of a param, by the number of an attribute's type in ONNX. Any other is a list.
_PARAM_TYPES = {1: "number", 2: "integer", 3: "text"}


def hint(name: str, node: Any) -> str:
    """Return how to supply a node's operator, with a template that fits the node."""
    inputs = [f"x{number}" for number, given in enumerate(node.input) if given]
    params = {
        each.name: f"{{type: {_PARAM_TYPES.get(each.type, 'list')}}}"
        for each in node.attribute
        if text(each.name).isidentifier()
    }
    tables = {
        "params": params,
        "inputs": dict.fromkeys(inputs, '{shape: "[$shape...]"}'),
        "outputs": {f"y{number}": "{body: cd:relu($x0)}" for number in range(len(node.output))},
    }
    lines = "".join(
        f"    {key}: {{{', '.join(f'{entry}: {form}' for entry, form in table.items())}}}\n"
        for key, table in tables.items()
        if table
    )
    return f"""To supply {name}, declare a kernel of that name in a plugin, and give --plugin FILE.
Its inputs and outputs are the node's, in order, and its params are the node's attributes:
  {name}:
    index: "[$shape...]"
{lines}Correct its shapes, and give its meaning as a body or in NumPy: see docs/extending.md."""


def is_supplied(name: str) -> bool:
    return name in ADDED and issubclass(ADDED[name], Templated)


def supplied(n: Node) -> list[Value]:
    """Return the results of the plugin's kernel, each as an operation of its own."""
    kernel = ADDED[n.operator].from_params({name: n.attribute(name) for name in n.attributes})
    assert isinstance(kernel, Templated)
    operands = [value for value in n.inputs if value]
    kernel = kernel.positional(len(operands))
    return [n.g.apply(replace(kernel, wanted=(name,)), *operands) for name in kernel.wanted]
