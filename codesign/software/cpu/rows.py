"""Innermost loops along a row that have no product: pools, and results too large for the caches."""

from collections.abc import Iterator

from codesign.ir.dtypes import INTEGERS, limits
from codesign.ir.kernels.windows import Pool
from codesign.software.body import Body
from codesign.software.ccode.elements import C_TYPES, literal
from codesign.software.ccode.lines import block
from codesign.software.ccode.reductions import rounded_mean, tap_lines

STREAMED_RUN = 64  # elements
_POOLED_RUN = 256  # channels
_FEW_TAPS = 2**13  # twice the sum of so many 16-bit values still fits in 32 bits


def pooled(body: Body, first: str, end: str) -> Iterator[str]:
    """Yield C for `end` columns of a pool's row, from the `first` on.

    The loop over the channels is within that over the taps, so that it vectorises.
    """
    op = body.statement.ops[0]
    pool, x, point = op.kernel, body.argument(op, 0), body.point(op)
    assert isinstance(pool, Pool)
    dtype, (down, across) = x.spec.dtype, pool.size
    is_integer, is_narrow = dtype in INTEGERS, dtype != "int32" and down * across <= _FEW_TAPS
    kind, start = "float" if not is_integer else "int" if is_narrow else "wide", "0"
    step = f"totals[i] + from[i] - ({pool.x_zero_point})" if is_integer else "totals[i] + from[i]"
    if pool.mode == "max":
        kind, start = (
            C_TYPES[dtype],
            literal(limits(dtype)[0] if is_integer else -float("inf"), dtype),
        )
        lets_nan_through = "" if is_integer else " || from[i] != from[i]"
        step = f"from[i] > totals[i]{lets_nan_through} ? from[i] : totals[i]"
    tap = [
        *tap_lines(pool, x, point, ("down", "across")),
        f"const {C_TYPES[dtype]}* from = &{x.at([point[0], 'line', 'pixel', f'{first} + part'])};",
        f"for (wide i = 0; i < count; ++i) totals[i] = {step};",
        "++taps;",
    ]
    taps = "taps" if any(pool.padding) else str(down * across)
    total = rounded_mean("totals[i]", taps, dtype) if pool.mode == "average" else "totals[i]"
    each = [f"const wide col = {first} + part + i;", *body.element_lines(total)]
    line = block(f"for (wide across = 0; across < {across}; ++across)", tap)
    part = [
        f"const wide count = at_most({_POOLED_RUN}, {end} - part);",
        f"{kind} totals[{_POOLED_RUN}];",
        f"{'int' if is_narrow else 'wide'} taps = 0;",
        f"for (wide i = 0; i < count; ++i) totals[i] = {start};",
        *block(f"for (wide down = 0; down < {down}; ++down)", line),
        *block("for (wide i = 0; i < count; ++i)", each),
    ]
    return block(f"for (wide part = 0; part < {end}; part += {_POOLED_RUN})", part)


def streamed(body: Body, first: str, end: str) -> Iterator[str]:
    """Yield C for `end` columns of a row, from the `first` on, that stores past the caches."""
    statement, run = body.statement, STREAMED_RUN
    at = f"row * {statement.n} + {first} + part"

    def each(count: str, target: str = "") -> Iterator[str]:
        lines = [f"const wide col = {first} + part + i;", *body.element_lines(target=target)]
        return block(f"for (wide i = 0; i < {count}; ++i)", lines)

    fetches = (body.names[key] for key in body.streamed)
    whole = [
        f"{C_TYPES[statement.result.spec.dtype]} results[{run}];",
        *(f"fetch_ahead({name} + {at}, {run} * sizeof *{name});" for name in fetches),
        *each(str(run), "results[i]"),
        f"stream_lines(out + {at}, results, sizeof results);",
    ]
    part = [
        f"const wide past_line = (size_t)(out + {at}) % 64 / sizeof *out;",
        f"count = at_most({run} - past_line, {end} - part);",
        *block(f"if (count == {run})", whole),
        *block("else", each("count")),
    ]
    return block(f"for (wide part = 0, count; part < {end}; part += count)", part)
