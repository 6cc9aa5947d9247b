"""What the rows of a statement read of a tensor, before any tiling."""

from collections.abc import Iterator
from dataclasses import replace

from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Windowed
from codesign.software.launcher.bands import Access
from codesign.software.statements import Op, Statement


def relation(access: Access) -> str:
    """Return an access in isl's notation, from a row to the elements."""
    rows, size, width, lines, height, step, padding = access
    top, line = f"{step} y - {padding}", size // lines
    return (
        f"{{ [r] -> [e] : exists g, y, line : 0 <= {width} y < {rows} "
        f"and {rows} g + {width} y <= r < {rows} g + {width} y + {width} "
        f"and 0 <= line < {lines} and {top} <= line < {top} + {height} "
        f"and 0 <= e - {size} g - {line} line < {line} }}"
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
    span = (kernel.taps(*(each.spec for each in op.operands))[0] - 1) * kernel.dilations[0] + 1
    whole = Access(height * width, spec.size // images)
    # A row that read only padding would wait for nothing, and so never be started.
    if max(kernel.padding[:2]) >= span:
        return whole
    return Access(*whole[:2], width, spec.shape[1], span, kernel.strides[0], kernel.padding[0])


def accesses(statement: Statement) -> Iterator[tuple[str, Access]]:
    """Yield each access to an input that is not fixed, with that tensor."""
    varying = {each.id for each in statement.inputs if not each.fixed}
    for op in statement.ops:
        for position, operand in enumerate(op.operands):
            if statement.views and op is statement.head and position == 0:
                yield from _through_views(statement, op)
            elif operand.id in varying:
                yield operand.id, access(statement, op, position)


def _through_views(statement: Statement, op: Op) -> Iterator[tuple[str, Access]]:
    """The stored tensors have the pixels of `x`, but each has its own number of channels."""
    assert statement.product is not None
    unpadded = replace(op, kernel=statement.product, operands=(statement.x, statement.w))
    own, channels = access(statement, unpadded, 0), statement.x.spec.cols
    for part in statement.x_parts:
        yield part.tensor.id, own._replace(size=own.size // channels * part.pitch)
