"""What the rows of a statement read of a tensor, before any tiling."""

from collections.abc import Iterator
from typing import NamedTuple

from codesign.hardware.view import Axis, M
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Windowed
from codesign.software.statements import Op, Statement


class Access(NamedTuple):
    """Each `rows` rows read the next `size` elements, counting through all samples.

    With a `slide`, those are an image, of which each `width` rows read only some lines.
    """

    rows: int
    size: int
    slide: Axis | None = None
    width: int = 1

    def relation(self) -> str:
        """In isl's notation, from a row to the elements."""
        rows, size, slide, width = self
        if slide is None:
            return f"{{ [r] -> [e] : floor(r / {rows}) = floor(e / {size}) }}"
        top = f"{slide.step} y - {slide.padding}"
        return (
            f"{{ [r] -> [e] : exists g, y, line : 0 <= y < {slide.outputs} "
            f"and {rows} g + {width} y <= r < {rows} g + {width} y + {width} "
            f"and 0 <= line < {slide.size} and {top} <= line < {top} + {slide.span(1)} "
            f"and 0 <= e - {size} g - {slide.stride} line < {slide.stride} }}"
        )

    def span(self, first: int, stop: int) -> range:
        """The elements from the first that those rows read to the last."""
        return range(self._read(first).start, self._read(stop - 1).stop)

    def _read(self, row: int) -> range:
        group, within = divmod(row, self.rows)
        origin = group * self.size
        if self.slide is None:
            return range(origin, origin + self.size)
        first, count, _ = self.slide.reach([within // self.width], [1])
        return range(
            origin + first * self.slide.stride, origin + (first + count) * self.slide.stride
        )


def access(statement: Statement, op: Op, position: int) -> Access:
    kernel, spec = op.kernel, op.operands[position].spec
    if op.is_pointwise(position):
        return Access(1, statement.n)
    if position == 0 and isinstance(kernel, Matmul | Rowwise):
        return Access(1, spec.cols)
    if position == 1 and isinstance(kernel, Matmul):
        return Access(statement.m // statement.weight_sets, statement.k * statement.n)
    if position or not isinstance(kernel, Windowed):
        return Access(statement.m, spec.size)
    images, height, width, _ = op.result.spec.shape
    taps = kernel.taps(*(each.spec for each in op.operands))[0]
    line, (step, _), (dilation, _) = spec.shape[2] * spec.shape[3], kernel.strides, kernel.dilations
    slide = Axis(spec.shape[1], line, M, height, 1, step, taps, dilation, kernel.padding[0])
    # A row that read only padding would wait for nothing, and so never be started.
    blind = max(kernel.padding[:2]) >= slide.span(1)
    return Access(height * width, spec.size // images, None if blind else slide, width)


def accesses(statement: Statement) -> Iterator[tuple[str, Access]]:
    """By tensor, of its inputs that are not fixed."""
    varying = {each.id for each in statement.inputs if not each.fixed}
    for op in statement.ops:
        for position, operand in enumerate(op.operands):
            if operand.id in varying:
                yield operand.id, access(statement, op, position)
