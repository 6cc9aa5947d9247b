"""A workload for several samples at once, though its file fixes their number."""

from dataclasses import replace

from codesign.base.errors import InputError, located
from codesign.base.table import Table
from codesign.ir import loom
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Elementwise, Matmul
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Slice, Split, Transpose
from codesign.ir.kernels.rows import Reduce, Rowwise
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload

MAX_BATCH = 2**20


def batched(workload: Workload, count: int | None) -> Workload:
    """Each input and result has `count` samples, one after another along its first axis."""
    asked = Table({"batch": 1 if count is None else count}, workload.name, ["batch"])
    if (count := asked.integer("batch", 1, MAX_BATCH)) == 1:
        return workload
    if workload.defaults:
        raise InputError(f"{workload.name}: its inputs have defaults, so it cannot take a batch")
    draft, tensors = Draft(workload.parent), workload.graph.tensors
    new = {}
    for name, key in workload.input_ids.items():
        with located(f"{workload.name}: {name}"):
            new[key] = draft.input(name, _longer(workload.spec(key), count))
    for key in (*workload.constants, *workload.inherited):
        label, stored = tensors[key].label, tensors[key].tags[loom.CONSTANT]["key"]
        given = workload.constants.get(key)
        new[key] = (
            draft.inherit(stored, label) if given is None else draft.constant(given, label, stored)
        )
    for call in workload.calls:
        varies = [read.tensor not in workload.fixed for read in call.operands]
        with located(f"{workload.name}: {call.operation.name} cannot take a batch of {count}"):
            require(all(map(workload.is_whole, call.operands)), "it reads part of a tensor")
            kernel = _for_batch(call, varies, count) if any(varies) else call.kernel
            results = draft.apply(
                kernel, [new[read.tensor] for read in call.operands], call.operation.label
            )
            for write, result in zip(call.results, results, strict=True):
                spec = workload.spec(write.tensor)
                wanted = _longer(spec, count) if any(varies) else spec
                require(draft.specs[result] == wanted, "it would mix the samples")
                new[write.tensor] = result
    for name, key in workload.output_ids.items():
        draft.output(name, new[key])
    return draft.finish(workload.name)


def _longer(spec: Spec, count: int) -> Spec:
    require(bool(spec.shape), "a scalar has no axis for samples")
    return Spec((spec.shape[0] * count, *spec.shape[1:]), spec.dtype)


def _for_batch(call: Call, varies: list[bool], count: int) -> Kernel:
    """Raises unless each sample's result then depends on that sample alone."""
    kernel, x, rank = call.kernel, call.specs[0], len(call.specs[0].shape)
    if isinstance(kernel, Reshape):
        return Reshape(_longer(Spec(kernel.shape, x.dtype), count).shape)
    if isinstance(kernel, Slice) and (
        kernel.start[0],
        kernel.end[0],
        *(kernel.steps[:1] or [1]),
    ) == (0, x.shape[0], 1):
        return replace(kernel, end=(x.shape[0] * count, *kernel.end[1:]))
    only_first, [result, *_] = varies[0] and not any(varies[1:]), kernel.infer(*call.specs)
    if isinstance(kernel, Elementwise):
        leading = (
            len(s.shape) == len(result.shape) and s.shape[:1] == result.shape[:1]
            for s in call.specs
        )
        apart = all(full for full, varying in zip(leading, varies, strict=True) if varying)
    elif isinstance(kernel, Matmul):
        apart = rank > 1 and (only_first if len(call.specs[1].shape) == 2 else all(varies))
    elif isinstance(kernel, Conv | Pool | Rowwise | Split):
        apart = only_first and rank > 1
    elif isinstance(kernel, Transpose):
        apart = kernel.axes[0] == 0
    elif isinstance(kernel, Concat):
        apart = kernel.axis != 0
    else:  # these keep the first axis's length only by leaving it alone
        apart = isinstance(kernel, Pad | Reduce) and result.shape[:1] == x.shape[:1]
    if not apart:
        raise InputError(
            "as it was read, it works along its first axis; a symbolic batch can be set by --dim"
        )
    return kernel
