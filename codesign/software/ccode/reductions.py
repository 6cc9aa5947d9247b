"""Products and windows in C: the statements that reduce to one element of the result."""

from collections.abc import Generator, Iterator, Sequence

from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.rows import Reduce
from codesign.ir.kernels.windows import Conv, Pool, Windowed
from codesign.software.ccode.elements import Argument, product


def reduce(
    kernel: Kernel, operands: list[Argument], point: Sequence[str], loop: str
) -> Generator[str, None, str]:
    """Yields statements, and returns the result. `loop` runs `j` over a product's terms."""
    if isinstance(kernel, Pool):
        return (yield from _pool(kernel, operands[0], point))
    if isinstance(kernel, Reduce):
        return (yield from middle_axis(kernel, operands[0], point, "wide"))
    assert isinstance(kernel, Matmul | Conv)
    x, w = operands
    yield f"{'unsigned' if x.spec.dtype in INTEGERS else 'float'} sum = 0;"
    yield f"{loop} {{"
    if isinstance(kernel, Conv):
        _, across, depth, filters = w.spec.shape
        tap = f"j / {across * depth}", f"j / {depth} % {across}"
        yield from tap_lines(kernel, x, point, tap)
        channel = f"col / {filters // kernel.groups} * {depth} + j % {depth}"
        factors = x.at([point[0], "line", "pixel", channel]), w.at(["0", "0", "j", "col"])
    else:
        factors = x.at([*point[:-1], "j"]), w.at([point[0], "j", "col"][-len(w.spec.shape) :])
    term = product(factors[0], kernel.x_zero_point, factors[1], kernel.w_zero_point, x.spec.dtype)
    yield f"  sum += {term};"
    yield "}"
    return "sum"


def middle_axis(
    kernel: Reduce, x: Argument, point: Sequence[str], index: str
) -> Generator[str, None, str]:
    """Yield the statements of a reduction, and return its result. `index` is a position's type."""
    integer, value = x.spec.dtype in INTEGERS, x.at([point[0], "j", "col"])
    kind = "float" if not integer else "unsigned" if kernel.mode == "product" else "int"
    yield f"{kind} kept = 1;"
    finds = kernel.mode.startswith("arg")
    yield from [f"{index} where = 0;"] * finds
    yield f"for ({index} j = 0; j < {x.spec.shape[1]}; ++j) {{"
    yield f"  const {kind} next = {f'fabsf({value})' if kernel.mode == 'peak' else value};"
    if kernel.mode == "product":
        yield "  kept *= next;"
    else:
        # The first NaN wins, as in NumPy.
        beats = "next < kept" if kernel.mode.endswith("min") else "next > kept"
        beats += "" if integer else " || (next != next && kept == kept)"
        yield f"  if (!j || {beats}) kept = next{', where = j' * finds};"
    yield "}"
    return "where" if finds else "kept"


def tap_lines(
    kernel: Windowed, x: Argument, point: Sequence[str], tap: Sequence[str]
) -> Iterator[str]:
    """Find `line` and `pixel`, and go on to the next tap if they are in the padding."""
    for axis, name in enumerate(("line", "pixel")):
        origin = f"{point[axis + 1]} * {kernel.strides[axis]} - {kernel.padding[2 * axis]}"
        yield f"  const wide {name} = {origin} + {tap[axis]} * {kernel.dilations[axis]};"
        yield f"  if ({name} < 0 || {name} >= {x.spec.shape[axis + 1]}) continue;"


def _pool(kernel: Pool, x: Argument, point: Sequence[str]) -> Generator[str, None, str]:
    dtype, (down, across) = x.spec.dtype, kernel.size
    integer, value = dtype in INTEGERS, x.at([point[0], "line", "pixel", "col"])
    yield f"{'wide' if integer else 'float'} total = 0, taps = 0;"
    yield f"for (wide j = 0; j < {down * across}; ++j) {{"
    yield from tap_lines(kernel, x, point, (f"j / {across}", f"j % {across}"))
    if kernel.mode == "max":
        # The second test lets a NaN through, as NumPy does.
        yield f"  if (!taps || {value} > total || {value} != {value}) total = {value};"
    else:
        yield f"  total += {value} - ({kernel.x_zero_point});"
    yield "  ++taps;"
    yield "}"
    return rounded_mean("total", "taps", dtype) if kernel.mode == "average" else "total"


def rounded_mean(total: str, taps: str, dtype: str) -> str:
    if dtype in INTEGERS:
        return f"(2 * {total} + ({total} < 0 ? -{taps} : {taps})) / (2 * {taps})"
    return f"{total} / {taps}"
