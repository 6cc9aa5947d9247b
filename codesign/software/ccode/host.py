"""A step as a C function for a small processor, from the arrays `in0`... into `out0`...

There is a loop for each axis, so no index is ever divided. A product or a window keeps its lanes'
sums in variables, and reads its operands through pointers. schedule/host_work.py counts what
these loops do, and must change with them. No user's text enters the source.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from codesign.ir.dtypes import INTEGERS, limits
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.layout import Split
from codesign.ir.kernels.rows import Reduce
from codesign.ir.kernels.windows import Conv, Pool, Windowed
from codesign.schedule.host_work import Lanes, lanes_of
from codesign.schedule.steps import Step
from codesign.software.ccode.elements import (
    C_TYPES,
    Argument,
    array_argument,
    element,
    row_summary,
    variable_argument,
)
from codesign.software.ccode.lines import block
from codesign.software.ccode.reductions import middle_axis, rounded_mean

_TOGETHER = 4  # lanes whose statements take turns
_LONG = 2**30  # elements, from which an index may not fit an int


def host_function(name: str, step: Step) -> list[str]:
    """Return the lines of a function that computes the whole of a step's results."""
    reads = (f"const {C_TYPES[spec.dtype]}* in{i}" for i, spec in enumerate(step.specs))
    writes = (f"{C_TYPES[spec.dtype]}* out{i}" for i, spec in enumerate(step.result_specs))
    return list(block(f"static void {name}({', '.join([*reads, *writes])})", _Nest(step).lines()))


class _Nest:
    def __init__(self, step: Step) -> None:
        self._results = step.result_specs
        arguments = [array_argument(f"in{i}", spec) for i, spec in enumerate(step.specs)]
        (self._head, self._operands), *self._stages = share_operands(step.kernel, arguments)
        self._columns = sum(spec.cols for spec in self._results)
        self._shape = shape = self._results[0].shape
        outer = [f"i{axis}" if size > 1 else "0" for axis, size in enumerate(shape[:-1])]
        self._point = [*outer, "col"][: len(shape)]
        is_long = any(spec.size >= _LONG for spec in (*step.specs, *self._results))
        self._index = "wide" if is_long else "int"

    def lines(self) -> Iterable[str]:
        head, operands = self._head, self._operands
        if isinstance(head, Matmul | Windowed):
            body = list(self._in_lanes(head))
        else:
            columns = self._loop("col", self._columns, self._element())
            body = [*row_summary(head, self._point, *operands), *columns]
        for name, size in reversed(list(zip(self._point[:-1], self._shape, strict=False))):
            body = body if size == 1 else list(self._loop(name, size, body))
        return body

    def _loop(self, name: str, count: int, body: Iterable[str], step: int = 1) -> Iterator[str]:
        advance = f"++{name}" if step == 1 else f"{name} += {step}"
        return block(f"for ({self._index} {name} = 0; {name} < {count}; {advance})", body)

    def _element(self, reduced: str = "") -> Iterator[str]:
        """Yield the statements for one column. `reduced` is the first stage's value, if known."""
        running, point = list[Argument](), self._point
        for number, (stage, own) in enumerate([(self._head, self._operands), *self._stages]):
            if isinstance(stage, Split):
                running = running or own
                break
            operands = running + own
            [spec] = stage.infer(*(operand.spec for operand in operands))
            if reduced and not number:
                value = reduced
            elif isinstance(stage, Reduce):
                value = yield from middle_axis(stage, operands[0], point, self._index)
            else:
                value = element(stage, point, *operands)
            yield f"const {C_TYPES[spec.dtype]} value{number} = {value};"
            running = [variable_argument(f"value{number}", spec)]

        first = 0
        for number, spec in enumerate(self._results):
            own_point = [*point[:-1], f"col - {first}"] if first else point
            store = (
                f"{array_argument(f'out{number}', spec).at(own_point)} = {running[0].at(point)};"
            )
            is_own = f"if ({first} <= col && col < {first + spec.cols}) "
            yield is_own * (len(self._results) > 1) + store
            first += spec.cols

    def _in_lanes(self, kernel: Matmul | Windowed) -> Iterator[str]:
        """Yield the loops over one row's blocks of lanes."""
        x, [result] = self._operands[0], kernel.infer(*(each.spec for each in self._operands))
        lanes = lanes_of(kernel, x.spec, result)
        sums = [f"sum{lane}" for lane in range(lanes.width)]
        last, first = lanes.group_columns - lanes.width, "start"
        if lanes.group_columns % lanes.width:
            first = f"(start < {last} ? start : {last})"
        first += f" + group * {lanes.group_columns}" * (lanes.groups > 1)

        if isinstance(kernel, Pool):
            kind, start, terms, value = _pooling(kernel, x, self._point[0], sums)
        else:
            kind, start = "unsigned" if x.spec.dtype in INTEGERS else "float", "0"
            terms, value = list(self._products(kernel, lanes, sums)), "sums[col - first]"
        if isinstance(kernel, Windowed):
            terms = self._over_taps(kernel, terms)
        is_average = isinstance(kernel, Pool) and kernel.mode == "average"
        columns = f"for ({self._index} col = first; col < first + {lanes.width}; ++col)"
        body = [
            f"const {self._index} first = {first};",
            f"{kind} {', '.join(f'{name} = {start}' for name in sums + ['taps'] * is_average)};",
            *terms,
            f"const {kind} sums[] = {{{', '.join(sums)}}};",
            *block(columns, self._element(value)),
        ]
        blocks = self._loop("start", lanes.group_columns, body, lanes.width)
        return self._loop("group", lanes.groups, blocks) if lanes.groups > 1 else blocks

    def _products(
        self, kernel: Matmul | Windowed, lanes: Lanes, sums: Sequence[str]
    ) -> Iterator[str]:
        """Yield the statements that add the terms of one tap, or all terms, to each lane."""
        assert isinstance(kernel, Matmul | Conv)
        (x, w), point = self._operands, self._point
        depth = w.spec.shape[-2]
        if isinstance(kernel, Conv):
            channel = f"group * {depth}" if lanes.groups > 1 else "0"
            x_at = [point[0], "line", "pixel", "first" if lanes.is_channelwise else channel]
            w_at = ["down", "across", "0", "first"]
        else:
            x_at, w_at = [*point[:-1], "0"], [point[0], "0", "first"][-len(w.spec.shape) :]
        yield f"const {C_TYPES[x.spec.dtype]}* x = &{x.at(x_at)};"
        yield f"const {C_TYPES[w.spec.dtype]}* w = &{w.at(w_at)};"
        kind = "unsigned" if x.spec.dtype in INTEGERS else "float"

        def load(name: str, value: str, zero_point: int) -> str:
            return f"const {kind} {name} = ({kind}){value}{_less(zero_point)};"

        def statements(lane: int) -> list[str]:
            own = f"x{lane}" if lanes.is_channelwise else "xj"
            row = "" if lanes.is_channelwise else f"j * {w.spec.cols} + "
            return [
                *[load(own, f"x[{lane}]", kernel.x_zero_point)] * lanes.is_channelwise,
                load(f"w{lane}", f"w[{row}{lane}]", kernel.w_zero_point),
                f"const {kind} term{lane} = {own} * w{lane};",
                f"{sums[lane]} += term{lane};",
            ]

        terms = _interleaved(list(map(statements, range(lanes.width))))
        if not lanes.is_channelwise:
            terms = list(self._loop("j", depth, [load("xj", "x[j]", kernel.x_zero_point), *terms]))
        yield from terms

    def _over_taps(self, kernel: Windowed, body: list[str]) -> list[str]:
        """Return the body within loops over those taps that are not in the padding."""
        specs = [each.spec for each in self._operands]
        for axis, tap, place in ((1, "across", "pixel"), (0, "down", "line")):
            origin = (
                f"{self._point[axis + 1]} * {kernel.strides[axis]} - {kernel.padding[2 * axis]}"
            )
            found = [f"const {self._index} {place} = {origin} + {tap} * {kernel.dilations[axis]};"]
            if any(kernel.padding[2 * axis :][:2]):
                found.append(f"if ({place} < 0 || {place} >= {specs[0].shape[axis + 1]}) continue;")
            body = list(self._loop(tap, kernel.taps(*specs)[axis], found + body))
        return body


