"""The form in which a product's factors reach the vector loops, and packing its weights so."""

from collections.abc import Iterator
from typing import NamedTuple

from codesign.base.numbers import round_up
from codesign.ir.dtypes import BYTES
from codesign.software.body import Body
from codesign.software.ccode.lines import block
from codesign.software.statements import Statement


class Factors(NamedTuple):
    """The C types of both factors, and the function that multiplies vectors of them."""

    name: str
    x_type: str
    w_type: str
    size: int  # of either, in bytes
    adder: str

    @property
    def vector(self) -> str:
        return "Floats" if self.name == "float" else "Words"


FLOATS = Factors("float", "float", "float", 4, "add_floats")
WORDS = Factors("unsigned", "unsigned", "unsigned", 4, "add_words")
SHORTS = Factors("short", "short", "short", 2, "add_pairs")
# The activations' zero point does not fit in these. Each sum starts with what makes up for it.
QUADS = Factors("byte", "unsigned char", "signed char", 1, "add_quads")


def factors_of(statement: Statement, *, has_byte_dots: bool) -> Factors:
    """Return the narrowest form that holds a product's factors exactly."""
    kernel, x, w = statement.product, statement.x.spec.dtype, statement.w.spec.dtype
    assert kernel is not None
    if has_byte_dots and x in BYTES and (w, kernel.w_zero_point) in (("int8", 0), ("uint8", 128)):
        return QUADS
    both = (x, kernel.x_zero_point), (w, kernel.w_zero_point)
    if all(dtype in BYTES or (dtype, zero) == ("int16", 0) for dtype, zero in both):
        return SHORTS
    return FLOATS if x == "float32" else WORDS


def less(value: str, zero_point: int, factors: Factors) -> str:
    """Return an element less a zero point, as C."""
    if not zero_point:
        return value
    return f"{value} - {zero_point % 2**32}u" if factors is WORDS else f"{value} - ({zero_point})"


def x_offset(statement: Statement, factors: Factors) -> int:
    """Return what is taken from each activation as it is staged."""
    assert statement.product is not None
    if factors is QUADS:
        return -128 * (statement.x.spec.dtype == "int8")
    return statement.product.x_zero_point


class Packing(NamedTuple):
    """Weights lie in panels of `width` columns, term by term, with `together` terms side by side.

    The terms come in `runs` whose activations are neighbours. Each is padded with zero weights to a
    multiple of `together`. The starts of the sums follow the last panel, if the factors need them.
    """

    factors: Factors
    together: int
    runs: int
    run: int  # its terms
    width: int

    @property
    def padded_run(self) -> int:
        return int(round_up(self.run, self.together))

    @property
    def depth(self) -> int:
        return self.runs * self.padded_run

    def at(self, term: str, column: str) -> str:
        """Return the position of a weight. `column` counts from the first that was packed."""
        together, depth, width = self.together, self.depth, self.width
        panel = f"({column}) / {width} * {depth * width}LL + ({column}) % {width} * {together}"
        return f"{panel} + ({term}) / {together} * {together * width}LL + ({term}) % {together}"

    def starts(self, columns: int) -> str:
        """Return the address of the starts, given how many columns there is room for."""
        return f"(unsigned*)(packed + {round_up(columns, self.width) * self.depth}LL)"

    def bytes(self, columns: int) -> int:
        each = self.depth * self.factors.size + 4 * (self.factors is QUADS)
        return int(round_up(columns, self.width) * each)


def pack_weights(body: Body, packing: Packing, first: str, count: str, room: int) -> Iterator[str]:
    """Yield C that fills `packed`, which has `room` for so many columns, from the `first` on.

    The rest of the last panel is zero, as is a term that only pads a run.
    """
    statement, (factors, together, _, run, width) = body.statement, packing
    assert statement.product is not None
    weight = body.w_at("term", f"{first} + panel + i")
    value, place = less(weight, statement.product.w_zero_point, factors), f"to[i * {together}]"
    target = f"packed + panel * {packing.depth} + {packing.at('t', '0')}"
    rows = [
        f"{factors.w_type}* restrict to = {target};",
        f"const wide filled = within < {run} ? at_most({width}, {count} - panel) : 0;",
        f"if (filled == {width}) for (int i = 0; i < {width}; ++i) {place} = {value};",
        f"else for (int i = 0; i < {width}; ++i) {place} = i < filled ? {value} : 0;",
    ]
    if factors is QUADS:
        zero = statement.product.x_zero_point - x_offset(statement, factors)
        yield f"unsigned* restrict starts = {packing.starts(room)};"
        yield f"memset(starts, 0, {4 * round_up(room, width)});"
        rows.append(f"for (int i = 0; i < {width}; ++i) starts[panel + i] -= {zero} * {place};")
    terms = [
        f"const wide within = t % {packing.padded_run};",
        f"const wide term = t / {packing.padded_run} * {run} + within;",
        *block(f"for (wide panel = 0; panel < {count}; panel += {width})", rows),
    ]
    yield from block(f"for (wide t = 0; t < {packing.depth}; ++t)", terms)
