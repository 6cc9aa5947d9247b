"""An obligation for each rewrite rule."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from codesign.atoms import KINDS
from codesign.base.errors import InputError
from codesign.rewrites import patterns, soundness
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import RULES
from codesign.toolflow.proofs import addresses, boxes, values
from codesign.toolflow.proofs.bands import band_obligation
from codesign.toolflow.proofs.egglog import Read
from codesign.toolflow.proofs.epilogues import fused_stages
from codesign.toolflow.proofs.indexed import indexed_obligations
from codesign.toolflow.proofs.obligation import TESTED, Obligation, Refuted
from codesign.toolflow.proofs.rearranging import layout_obligations

_SLIDING = "for all sizes, strides, dilations and paddings, along each axis"
_SLIDES = addresses.WINDOWS, f"its loops read each window, {_SLIDING}"
_WINDOWS = {
    **dict.fromkeys(("conv", "pool", "depthwise"), _SLIDES),
    "swap": (addresses.SWAPS, "its loops read the transposed element, for all sizes"),
}
_MATRIX = addresses.MATRICES, "its loops read the block's rows and weights, for all sizes"


def rule_obligations() -> Iterator[Obligation]:
    """Yield each rule's obligation. A rule of an unknown sort has none, and the tests fail."""
    once = cache(lambda lemma: lemma())

    def both(check: Callable[[], object], lemma: Any) -> Callable[[], object]:
        return lambda: (check(), lemma and once(lemma))

    for rule in (*RULES, *(rule for kind in KINDS.values() for rule in kind.rules())):
        if found := _sort_of(rule):
            claim, check, lemma = found
            yield Obligation(f"rule/{rule.name}", claim, both(partial(check, rule), lemma))
    for pattern in patterns.shipped_rules():
        claim = "both sides sum the same terms, for all sizes and int32 values"
        yield Obligation(f"rule/{pattern.name}", claim, partial(values.same_pattern, pattern))
    of_atoms = (pattern for kind in KINDS.values() for pattern in kind.patterns())
    for pattern in (*patterns.ADDED.values(), *of_atoms):
        claim = "both sides give the same bits, on random shapes and values"
        yield Obligation(f"rule/{pattern.name}", claim, partial(_tested, pattern), TESTED)
    yield from indexed_obligations()
    yield from layout_obligations()
    yield band_obligation()


def _sort_of(rule: Rule) -> tuple[str, Callable[[Rule], object], Any] | None:
    """Return a rule's claim, the check of its text and a lemma on our code, by what it matches."""
    read = Read(rule)
    match read.query[0][0]:
        case "=":
            return "both sides have each point once, for all sizes", boxes.same_points, None
        case "stageable":
            claim = "its blocks partition each axis, for all sizes"
            return claim, boxes.same_kernel_in_blocks, addresses.BLOCKS
        case "window-op":
            lemma, claim = _WINDOWS.get(read.query[0][1].strip('"'), _MATRIX)
            return claim, boxes.same_window_as_box, lemma
        case "pointwise-op":
            check = partial(boxes.same_fact, matched="pointwise-op", recorded="product-op")
            claim = "each pixel reads only itself, for all windows that it takes"
            return claim, check, addresses.POINTWISE
        case "contiguous-taps":
            check = partial(boxes.same_fact, matched="contiguous-taps", recorded="run-taps")
            return f"one run reads a line's taps, {_SLIDING}", check, addresses.PACKED_TAPS
        case "original" | "product":
            claim = "both sides sum the same terms, for all sizes and integers"
            return claim, values.same_products, None
        case "applies":
            claim = "it applies the same stages, which wrap and round as one epilogue"
            return f"{claim}, for all values", values.same_stages, fused_stages
        case "sibling" | "merged" | "holds":
            claim = "each value is its own columns of the merged one, for all sizes"
            return claim, values.same_columns, None
    return None


def _tested(rule: patterns.PatternRule) -> None:
    try:
        soundness.check_rule(rule)
    except InputError as error:
        raise Refuted(str(error)) from error
