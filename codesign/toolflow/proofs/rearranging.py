"""The layout rules give the same terms, on every small graph of the sort that each one matches."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec, limits
from codesign.ir.fixed_point import inverse_parts, rescale
from codesign.ir.kernels.arithmetic import Add, Bias, Matmul, Requantize
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply
from codesign.ir.kernels.rows import FixedNormalize
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload
from codesign.rewrites import windows
from codesign.rewrites.layout import LAYOUT_RULES, LayoutRule
from codesign.rewrites.source import Source
from codesign.toolflow.proofs.obligation import BOUNDED, Obligation, Refuted, shadowed
from codesign.toolflow.proofs.symbols import Symbols

_ZEROS: dict[str, Any] = {"x_zero_point": 3, "w_zero_point": 5}
_FEW_TAPS = 3  # in place of an instruction's limit, so that small filters are past it


class _Sketch(Draft):
    """A small graph. Only the indices of its gathers have values that matter."""

    def given(self, *shape: int) -> str:
        return self.input(f"x{len(self.nodes)}", Spec(shape, "int8"))

    def fixed(self, *shape: int, dtype: str = "int8", value: int = 1) -> str:
        return self.constant(np.full(shape, value, dtype))

    def layer(self, x: str, taps: int = 1, filters: int = 3, *, per_channel: bool = True) -> str:
        """Add a convolution with all the stages of an epilogue."""
        w = self.fixed(taps, taps, self.specs[x].cols, filters)
        sums = self.op(Conv(padding=(taps - 1, 0, taps - 1, 0), **_ZEROS), x, w)
        sums = self.op(Bias(), sums, self.fixed(filters, dtype="int32"))
        return self.table(self.scaled(sums, per_channel=per_channel))

    def scaled(self, x: str, *, per_channel: bool) -> str:
        shape = self.specs[x].shape[-1:] if per_channel else ()
        return self.op(
            Requantize("int8", "even"), x, *(self.fixed(*shape, dtype="int32") for _ in "ab")
        )

    def table(self, x: str) -> str:
        return self.op(Lookup(), x, self.fixed(256))


def _padded(
    g: _Sketch, mode: str, value: int, before: Any, after: Any, own: int, stride: int
) -> str:
    x = g.op(Pad(before, after, value), g.given(1, 2, 3, 2))
    motion: dict[str, Any] = {"strides": (stride, 1), "padding": (own, 0, 0, own)}
    if mode == "conv":
        return g.op(Conv(**motion, **_ZEROS), x, g.fixed(2, 3, g.specs[x].cols, 1))
    return g.op(Pool(mode=mode, size=(2, 3), x_zero_point=3 * (mode == "sum"), **motion), x)


def _filtered(g: _Sketch, size: Any, taps: Any, strides: Any, padding: Any) -> str:
    conv = Conv(strides=strides, padding=padding, **_ZEROS)
    return g.op(conv, g.given(2, *size, 2), g.fixed(*taps, 2, 1))


def _thin(g: _Sketch, width: int, taps: Any, strides: Any, padding: Any, per_channel: bool) -> str:
    conv = Conv(strides=strides, padding=padding, **_ZEROS)
    sums = g.op(conv, g.given(2, 3, width, 2), g.fixed(*taps, 2, 2))
    return g.scaled(g.op(Bias(), sums, g.fixed(2, dtype="int32")), per_channel=per_channel)


def _maximum(g: _Sketch, size: Any, strides: Any, padding: Any) -> str:
    return g.op(Pool(mode="max", size=size, strides=strides, padding=padding), g.given(1, 7, 6, 1))


def _pooled(mode: str, g: _Sketch, shape: Any, size: Any, padding: Any) -> str:
    pool = Pool(mode=mode, size=size, padding=padding, x_zero_point=3 * (mode == "sum"))
    return g.op(pool, g.given(*shape))


def _transposed(g: _Sketch, shape: Any, axes: Any) -> str:
    return g.op(Transpose(axes), g.given(*shape))


def _sliced(g: _Sketch, taps: int, ending: str, lines: range, channels: range) -> str:
    x = g.given(1, 3, 2, 3)
    y = g.layer(x, taps, per_channel=ending != "one scale")
    if ending == "residual":
        y = g.op(Add(), x, y)
    if ending == "norm":
        y = g.scaled(g.op(FixedNormalize(), y, g.fixed(dtype="int32")), per_channel=False)
        y = g.op(Matmul(**_ZEROS), y, g.fixed(3, 3))
    return g.op(Slice.taking([range(1), lines, range(2), channels]), y)


def _after(g: _Sketch, x: str, work: str) -> str:
    if work == "layer":
        return g.layer(x)
    x = g.table(x)
    return x if work == "table" else g.scaled(x, per_channel=work == "scales")


def _upsampled(g: _Sketch, how: Any, work: str) -> str:
    x = g.given(1, 2, 1, 2)
    if how == "broadcast":
        return _after(g, g.op(Broadcast((2, 2, 2, 2)), x), work)
    for axis in how:
        x = g.op(Gather(axis), x, g.constant(np.array([0, 0, 1, 1, 0], np.int32)))
    return _after(g, x, work)


def _rearranged(g: _Sketch, how: Any, work: str) -> str:
    x = g.given(2, 3, 2, 2)
    if isinstance(how, tuple):
        return _after(g, g.op(Transpose(how), x), work)
    return _after(g, g.op(Concat(how), x, g.given(2, 3, 2, 2)), work)


def _undone(g: _Sketch, first: Any, second: Any) -> str:
    x = g.given(2, 2, 2)
    for kernel in (first, second):
        x = g.op(kernel, *[x, g.given(*g.specs[x].shape)][: 1 + isinstance(kernel, Concat)])
    return x


def _broadcast(g: _Sketch, kernel: Any, x: Any, y: Any) -> str:
    return g.op(kernel, g.given(*x), g.given(*y))


class _Cases(NamedTuple):
    """A graph for each combination of `values`, and in words how far those go."""

    build: Callable[..., str]
    values: tuple[Any, ...]
    bound: str


_SIDES = [(0, 0, 0, 0), (0, 1, 0, 0), (0, 2, 1, 0), (0, 0, 0, 1), (1, 0, 0, 0)]
_STRIDES = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2)]
_PADDINGS = [(0, 0, 0, 0), (1, 1, 1, 1), (0, 1, 2, 0), (2, 0, 0, 3)]
_FILTERS = _Cases(
    _filtered,
    (
        [(1, 6), (3, 4), (6, 1), (5, 5)],
        [(1, 4), (1, 6), (3, 1), (3, 4), (4, 1), (2, 2), (3, 3)],
        _STRIDES,
        _PADDINGS,
    ),
    "images of up to 30 pixels, 7 filters, 5 strides and 4 paddings",
)
_THIN = _Cases(
    _thin,
    ([7, 8], [(1, 1), (2, 3)], _STRIDES[:4], _PADDINGS, [False, True]),
    "lines of 7 and 8 pixels, 2 filters, 4 strides and 4 paddings",
)
_POOLS = (
    ([(1, 3, 2, 1), (2, 3, 2, 3), (2, 1, 5, 2)], [(3, 2), (1, 5), (2, 2)], _PADDINGS),
    "3 batches of images, 3 windows and 4 paddings",
)
_RANGES = [range(3), range(1), range(1, 3), range(2, 3), range(0, 3, 2)]
_WORK = "layer", "table", "scale", "scales"
_MOVES = [
    *map(Transpose, permutations(range(3))),
    *map(Concat, range(3)),
    Pad((0, 1, 0), (1, 0, 1)),
    *(
        Slice(start, tuple(np.add(start, 2).tolist()))
        for start in ((0, 0, 0), (0, 1, 0), (0, 0, 2))
    ),
]
_SHAPES = [(), (2,), (3, 1), (2, 1, 2), (2, 3, 1), (2, 3, 2)]
CASES = {
    "pad-joins-window": _Cases(
        _padded,
        (["conv", "max", "sum", "average"], [3, -128], _SIDES, _SIDES[:3], [0, 1], [1, 2]),
        "every sort of window, with pads of up to 2",
    ),
    "filter-as-product": _FILTERS,
    "space-to-depth": _FILTERS,
    "two-pixels-at-once": _THIN,
    "four-pixels-at-once": _THIN,
    "maximum-in-two-passes": _Cases(
        _maximum, ([(4, 4), (5, 5), (7, 4)], _STRIDES, _PADDINGS), "windows of up to 7 by 5"
    ),
    "sum-as-product": _Cases(partial(_pooled, "sum"), *_POOLS),
    "mean-as-product": _Cases(partial(_pooled, "average"), *_POOLS),
    "mean-as-filter": _Cases(partial(_pooled, "average"), *_POOLS),
    "stride-as-slice": _Cases(
        _filtered,
        ([(3, 4), (5, 5)], [(1, 1), (1, 4)], _STRIDES, _PADDINGS),
        "5 strides and 4 paddings",
    ),
    "planes-as-filter": _Cases(
        _transposed,
        ([(1, 3, 2, 8), (2, 2, 4, 2), (2, 4, 1, 16)], list(permutations(range(4)))),
        "3 tensors, in every order of their axes",
    ),
    "slice-of-product": _Cases(
        _sliced,
        ([1, 2], ["table", "one scale", "residual", "norm"], _RANGES, _RANGES),
        "25 slices of 8 layers",
    ),
    "pointwise-before-upsample": _Cases(
        _upsampled, (["broadcast", [1], [1, 2], [3]], _WORK), "4 upsamples before 4 chains"
    ),
    "elementwise-before-layout": _Cases(
        _rearranged,
        ([*permutations(range(4)), *range(4)], _WORK),
        "tensors of 4 axes, and 4 chains",
    ),
    "layouts-cancel": _Cases(_undone, (_MOVES, _MOVES), "pairs of 13 rearrangements"),
    "broadcast-as-view": _Cases(
        _broadcast, ([Add(), Multiply(3, 5)], _SHAPES, _SHAPES), "pairs of 6 shapes"
    ),
    "copy-on-atom": _Cases(_undone, (_MOVES, _MOVES), "pairs of 13 rearrangements"),
}


def layout_obligations() -> Iterator[Obligation]:
    for rule in LAYOUT_RULES:
        claim = f"both sides are the same terms, for all values; on {CASES[rule.name].bound}"
        yield Obligation(f"rule/{rule.name}", claim, partial(_same_terms, rule), BOUNDED)
    claim = f"scaling any sum of up to {windows.FEW_PIXELS} bytes gives their mean, rounded alike"
    yield Obligation("arithmetic/mean-by-scale", claim, mean_by_scale, BOUNDED)


def mean_by_scale() -> None:
    for count in range(1, windows.FEW_PIXELS + 1):
        sums = np.arange(limits("int8")[0] * count, limits("uint8")[1] * count + 1)
        means = np.sign(sums) * ((2 * abs(sums) + count) // (2 * count))
        multiplier, shift = map(np.array, inverse_parts(count))
        if not np.array_equal(rescale(sums, multiplier, shift, "away"), means):
            raise Refuted(f"the two differ for {count} bytes")


def rewritten(rule: LayoutRule) -> Iterator[tuple[tuple[Any, ...], Source]]:
    """Yield the values of each of a rule's cases in which it applies, with what it made."""
    for values in product(*CASES[rule.name].values):
        with suppress(InputError):  # not every combination is a graph
            sketch = _Sketch()
            sketch.output("y", CASES[rule.name].build(sketch, *values))
            workload = sketch.finish_pruned(rule.name)
            with shadowed([windows], MAX_TAPS=_FEW_TAPS, _SMALL_IMAGE=0, _MANY_PIXELS=0):
                source = Source(workload, layout_rules=[rule])
            if source.equal:
                yield values, source


def _same_terms(rule: LayoutRule) -> None:
    count = 0
    for values, source in rewritten(rule):
        terms, count = _terms_of(source, source.workload), count + 1
        if any(not np.array_equal(terms[a].ravel(), terms[b].ravel()) for a, b in source.equal):
            raise Refuted(f"the two sides differ for {values}")
    if not count:
        raise Refuted("none of its cases brings it about")


def _terms_of(source: Source, workload: Workload) -> list[Array]:
    symbols, terms = Symbols(), list[Array]()
    for origin in source.origins:
        if origin.kernel is None:
            terms.append(symbols.fresh(origin.spec))
            continue
        pairs = zip(origin.operands, origin.specs, strict=True)
        operands = [terms[number].reshape(spec.shape) for number, spec in pairs]
        if isinstance(origin.kernel, Gather):
            operands[1] = workload.folded[source.origins[origin.operands[1]].tensor]
        terms.append(symbols.apply(origin.kernel, origin.specs, operands))
    return terms
