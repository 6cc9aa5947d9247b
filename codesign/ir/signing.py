"""A kernel's signature as the tags of an operation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from codesign.ir import loom
from codesign.ir.dtypes import Spec
from codesign.ir.folding import Call
from codesign.ir.geometry import Projection, Range, Signature
from codesign.ir.kernels.base import Kernel
from codesign.ir.loom import Operation, Selection


def signature_tags(
    kernel: Kernel, specs: Sequence[Spec], reads: Sequence[Selection], writes: Sequence[Selection]
) -> dict[str, Any]:
    """Empty where the kernel has no signature. The index starts at the origin."""
    if not all(each.range.size for each in (*reads, *writes)):
        return {}  # an empty index projects to empty boxes, but not to these
    if (signature := _signature(kernel, *specs)) is None:
        return {}

    def placed(projections: Sequence[Projection], selections: Sequence[Selection]) -> list[Any]:
        pairs = zip(projections, selections, strict=True)
        return [each.moved(selection.range.start).to_json() for each, selection in pairs]

    sides = {
        "inputs": kernel.named_inputs(placed(signature.inputs, reads)),
        "outputs": kernel.named_outputs(placed(signature.outputs, writes)),
    }
    return {
        loom.SIGNATURE: {
            side: {k: list(v) for k, v in named.items()} for side, named in sides.items()
        },
        loom.INDEX: Range.of(signature.shape).to_json(),
    }


@lru_cache(maxsize=2**12)
def _signature(kernel: Kernel, *specs: Spec) -> Signature | None:
    """Return the kernel's signature, which the many graphs of a front ask for again and again."""
    return kernel.signature(*specs)


def signed(call: Call) -> Operation:
    """A signature that the operation has already is kept."""
    operation, kernel = call.operation, call.kernel
    tags = _reduction_tags(kernel, call.specs)
    if loom.SIGNATURE not in operation.tags:
        tags |= signature_tags(kernel, call.specs, call.operands, call.results)
    if loom.SIGNATURE not in {*tags, *operation.tags}:
        return operation
    inputs, outputs = kernel.named_inputs(call.operands), kernel.named_outputs(call.results)
    if (inputs, outputs) != (operation.inputs, operation.outputs) and loom.SIGNATURE not in tags:
        return operation  # its own signature goes by other names
    return replace(operation, inputs=inputs, outputs=outputs, tags={**operation.tags, **tags})


def _reduction_tags(kernel: Kernel, specs: Sequence[Spec]) -> dict[str, Any]:
    sums, named = kernel.sums(*specs), kernel.named_inputs(range(len(specs)))
    places = {
        operand: {"input": name, "position": position}
        for name, group in named.items()
        for position, operand in enumerate(group)
    }
    axes = [
        [places[operand] | {"axis": axis} for operand, axis in each.items()] for each in sums.axes
    ]
    once = [name for name in sums.once if name in named]
    return {loom.REDUCTION: {"axes": axes, **({"once": once} if once else {})}} if axes else {}
