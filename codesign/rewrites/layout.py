"""The rules that change how tensors are laid out. Each keeps every integer exactly.

They need more of a kernel than egglog's facts say, such as where its elements come from. So they
are matched here, on the origins of tensors, and what they find enters the e-graph as equalities.
Nothing is replaced: the search chooses among the forms.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from codesign.base.errors import InputError
from codesign.ir.dtypes import INTEGERS, Spec
from codesign.rewrites import moves, windows
from codesign.rewrites.origins import Term, Terms

_SPARE_TENSORS = 200  # rules may add this many, and four times as many as there were


class LayoutRule(NamedTuple):
    """`rewrite` gives another form of a tensor, or None."""

    name: str
    rewrite: Callable[[Terms, Term], Term | None]
    supersedes: bool = False  # the old form is never the better one on an atom
    is_final: bool = False  # no rule looks at what it makes
    suits_streams: bool = False  # a layer pipeline may gain by it too


LAYOUT_RULES = (
    LayoutRule("pad-joins-window", windows.pad_joins_window, supersedes=True),
    LayoutRule("filter-as-product", windows.filter_as_product),
    LayoutRule("stride-as-slice", windows.stride_as_slice, is_final=True),
    LayoutRule("planes-as-filter", windows.planes_as_filter, is_final=True),
    LayoutRule("space-to-depth", windows.space_to_depth),
    LayoutRule("two-pixels-at-once", partial(windows.pixels_at_once, 2), is_final=True),
    LayoutRule("four-pixels-at-once", partial(windows.pixels_at_once, 4), is_final=True),
    LayoutRule("maximum-in-two-passes", windows.maximum_in_two_passes, suits_streams=True),
    LayoutRule("sum-as-product", windows.sum_as_product),
    LayoutRule("mean-as-product", windows.mean_as_product, is_final=True),
    LayoutRule("mean-as-filter", windows.mean_as_filter, is_final=True),
    LayoutRule("slice-of-product", moves.slice_of_product, suits_streams=True),
    LayoutRule("pointwise-before-upsample", moves.pointwise_before_upsample, suits_streams=True),
    LayoutRule("elementwise-before-layout", moves.elementwise_before_layout, suits_streams=True),
    LayoutRule("layouts-cancel", moves.layouts_cancel, suits_streams=True),
    LayoutRule("broadcast-as-view", moves.broadcast_as_view),
    LayoutRule("copy-on-atom", moves.copy_on_atom, is_final=True),
)


class Relaid(NamedTuple):
    """What the rules found. Tensors go by their numbers."""

    equal: list[tuple[int, int]]
    superseded: set[int]
    is_complete: bool


def relaid(terms: Terms, rules: Sequence[LayoutRule]) -> Relaid:
    """Try each rule on every tensor, those that rules make included."""
    found, most = Relaid([], set(), True), 5 * len(terms.origins) + _SPARE_TENSORS
    final = {rule.name for rule in rules if rule.is_final}
    for number, origin in enumerate(terms.origins):  # the list grows meanwhile
        if len(terms.origins) > most:
            return found._replace(is_complete=False)
        specs = origin.spec, *origin.specs
        is_dense = all(type(spec) is Spec and spec.dtype in INTEGERS for spec in specs)
        if not (origin.kernel and is_dense) or origin.fixed or origin.rule in final:
            continue
        root, terms.label = terms.term(number), origin.label
        for rule in rules:
            terms.rule, other = rule.name, None
            with suppress(InputError):  # the new form passes a limit of some kernel's
                other = rule.rewrite(terms, root)
            if other and other.number != number:
                terms.stands_for(other, root)
                found.equal.append((number, other.number))
                if rule.supersedes:
                    found.superseded.add(number)
                    break
    return found
