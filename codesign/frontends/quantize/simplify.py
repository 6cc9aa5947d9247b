"""A graph in plain operations, with constant scales and offsets folded into the layers beside them.

This is what folds batch normalisation. It may change the last bits of a float.
"""

import math
from collections import Counter
from collections.abc import Callable

from codesign.frontends.quantize.floats import ROUND_FLOAT16
from codesign.ir.draft import FoldingDraft, Made
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Decode, Encode
from codesign.ir.kernels.functions import Binary, Cast, Unary
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Broadcast, Concat, Pad, Reshape, Slice, Split, Transpose
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Normalize
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.loom import Selection
from codesign.ir.workload import Workload

_NOTHING = Made(Reshape(()), ())
_PREPARING = Pad, Slice, Concat, Add, Multiply, Encode, Decode
_DEEPEST = 12  # of those, in a row, that a transposition is moved before
_MOVES = Reshape, Transpose, Slice


def simplified(workload: Workload, *, to_quantize: bool = False) -> Workload:
    """Return the simplest form. One that is `to_quantize` also has its layer norms folded forwards,
    which saves integers a pass and a rounding, but gains floats next to nothing."""
    simplifier = _Simplifier(workload, to_quantize)
    for call in workload.calls:
        simplifier.add(call)
    for name, tensor in workload.output_ids.items():
        simplifier.draft.output(name, simplifier.new[tensor])
    return simplifier.draft.finish_pruned(workload.name)


