"""How a scan skips: it gallops, so that a short fibre passes a long one in logarithmic time."""

from codesign.software.streams.code import ONE, Code, Expr, If, Set, While, call, lines

AT, END, BOUND, STEP = map(Expr, ("at", "end", "bound", "step"))


def gallop() -> Code:
    """From `at`, whose coordinate is below the bound, to the first position that has none such."""
    ahead = AT + STEP
    is_below = (ahead < END) & (call("coordinate", Expr("crd"), Expr("bytes"), ahead) < BOUND)
    return [
        Set(STEP, ONE),
        While([], is_below, [Set(AT, ahead), Set(STEP, STEP + STEP)]),
        While([], STEP > ONE, [Set(STEP, STEP // Expr("2")), If(is_below, [Set(AT, ahead)])]),
        Set(AT, AT + ONE),
    ]


def skip_function() -> str:
    head = "KERNEL_HELPER wide skip(const void* crd, int bytes, wide at, wide end, wide bound) {"
    body = "wide step;", *lines(gallop(), simd=False), "return at;"
    return "\n  ".join([head, *body]) + "\n}\n"
