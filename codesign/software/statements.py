"""A plan's operations one by one, and the statements that they are fused into."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add
from typing import NamedTuple

from codesign.base.files import digest
from codesign.ir.dtypes import BYTES, Spec
from codesign.ir.kernels.arithmetic import Elementwise, Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.coding import Threshold, WeightedAdd
from codesign.ir.kernels.fused import kernel_name, share_operands
from codesign.ir.kernels.layout import Pad, Slice, Split
from codesign.ir.kernels.quantized import Lookup
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.windows import Conv
from codesign.rewrites.statements import is_pointwise
from codesign.schedule.plan import Plan
from codesign.schedule.steps import Step

_NARROWEST, _WIDEST = 256, 4096  # rows of an elementwise statement that may have any


class Tensor(NamedTuple):
    """As an operation sees it. Unless it is fixed, its samples lie one after another."""

    id: str
    spec: Spec
    fixed: bool = False


class Channels(NamedTuple):
    """So many channels of a stored tensor from the `first` on, which begin at `place` in a view."""

    tensor: Tensor
    first: int
    count: int  # type: ignore[assignment]
    place: int

    @property
    def pitch(self) -> int:
        """The elements from one of the tensor's pixels to the next."""
        return self.tensor.spec.cols


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    kernel: Kernel
    operands: tuple[Tensor, ...]
    result: Tensor
    step: Step

    def is_pointwise(self, position: int) -> bool:
        """Whether each element of the result reads just the same one of that operand."""
        has_table = isinstance(self.kernel, Lookup | Threshold | WeightedAdd)
        table = has_table and position == len(self.operands) - 1
        alike = self.operands[position].spec.size == self.result.spec.size
        return isinstance(self.kernel, Elementwise) and alike and not table


def operations(plan: Plan) -> Iterator[Op]:
    """In running order, each with a name of its own."""
    taken = Counter[str]()

    def named(step: Step, kernel: Kernel) -> str:
        base = step.name if step.name != step.operation else kernel_name(kernel)
        name = stem = f"{base}.{kernel_name(kernel)}" if taken[base] else base
        while taken[name]:
            taken[stem] += 1
            name = f"{stem}#{taken[stem]}"
        taken[name] += 1
        return name

    for step in plan.steps:
        pairs = zip(step.operands, step.specs, strict=True)
        given = [Tensor(key, spec, key in plan.mapping.fixed) for key, spec in pairs]
        stages, running = list(share_operands(step.kernel, given)), list[Tensor]()
        for number, (stage, own) in enumerate(stages, 1):
            operands = (*running, *own)
            kernels = stage.slices(operands[0].spec) if isinstance(stage, Split) else [stage]
            keys = step.results if number == len(stages) else [f"{step.results[0]}/{number}"]
            for kernel, key in zip(kernels, keys, strict=True):
                running = [Tensor(key, kernel.infer(*(each.spec for each in operands))[0])]
                yield Op(named(step, kernel), kernel, operands, running[0], step)


def readers_of(ops: Sequence[Op]) -> dict[str, list[tuple[Op, int]]]:
    found = defaultdict(list)
    for op in ops:
        for position, operand in enumerate(op.operands):
            found[operand.id].append((op, position))
    return found