class _Simplifier:
    def __init__(self, workload: Workload, to_quantize: bool) -> None:
        self._to_quantize = to_quantize
        self._old, self.draft = workload, FoldingDraft()
        tensors, draft = workload.graph.tensors, self.draft
        self.new = {
            key: draft.input(name, workload.spec(key)) for name, key in workload.input_ids.items()
        }
        self.new |= {
            key: draft.constant(a, tensors[key].label) for key, a in workload.constants.items()
        }
        self._uses = Counter(read.tensor for call in workload.calls for read in call.operands)
        self._uses.update(workload.output_ids.values())
        self._shared: set[str] = set()  # new tensors that more than one thing reads
        self._prepared: dict[tuple[str, int], set[type] | None] = {}
        self._transposed: dict[tuple[Transpose, str], str] = {}
        self._decoded: set[str] = set()  # fixed ones that stand for integers

    def add(self, call: Call) -> None:
        draft = self.draft
        draft.label = call.operation.label
        results: list[str] = []
        for stage, own in share_operands(call.kernel, list(map(self._read, call.operands))):
            operands = results + own
            kernels = (
                stage.slices(draft.specs[operands[0]]) if isinstance(stage, Split) else [stage]
            )
            results = [self._simplest(kernel, operands) for kernel in kernels]
            if isinstance(stage, Decode) or self._decoded.intersection(operands):
                self._decoded.update(draft.fixed.intersection(results))
        for write, result in zip(call.results, results, strict=True):
            self.new[write.tensor] = result
            if self._uses[write.tensor] > 1:
                self._shared.add(result)

    def _read(self, read: Selection) -> str:
        whole = self._old.graph.tensors[read.tensor].range
        if read.range == whole:
            return self.new[read.tensor]
        return self.draft.op(Slice.of(read.range, whole), self.new[read.tensor])

    def _own(self, x: str) -> Made:
        """How `x` is made, if nothing else reads it."""
        return _NOTHING if x in self._shared else self.draft.made.get(x, _NOTHING)

    def _simplest(self, kernel: Kernel, operands: list[str]) -> str:
        draft, specs = self.draft, [self.draft.specs[operand] for operand in operands]
        if draft.fixed.issuperset(operands):
            return draft.op(kernel, *operands)
        [result], made = kernel.infer(*specs), self._own(operands[0])
        if isinstance(made.kernel, Reshape) and made.operands and isinstance(kernel, Reshape):
            return draft.op(kernel, *made.operands)
        if isinstance(made.kernel, _MOVES) and made.operands and isinstance(kernel, Relu | Clamp):
            return draft.op(made.kernel, self._simplest(kernel, list(made.operands)))
        if isinstance(kernel, Transpose) and self._may_precede(operands[0]):
            return self._transposed_first(kernel, operands[0])
        if kernel == Cast("float16") and made.kernel == ROUND_FLOAT16:
            return draft.op(kernel, *made.operands)
        if result.dtype != "float32" or len(operands) != 2:
            return draft.op(kernel, *operands)
        x, y = operands
        if (
            self._to_quantize
            and isinstance(kernel, Matmul)
            and (product := self._with_affine_of_norm(x, y))
        ):
            return product
        if isinstance(kernel, Add | Multiply) and x in draft.fixed:
            x, y = y, x
        if kernel == Binary("divide") and (normal := self._normalized(x, y)):
            return normal
        if y in draft.fixed and kernel == Binary("subtract"):
            kernel, y = Add(), draft.op(Unary("negate"), y)
        if y in draft.fixed and kernel == Binary("divide"):
            kernel, y = Multiply(), draft.op(kernel, draft.number(1), y)
        if (
            isinstance(kernel, Add | Bias | Multiply)
            and draft.specs[x] == result
            and self._is_row(y, x)
        ):
            y = draft.shaped(y, (draft.specs[y].size,) * (draft.specs[y].size > 1))
            fold = self._scaled if isinstance(kernel, Multiply) else self._offset
            if folded := self._before_moves(fold, x, y):
                return folded
            kernel = Add() if isinstance(kernel, Bias) else kernel
        return draft.op(kernel, x, y)

    def _may_precede(self, x: str) -> bool:
        """Return whether `x` is a prepared input that will be encoded, or has been."""
        steps = self._preparation(x, _DEEPEST) or set()
        return bool(steps) if self._to_quantize else Encode in steps

    def _preparation(self, x: str, depth: int) -> set[type] | None:
        """Return the kinds of kernel that make `x` from inputs, if they all only prepare them."""
        if x not in self.draft.made:
            return None if x in self.draft.fixed else set()
        if (x, depth) not in self._prepared:
            (kernel, operands), found = self.draft.made[x], None
            varying = operands if isinstance(kernel, Concat) else operands[:1]
            others = operands[len(varying) :]
            keeps_shape = (
                not others or self.draft.specs[x].shape == self.draft.specs[operands[0]].shape
            )
            if (
                depth
                and isinstance(kernel, _PREPARING)
                and keeps_shape
                and self.draft.fixed >= {*others}
            ):
                before = [self._preparation(each, depth - 1) for each in varying]
                if None not in before:
                    found = {type(kernel), *(step for own in before for step in own or ())}
            self._prepared[x, depth] = found
        return self._prepared[x, depth]

    def _transposed_first(self, transpose: Transpose, x: str) -> str:
        """Return the transposition of a prepared input, with the preparation done after.

        Encoding the input then takes the transposition in, and a pad is next to its window.
        """

        def turned(sizes: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(sizes[axis] for axis in transpose.axes) if sizes else ()

        if x in self.draft.fixed:
            shape = self.draft.specs[x].shape
            ranked = (1,) * (len(transpose.axes) - len(shape)) + shape
            return self.draft.op(transpose, self.draft.shaped(x, ranked)) if shape else x
        if (transpose, x) not in self._transposed:
            kernel, operands = self.draft.made.get(x, Made(transpose, ()))
            if isinstance(kernel, Pad):
                kernel = Pad(turned(kernel.before), turned(kernel.after), kernel.value)
            elif isinstance(kernel, Slice):
                kernel = Slice(turned(kernel.start), turned(kernel.end), turned(kernel.steps))
            elif isinstance(kernel, Concat):
                kernel = Concat(transpose.axes.index(kernel.axis))
            parts = [self._transposed_first(transpose, each) for each in operands]
            result = self._simplest(kernel, parts) if parts else self.draft.op(transpose, x)
            self._transposed[transpose, x] = result
            self._shared.update([result] if x in self._shared else [])
        return self._transposed[transpose, x]

    def _is_row(self, y: str, x: str) -> bool:
        spec = self.draft.specs[y]
        return y in self.draft.fixed and spec.size == spec.cols in (1, self.draft.specs[x].cols)

    def _before_moves(self, fold: Callable[[str, str], str | None], x: str, row: str) -> str | None:
        """Fold a row of constants into the layer that makes `x`, even if `x` has been moved since.

        That is how a transposed convolution, which interleaves its results, takes its norm.
        """
        draft, (kernel, operands) = self.draft, self._own(x)
        if not (isinstance(kernel, _MOVES) and operands):
            # A layer keeps its own name, whatever is folded into it.
            label = draft.label
            draft.label = (
                draft.nodes[x].label if isinstance(kernel, Conv | Matmul | Bias) else label
            )
            folded, draft.label = fold(x, row), label
            return folded
        before, cols = draft.specs[operands[0]], draft.specs[x].cols
        copies, rest = divmod(before.cols, cols)
        if isinstance(kernel, Transpose) and kernel.axes[-1] != len(kernel.axes) - 1:
            return None
        if rest or (isinstance(kernel, Slice) and kernel.positions()[-1] != range(before.cols)):
            return None
        if copies > 1 and draft.specs[row].size > 1:
            row = draft.shaped(draft.op(Broadcast((copies, cols)), row), (before.cols,))
        folded = self._before_moves(fold, operands[0], row)
        return draft.op(kernel, folded) if folded else None

    def _scaled(self, x: str, factor: str) -> str | None:
        draft, (kernel, operands) = self.draft, self._own(x)
        is_offset = isinstance(kernel, Add) and operands and self._is_row(operands[1], operands[0])
        if is_offset and self._to_quantize and draft.specs[factor].size > 1:
            # As a product and then a bias, an offset and a scale take one pass on integers.
            scaled, offset = (draft.op(Multiply(), each, factor) for each in operands)
            return draft.op(Bias(), scaled, draft.shaped(offset, draft.specs[factor].shape))
        if not isinstance(kernel, Matmul | Conv | Multiply | Bias):
            return None
        first, constant = operands
        if constant not in draft.fixed or self._decoded.intersection((constant, factor)):
            return None
        inner = self._scaled(first, factor) if isinstance(kernel, Bias) else first
        return inner and draft.op(kernel, inner, draft.op(Multiply(), constant, factor))

    def _offset(self, x: str, offset: str) -> str | None:
        draft, (kernel, operands) = self.draft, self._own(x)
        if isinstance(kernel, Bias):
            return draft.op(kernel, operands[0], draft.op(Add(), operands[1], offset))
        by_column = isinstance(kernel, Multiply) and draft.specs[operands[1]].size > 1
        if not (by_column or isinstance(kernel, Matmul | Conv)) or not draft.specs[x].shape:
            return None
        return draft.op(Bias(), x, draft.op(Broadcast(draft.specs[x].shape[-1:]), offset))

    def _with_affine_of_norm(self, x: str, w: str) -> str | None:
        """Return the product of a layer norm with the norm's scale and offset in its weights."""
        draft, (kernel, operands) = self.draft, self._own(x)
        scaled, offset = operands if isinstance(kernel, Bias) else (x, None)
        kernel, operands = self._own(scaled)
        if not isinstance(kernel, Multiply) or not self._operands(operands[0], Normalize):
            return None
        (normal, factor), shape = operands, draft.specs[w].shape
        constants = {w, factor, offset or w}
        if len(shape) != 2 or not draft.fixed >= constants or self._decoded & constants:
            return None
        if draft.specs[factor].shape != shape[:1]:
            return None
        weights = draft.op(Multiply(), w, draft.shaped(factor, (shape[0], 1)))
        product = draft.op(Matmul(), normal, weights)
        return draft.op(Bias(), product, draft.op(Matmul(), offset, w)) if offset else product

    def _operands(self, x: str, kernel: Kernel | type[Kernel]) -> tuple[str, ...]:
        made = self.draft.made.get(x, _NOTHING)
        return made.operands if kernel in (made.kernel, type(made.kernel)) else ()

    def _unshaped(self, x: str) -> str:
        while inner := self._operands(x, Reshape):
            [x] = inner
        return x

    def _averaged(self, mean: str, shape: tuple[int, ...]) -> str:
        """What it is the mean of, if that is over the rows of a tensor of this shape."""
        pool, operands = self.draft.made.get(self._unshaped(mean), _NOTHING)
        if pool != Pool(mode="average", size=(1, shape[-1])):
            return ""
        by_rows = self.draft.specs[operands[0]].shape == (math.prod(shape[:-1]), 1, shape[-1], 1)
        fits = self.draft.specs[mean].shape == (*shape[:-1], 1)
        return self._unshaped(operands[0]) if by_rows and fits else ""

    def _normalized(self, centred: str, deviation: str) -> str | None:
        """Layer normalisation, as exporters spelt it before it had an operator."""
        shape = self.draft.specs[centred].shape
        difference = self._operands(centred, Binary("subtract"))
        root = self._operands(deviation, Unary("sqrt"))
        if not (shape and difference and root and (terms := self._operands(root[0], Add))):
            return None
        (x, mean), (variance, epsilon) = difference, terms
        known = self.draft.known.get(epsilon)
        squared = self._operands(self._averaged(variance, shape), Multiply) == (centred, centred)
        if (
            not squared
            or known is None
            or known.ndim
            or self._averaged(mean, shape) != self._unshaped(x)
        ):
            return None
        return self.draft.op(Normalize(float(known)), x)
