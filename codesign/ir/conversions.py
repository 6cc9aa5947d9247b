"""Which operations only convert a workload's float inputs and outputs.

A deployed program is mostly handed integers, so this work is counted apart from the latency. It is
found by where it stands in the graph, and so alike for a model that comes quantised and for one
that we quantise. A transposition that only such a conversion uses is part of it.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Decode, DecodeOutput, Encode, EncodeInput, Threshold
from codesign.ir.kernels.functions import Cast, Unary
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.quantized import Dequantize, Lookup, Quantize

Tensor = TypeVar("Tensor", bound=Hashable)


class Link(NamedTuple, Generic[Tensor]):
    """An operation that takes time, with those of its operands that are no constants."""

    kernel: Kernel
    operands: Sequence[Tensor]
    result: Tensor
    dtype: str  # of its result


def conversions(links: Sequence[Link[Tensor]], outputs: Collection[Tensor]) -> set[Tensor]:
    """Return the results of the operations that convert. `links` are in running order."""
    readers = defaultdict[Tensor, list[Tensor]](list)
    for link in links:
        for operand in link.operands:
            readers[operand].append(link.result)
    single = [link for link in links if len(link.operands) == 1]
    passing = [link for link in single if _only_changes_form(link)]

    # Floats that are an input or an output in all but their form.
    entering = readers.keys() - {link.result for link in links}
    for link in passing:
        entering |= {link.result} if link.operands[0] in entering else set()
    leaving = set(outputs)
    for link in reversed(passing):
        leaving |= {link.operands[0]} if link.result in leaving else set()

    found = {
        link.result
        for link in single
        if isinstance(link.kernel, EncodeInput | DecodeOutput)
        or (isinstance(link.kernel, Encode | Quantize) and link.operands[0] in entering)
        or (isinstance(link.kernel, Threshold) and link.operands[0] in entering)
        or (_decodes(link) and link.result in leaving)
    }
    for _, [operand], result, _ in passing:
        if operand in found and readers[operand] == [result]:
            found.add(result)
    for link in reversed(passing):
        if link.result not in outputs and found.issuperset(readers[link.result]):
            found.add(link.result)
    return found


def _decodes(link: Link[Tensor]) -> bool:
    """Return whether it turns each integer into a float, by a step or by a table."""
    return isinstance(link.kernel, Decode | Dequantize | Lookup) and link.dtype == "float32"


def _only_changes_form(link: Link[Tensor]) -> bool:
    is_cast = isinstance(link.kernel, Cast) and link.dtype.startswith("float")
    return is_cast or isinstance(link.kernel, Transpose) or link.kernel == Unary("round_float16")
