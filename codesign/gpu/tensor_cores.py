"""A warp's tile of a product of bytes, by `mma.sync`.

The instruction knows no zero points. The sums of each row and column that make up for them come
from the same instruction, against ones.
"""

from collections.abc import Iterable, Iterator

from codesign.base.numbers import ceil_div
from codesign.gpu.staging import Tile
from codesign.software.ccode.lines import block
from codesign.software.nest import Loop, Nest

ROWS, COLS, TERMS = 16, 8, 32
ONES = "0x01010101u"


def unrolled(name: str, count: int, lines: Iterable[str]) -> Iterator[str]:
    yield "#pragma unroll"
    yield from block(f"for (int {name} = 0; {name} < {count}; ++{name})", lines)


class WarpTile:
    def __init__(self, nest: Nest, leaf: tuple[Loop, ...], x: Tile, w: Tile) -> None:
        self._leaf, self._x, self._w = leaf, x, w
        self._down, self._across, self._deep = (
            int(ceil_div(nest.reach(axis, leaf), unit))
            for axis, unit in zip("mnk", (ROWS, COLS, TERMS), strict=True)
        )

    @property
    def sums(self) -> int:
        """That a thread holds."""
        return 4 * self._down * self._across

    def declarations(self) -> Iterator[str]:
        yield "const int lane = threadIdx.x % 32;"
        yield f"const unsigned ones = {ONES};"
        yield "const unsigned x_ones[4] = {ones, ones, ones, ones}, w_ones[2] = {ones, ones};"
        yield f"unsigned sums[{self._down}][{self._across}][4] = {{}}, terms = 0;"
        yield f"unsigned of_rows[{self._down}][4] = {{}}, of_cols[{self._across}][4] = {{}};"

    def products(self) -> Iterator[str]:
        x, w = self._x, self._w
        mma = f"mma<{x.type}, {w.type}>"
        x_at = x.at(self._leaf, f"{ROWS} * i + lane % 16", f"{TERMS} * step + lane / 16 * 16")
        w_at = w.at(self._leaf, f"{COLS} * j + lane % 8", f"{TERMS} * step + lane / 8 % 2 * 16")
        each_column = [f"load_matrices(w[j], &{w_at});"]
        each_column += [f"{mma}(of_cols[j], x_ones, w[j]);"] * bool(x.zero_point)
        each_row = ["unsigned x[4];", f"load_matrices(x, &{x_at});"]
        each_row += [f"{mma}(of_rows[i], x, w_ones);"] * bool(w.zero_point)
        each_row += unrolled("j", self._across, [f"{mma}(sums[i][j], x, w[j]);"])
        step = [
            f"unsigned w[{self._across}][2];",
            *unrolled("j", self._across, each_column),
            *unrolled("i", self._down, each_row),
            f"terms += {TERMS};",
        ]
        return unrolled("step", self._deep, step)

    @property
    def total(self) -> str:
        x_zero, w_zero = (f"{tile.zero_point % 2**32}u" for tile in (self._x, self._w))
        return (
            f"sums[i][j][e] - {w_zero} * of_rows[i][e] - {x_zero} * of_cols[j][e] "
            f"+ terms * {x_zero} * {w_zero}"
        )

    def each_sum(self, lines: Iterable[str]) -> Iterator[str]:
        """`lines` for each of a thread's sums, with the leaf's variables set to its place."""
        places = {
            "m": f"{ROWS} * i + lane / 4 + e / 2 * 8",
            "n": f"{COLS} * j + lane % 4 * 2 + e % 2",
        }
        named = (f"const int {x.name} = {places[x.axis]};" for x in self._leaf if x.axis != "k")
        each = unrolled("e", 4, [*named, *lines])
        return unrolled("i", self._down, unrolled("j", self._across, each))