@dataclass(frozen=True)
class Statement:
    """Operations that are done together for each point. Only the first may be other than
    elementwise, and only the last one's result is stored.

    Its points are `m` rows by `n` columns, and a product also sums over `k`. The rows of all
    samples follow each other, and its loops over `m` run through them all; but where each `batch`
    of rows has weights of its own, they run through one such.
    """

    ops: tuple[Op, ...]
    # The rearrangements through which a product reads its first operand, in running order.
    views: tuple[Op, ...] = ()

    @property
    def all_ops(self) -> tuple[Op, ...]:
        return self.views + self.ops

    @property
    def name(self) -> str:
        return self.ops[0].name

    @property
    def kernels(self) -> str:
        return "+".join(kernel_name(op.kernel) for op in self.ops)

    @property
    def result(self) -> Tensor:
        return self.ops[-1].result

    @cached_property
    def head(self) -> Op | None:
        return None if isinstance(self.ops[0].kernel, Elementwise) else self.ops[0]

    @cached_property
    def product(self) -> Matmul | Conv | None:
        """Its first kernel, if that multiplies. A convolution has a view's padding as its own."""
        kernel = self.ops[0].kernel
        if self._pad and isinstance(kernel, Conv) and isinstance(pad := self._pad.kernel, Pad):
            more = pad.before[1], pad.after[1], pad.before[2], pad.after[2]
            return replace(kernel, padding=tuple(map(add, kernel.padding, more)))
        return kernel if isinstance(kernel, Matmul | Conv) else None

    @property
    def _pad(self) -> Op | None:
        return next((op for op in self.views if isinstance(op.kernel, Pad)), None)

    @property
    def x(self) -> Tensor:
        return (self._pad or self.ops[0]).operands[0]

    @cached_property
    def x_parts(self) -> list[Channels]:
        """Where the channels of `x` are stored, in their order."""
        views = {op.result.id: op for op in self.views}

        def parts(tensor: Tensor, first: int, stop: int, place: int) -> Iterator[Channels]:
            if (op := views.get(tensor.id)) is None or op.result.spec.cols != tensor.spec.cols:
                yield Channels(tensor, first, stop - first, place)
                return
            start = -op.kernel.start[-1] if isinstance(op.kernel, Slice) else 0
            for operand in op.operands:
                low, high = max(first, start), min(stop, start + operand.spec.cols)
                if low < high:
                    yield from parts(operand, low - start, high - start, place + low - first)
                start += operand.spec.cols

        return list(parts(self.x, 0, self.x.spec.cols, 0))

    @property
    def w(self) -> Tensor:
        return self.ops[0].operands[1]

    @property
    def is_dense(self) -> bool:
        """Whether it is a product in which all columns read the same of `x`."""
        return self.product is not None and getattr(self.product, "groups", 1) == 1

    @property
    def is_depthwise(self) -> bool:
        """Whether it is a convolution in which each column reads only that channel of `x`."""
        return 1 < getattr(self.product, "groups", 1) == self.x.spec.cols == self.n

    @property
    def can_stage(self) -> bool:
        return self.is_dense or self.is_depthwise

    @property
    def has_windows(self) -> bool:
        """Whether it is a convolution, and not just a product of each pixel with one matrix."""
        return isinstance(self.product, Conv) and not is_pointwise(self.product, self.w.spec)

    @property
    def has_bytes(self) -> bool:
        """Whether it is a dense product of 8-bit factors."""
        return self.is_dense and {self.x.spec.dtype, self.w.spec.dtype} <= {*BYTES}

    @property
    def needs_python(self) -> bool:
        kernel = self.ops[0].kernel
        return isinstance(kernel, Templated) and not kernel.MEANING.spelling

    @cached_property
    def inputs(self) -> list[Tensor]:
        made = {op.result.id for op in self.ops}
        reads = [each for op in self.ops for each in op.operands]
        if self.views:
            reads[:1] = (part.tensor for part in self.x_parts)
        return list({each.id: each for each in reads if each.id not in made}.values())

    @cached_property
    def n(self) -> int:
        spec = self.ops[0].result.spec
        shaped = (
            not op.is_pointwise(position) and operand.spec.size > 1
            for op in self.ops
            if not isinstance(op.kernel, Lookup | WeightedAdd)
            for position, operand in enumerate(op.operands)
        )
        if self.head or any(shaped) or _NARROWEST <= spec.cols <= _WIDEST:
            return spec.cols
        widths = [width for width in range(_WIDEST, _NARROWEST - 1, -1) if spec.size % width == 0]
        return max(widths, key=lambda width: (width & -width, -width), default=spec.size)

    @property
    def m(self) -> int:
        """Of one sample."""
        return self.result.spec.size // self.n

    @property
    def k(self) -> int:
        return self.w.spec.rows // self.weight_sets if self.product else 1

    @property
    def weight_sets(self) -> int:
        """In one sample."""
        return self.w.spec.shape[0] if len(self.w.spec.shape) == 3 else 1

    @cached_property
    def batch(self) -> int | None:
        if self.product and (self.weight_sets > 1 or not self.w.fixed):
            return self.m // self.weight_sets
        return None

    @property
    def macs(self) -> int:
        return self.m * self.k * self.n if self.product else 0

    @cached_property
    def key(self) -> str:
        """The same for statements that differ only in their names and their data."""
        ids = [each.id for each in self.inputs] + [op.result.id for op in self.all_ops]
        ids += (each.id for op in self.views for each in op.operands)
        forms = (
            (op.kernel.NAME, op.kernel, [(ids.index(t.id), t.spec, t.fixed) for t in op.operands])
            for op in self.all_ops
        )
        return digest(repr(list(forms)))[:24]
