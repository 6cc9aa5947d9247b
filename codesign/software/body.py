"""What a statement does at one point, in C: at `row`, counted through all samples, and `col`."""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from codesign.ir.kernels.arithmetic import Clamp, Relu, Requantize
from codesign.ir.kernels.quantized import ScaledSum
from codesign.ir.kernels.rows import Reduce
from codesign.ir.kernels.windows import Conv, Pool
from codesign.software.ccode.elements import (
    C_TYPES,
    Argument,
    array_argument,
    element,
    row_summary,
    variable_argument,
)
from codesign.software.ccode.reductions import reduce
from codesign.software.statements import Channels, Op, Statement

_SATURATING = (Requantize, Clamp, Relu, ScaledSum)


class Body:
    """Its inputs are the arrays `in0`..., and its result is `out`."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.names = {each.id: f"in{number}" for number, each in enumerate(statement.inputs)}
        self.flat = f"row * {statement.n} + col"

    def parameters(self, restrict: str) -> list[str]:
        def pointer(dtype: str, name: str) -> str:
            return f"{C_TYPES[dtype]}* {restrict} {name}"

        reads = (f"const {pointer(t.spec.dtype, self.names[t.id])}" for t in self.statement.inputs)
        return [*reads, pointer(self.statement.result.spec.dtype, "out")]

    @property
    def streamed(self) -> dict[str, str]:
        """The dtypes of the inputs that vary and are read point by point, by tensor."""
        reads = (
            (t, op.is_pointwise(i)) for op in self.statement.ops for i, t in enumerate(op.operands)
        )
        return {
            t.id: t.spec.dtype for t, alike in reads if alike and t.id in self.names and not t.fixed
        }

    @property
    def sum_type(self) -> str:
        return "float" if self.statement.x.spec.dtype == "float32" else "unsigned"

    def point(self, op: Op) -> list[str]:
        """Return the point's index within one sample, along each axis of the result of `op`."""
        statement, shape = self.statement, op.result.spec.shape
        row = f"({'int' if statement.m < 2**31 else 'wide'})(row % {statement.m})"
        by_rows = op.result.spec.cols == statement.n and bool(shape)
        whole = row if by_rows else f"((wide){row} * {statement.n} + col)"
        sizes = shape[:-1] if by_rows else shape
        point = [
            f"({whole} / {math.prod(sizes[axis + 1 :])} % {size})" if size > 1 else "0"
            for axis, size in enumerate(sizes)
        ]
        return [*point, "col"] if by_rows else point

    def argument(self, op: Op, position: int) -> Argument:
        operand, statement = op.operands[position], self.statement
        name = self.names[operand.id]
        if op.is_pointwise(position):
            row = f"(row % {statement.m})" if operand.fixed else "row"
            return variable_argument(f"{name}[{row} * {statement.n} + col]", operand.spec)
        start = name if operand.fixed else f"({name} + row / {statement.m} * {operand.spec.size})"
        return array_argument(start, operand.spec)

    def row_lines(self) -> list[str]:
        """Return the statements that work out what the elements of a row share."""
        if (head := self.statement.head) is None:
            return []
        operands = (self.argument(head, position) for position in range(len(head.operands)))
        return row_summary(head.kernel, self.point(head), *operands)

    def element_lines(
        self,
        total: str = "",
        target: str = "",
        loaded: Mapping[str, str] | None = None,
        done: int = 1,
    ) -> Iterator[str]:
        """Yield one element's statements, given any `loaded` inputs.

        `total` is the result of the first `done` operations, if that is at hand.
        """
        values: dict[str, str] = {}
        for number, op in list(enumerate(self.statement.ops))[done - 1 :]:
            is_given = total and number < done
            value = total if is_given else (yield from self._value(op, values, loaded or {}))
            values[op.result.id] = f"value{number}"
            # Where no cast is needed none is made, since a narrow type narrows a loop's vectors.
            in_range = isinstance(op.kernel, _SATURATING) and op.result.spec.dtype != "float32"
            kind = "int" if in_range else C_TYPES[op.result.spec.dtype]
            yield f"const {kind} value{number} = {value};"
        yield f"{target or f'out[{self.flat}]'} = {values[self.statement.result.id]};"

    def _value(
        self, op: Op, values: Mapping[str, str], loaded: Mapping[str, str]
    ) -> Generator[str, None, str]:
        operands = []
        for position, tensor in enumerate(op.operands):
            name = values.get(tensor.id) or (op.is_pointwise(position) and loaded.get(tensor.id))
            operands.append(
                variable_argument(name, tensor.spec) if name else self.argument(op, position)
            )
        if isinstance(op.kernel, Pool | Reduce):
            return (yield from reduce(op.kernel, operands, self.point(op), ""))
        return element(op.kernel, self.point(op), *operands)

    def tap(self, down: str, across: str) -> tuple[list[str], str]:
        """Return statements that find a tap's `line` and `pixel`, and a test that they exist."""
        kernel, point = self.statement.product, self.point(self.statement.ops[0])
        assert isinstance(kernel, Conv)
        lines, inside = [], []
        for axis, (name, tap) in enumerate((("line", down), ("pixel", across))):
            before, after = kernel.padding[2 * axis : 2 * axis + 2]
            origin = f"(wide){point[axis + 1]} * {kernel.strides[axis]} - {before}"
            lines.append(f"const wide {name} = {origin} + ({tap}) * {kernel.dilations[axis]};")
            inside += [f"{name} >= 0"] * bool(before)
            inside += [f"{name} < {self.statement.x.spec.shape[axis + 1]}"] * bool(after)
        return lines, " && ".join(inside)

    def x_at(self, last: str) -> str:
        """Return element `last` of this row of `x`, or of the tap that has been found."""
        statement, head = self.statement, self.statement.ops[0]
        point: Sequence[str] = self.point(head)[:-1]
        point = [point[0], "line", "pixel"] if isinstance(head.kernel, Conv) else point
        if not statement.views:
            return self.argument(head, 0).at([*point, last])
        spec, sizes = statement.x.spec, statement.x.spec.shape[:-1]
        terms = (f"({at}) * {math.prod(sizes[axis + 1 :])}LL" for axis, at in enumerate(point))
        pixel = " + ".join([f"row / {statement.m} * {spec.rows}", *terms])
        *earlier, final = statement.x_parts
        choices = "".join(
            f"({last}) < {part.place + part.count} ? {self._channel_of(part, pixel, last)} : "
            for part in earlier
        )
        return f"(*({choices}{self._channel_of(final, pixel, last)}))"

    def _channel_of(self, part: Channels, pixel: str, channel: str) -> str:
        return f"{self.pixel_of(part, pixel)} + (({channel}) - {part.place})"

    def pixel_of(self, part: Channels, pixel: str) -> str:
        """Return the address of some channels of `x` in a pixel, counted through all samples."""
        return f"{self.names[part.tensor.id]} + ({pixel}) * {part.pitch} + {part.first}"

    @property
    def x_type(self) -> str:
        return C_TYPES[self.statement.x.spec.dtype]

    def x_term(self, term: str) -> tuple[list[str], str, str]:
        """Return a term's statements, the test that it is not padding, and its element of `x`."""
        kernel = self.statement.product
        if not isinstance(kernel, Conv):
            return [], "", self.x_at(term)
        _, across, depth, filters = self.statement.w.spec.shape
        lines, inside = self.tap(f"{term} / {across * depth}", f"{term} / {depth} % {across}")
        group = f"col / {filters // kernel.groups} * {depth} + " * (kernel.groups > 1)
        return lines, inside, self.x_at(f"{group}{term} % {depth}")

    @property
    def weight_set(self) -> str:
        """The position of this batch's weights among those in their array."""
        statement = self.statement
        if not statement.batch:
            return "0"
        return f"(batch % {statement.weight_sets})" if statement.w.fixed else "batch"

    def w_at(self, term: str, col: str) -> str:
        statement = self.statement
        row = f"{self.weight_set} * (wide){statement.k} + {term}"
        return f"{self.names[statement.w.id]}[({row}) * {statement.n} + {col}]"