def _less(zero_point: int) -> str:
    return f" - ({zero_point})" if zero_point else ""


def _interleaved(lanes: Sequence[Sequence[str]]) -> list[str]:
    """Return the lanes' statements, with a few lanes taking turns.

    A simple pipeline stalls if a load or a product is used at once. Left to itself, GCC either does
    just that, or moves so many loads up that the sums no longer fit in registers.
    """
    few = (lanes[first : first + _TOGETHER] for first in range(0, len(lanes), _TOGETHER))
    return [statement for own in few for turn in zip(*own, strict=True) for statement in turn]


def _pooling(
    kernel: Pool, x: Argument, sample: str, sums: Sequence[str]
) -> tuple[str, str, list[str], str]:
    """Return a pool's type of lane, their first value, one tap's statements, and its result."""
    dtype, total = x.spec.dtype, "sums[col - first]"
    kind, start, update = "float", "0", "{sum} += {x};"
    if dtype in INTEGERS:
        low, high = limits(dtype)
        is_short = kernel.mode == "max" or 4 * (high - low) * math.prod(kernel.size) < 2**31
        kind = "int" if is_short else "wide"
        if kernel.mode == "max":
            start, update = f"{low + 1} - 1", "if ({x} > {sum}) {sum} = {x};"
    elif kernel.mode == "max":
        # The second test lets a NaN through, as NumPy does.
        start, update = "-INFINITY", "if ({x} > {sum} || {x} != {x}) {sum} = {x};"
    lanes = [
        [
            f"const {kind} x{lane} = ({kind})x[{lane}]{_less(kernel.x_zero_point)};",
            update.format(sum=name, x=f"x{lane}"),
        ]
        for lane, name in enumerate(sums)
    ]
    pointer = f"const {C_TYPES[dtype]}* x = &{x.at([sample, 'line', 'pixel', 'first'])};"
    terms = [pointer, *_interleaved(lanes)]
    if kernel.mode == "average":
        return kind, start, [*terms, "++taps;"], rounded_mean(total, "taps", dtype)
    return kind, start, terms, total
