"""A product's forms call by call: what the e-graph's splits and pads mean.

An atom's hardware loops walk these calls by themselves, so a design on the front holds one
operation for all of them. Lowering a form spells the calls out, and can mix several atoms.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeAlias

from codesign.hardware.tiling import Tiling
from codesign.ir.draft import Draft
from codesign.ir.kernels import layout
from codesign.ir.kernels.arithmetic import Add, Matmul
from codesign.rewrites.saturate import ClassId, EGraph
from codesign.schedule.steps import placement_tags
from codesign.search.terms import extents
from tests.support.drafts import apply_tagged


class Invoke(NamedTuple):
    """One call of the datapath that `site` names."""

    site: str


class Pad(NamedTuple):
    axis: str
    size: int
    inner: "Form"


class Split(NamedTuple):
    """Pieces of `size` in the form `head`, and then the last piece in the form `tail`."""

    axis: str
    size: int
    head: "Form"
    tail: "Form"


Form: TypeAlias = Invoke | Pad | Split

# Where each axis of a product lies in x, in w and in the result.
_POSITIONS = {"m": (0, None, 0), "k": (1, 0, None), "n": (None, 1, 1)}


def forms(egraph: EGraph, box: ClassId, sites: Collection[str]) -> Iterator[Form]:
    """Every form of a box that calls only those datapaths. There can be very many."""
    for op, args in egraph.classes[box]:
        if op == "Invoke" and args[0] in sites:
            yield Invoke(args[0])
        elif op == "Single":
            yield from forms(egraph, args[0], sites)
        elif op == "Pad":
            axis, _, inner = args
            size = extents(egraph, inner)[axis]
            yield from (Pad(axis, size, form) for form in forms(egraph, inner, sites))
        elif op == "Split":
            axis, _, head, tail = args
            for pair in product(forms(egraph, head, sites), forms(egraph, tail, sites)):
                yield Split(axis, extents(egraph, head)[axis], *pair)


def lower_form(
    draft: Draft, form: Form, kernel: Matmul, x: str, w: str, units: Mapping[str, str]
) -> str:
    """Add the product of the matrices `x` and `w`. `units` gives the unit for each site."""
    sizes = dict(zip("mkn", (*draft.specs[x].shape, draft.specs[w].cols), strict=True))
    if isinstance(form, Invoke):
        tags = placement_tags(units[form.site], Tiling("mnk", **sizes))
        return apply_tagged(draft, kernel, [x, w], tags, form.site)[0]

    in_x, in_w, in_result = _POSITIONS[form.axis]
    extent = sizes[form.axis]
    if isinstance(form, Pad):
        x = _pad(draft, x, in_x, form.size - extent, kernel.x_zero_point)
        w = _pad(draft, w, in_w, form.size - extent, kernel.w_zero_point)
        return _slice(
            draft, lower_form(draft, form.inner, kernel, x, w, units), in_result, 0, extent
        )

    pieces = []
    for start in range(0, extent, form.size):
        end = min(start + form.size, extent)
        operands = _slice(draft, x, in_x, start, end), _slice(draft, w, in_w, start, end)
        inner = form.tail if end == extent else form.head
        pieces.append(lower_form(draft, inner, kernel, *operands, units))
    if in_result is None:
        return reduce(lambda total, piece: draft.apply(Add(), [total, piece])[0], pieces)
    return draft.apply(layout.Concat(in_result), pieces)[0]


def _slice(draft: Draft, matrix: str, axis: int | None, start: int, end: int) -> str:
    if axis is None:
        return matrix
    low, high = [0, 0], list(draft.specs[matrix].shape)
    low[axis], high[axis] = start, end
    return draft.apply(layout.Slice(tuple(low), tuple(high)), [matrix])[0]


def _pad(draft: Draft, matrix: str, axis: int | None, count: int, value: int) -> str:
    if axis is None:
        return matrix
    after = (0, count) if axis else (count, 0)
    return draft.apply(layout.Pad((0, 0), after, value), [matrix])[0]
