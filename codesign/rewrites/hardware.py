"""Building blocks for the rewrites from software to hardware that each atom brings."""

from codesign.rewrites.rule import Rule

MAX_TAPS = 255  # that an instruction can count along one axis of a window


def invoke_rule(kind: str) -> Rule:
    """A tile with exactly the shape of the atom's datapath is one call of it."""
    return Rule(
        name=f"{kind}-invoke",
        pattern=f'(= it (Exact family m k n)) (datapath "{kind}" site family most-m k n)',
        guard="(<= m most-m)",
        result="(Invoke site m)",
    )


def staging_rule(kind: str, *, family: str, pattern: str = "", guard: str = "") -> Rule:
    """A kernel runs block by block through the scratchpads, `tm` by `tk` by `tn` at a time.

    `pattern` and `guard` may use those, the extents `m`, `k` and `n`, and the byte limits
    `most-activations` and `most-weights`.
    """
    # The orders differ only if both loops repeat. Then a split reduction reloads both operands in
    # either, and with the columns outside it at least keeps their tables.
    repeat = "(and (bool-< tm m) (bool-< tn n))"
    by_rows = f"(and (bool-= rows-first 1) (or (bool-= tk k) (not {repeat})))"
    distinct = f"(guard (or {by_rows} (and (bool-= rows-first 0) {repeat})))"
    return Rule(
        name=f"{kind}-stage",
        pattern=f"""(blocking it core chain "{family}" type m k n tm tk tn taps)
            (operand-type "{kind}" type) {pattern}
            (block-bytes most-activations most-weights) (loop-order order rows-first)""",
        guard=f"(<= (* tm tn) most-activations) {distinct} {guard}",
        result="(Staged order tm tk tn taps core chain)",
    )
