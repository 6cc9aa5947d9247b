"""Operators that a plugin supplies, as kernels with the operators' own names."""

from dataclasses import replace

from codesign.frontends.algebra import Value
from codesign.frontends.onnx.node import Node
from codesign.ir.kernels import ADDED
from codesign.ir.kernels.templated import Templated

HINT = """To supply {name}, declare a kernel of that name in a plugin, and give --plugin FILE.
Its inputs and outputs are the node's, in order, and its params are the node's attributes:
  {name}:
    index: "[$shape...]"
    inputs: {{x: {{shape: "[$shape...]"}}}}
    outputs: {{y: {{body: cd:relu($x)}}}}
A body, or a NumPy function, gives its meaning: see docs/extending.md."""


def is_supplied(name: str) -> bool:
    return name in ADDED and issubclass(ADDED[name], Templated)


def supplied(n: Node) -> list[Value]:
    """Return the results of the plugin's kernel, each as an operation of its own."""
    kernel = ADDED[n.operator].from_params({name: n.attribute(name) for name in n.attributes})
    assert isinstance(kernel, Templated)
    operands = [value for value in n.inputs if value]
    kernel = kernel.positional(len(operands))
    return [n.g.apply(replace(kernel, wanted=(name,)), *operands) for name in kernel.wanted]
