"""The innermost loops of a product: a tile of sums that stays in vector registers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codesign.software.ccode.lines import block
from codesign.software.cpu.packing import FLOATS, Packing
from codesign.software.cpu.staging import StagedRows

_NEAR_BYTES = 2**16  # a larger panel of weights is fetched ahead, from the second cache
_LINE, _AHEAD = 64, 1024
_MOST_UNROLLED = 3  # steps of one run, for a dense product


class Tile(NamedTuple):
    """So many `rows` by `vectors` of sums. A dense product gives all the lanes of a row the same
    activations. In a depthwise one, each lane has its own channel's."""

    rows: int
    vectors: int
    lanes: int
    packing: Packing
    staged: StagedRows
    is_depthwise: bool
    is_even: bool  # its rows' activations are evenly spaced

    def declaration(self) -> str:
        kind = "float" if self.packing.factors is FLOATS else "unsigned"
        return (
            f"{kind} sums[{self.rows}][{self.vectors * self.lanes}] __attribute__((aligned(64)));"
        )

    def products(self, row: str, column: str, weights: str, starts: Sequence[str]) -> Iterator[str]:
        """Yield C that fills `sums`, for the staged rows and the columns from those on.

        `weights` is the address of its first weight, and `starts` those of values by column, to
        which the products are added.
        """
        packing, factors, staged = self.packing, self.packing.factors, self.staged
        cells = [(i, j) for i in range(self.rows) for j in range(self.vectors)]
        is_words = self.is_depthwise and packing.together > 1
        array, kind = ("words", "unsigned") if is_words else ("xs", factors.x_type)
        for i in range(1 if self.is_even else self.rows):
            place = staged.place(f"{row} + {i}") + f" + {column}" * self.is_depthwise
            yield f"const {kind}* x{i} = {array} + {place};"
        yield f"const {factors.w_type}* w = {weights};"
        for j in range(self.vectors):
            start = " + ".join(f"((const Words*)({each}))[{j}]" for each in starts) or "{0}"
            names = (f"s{i}_{j} = {f's0_{j}' if i else start}" for i in range(self.rows))
            yield f"{factors.vector} {', '.join(names)};"
        steps = packing.padded_run // packing.together
        is_short = self.is_depthwise or steps <= _MOST_UNROLLED
        advance = (
            f"at += {packing.together * staged.term_step}, w += {packing.together * packing.width}"
        )
        run = [
            f"#pragma GCC unroll {min(steps, 8) if is_short else 1}",
            *block(
                f"for (wide k = 0, at = {staged.run_place('run')}; k < {steps}; ++k, {advance})",
                self._step(),
            ),
        ]
        yield f"#pragma GCC unroll {min(packing.runs, 5) if self.is_depthwise else 1}"
        yield from block(f"for (int run = 0; run < {packing.runs}; ++run)", run)
        yield from (f"(({factors.vector}*)sums[{i}])[{j}] = s{i}_{j};" for i, j in cells)

    def _step(self) -> Iterator[str]:
        packing, factors, vector = self.packing, self.packing.factors, self.packing.factors.vector
        yield from (
            f"const {vector} w{j} = ((const {vector}*)w)[{j}];" for j in range(self.vectors)
        )
        if packing.depth * packing.width * factors.size > _NEAR_BYTES:
            lines = range(0, self.vectors * self.lanes * 4, _LINE)
            yield from (f"__builtin_prefetch((void*)((size_t)w + {_AHEAD + at}));" for at in lines)
        for i in range(self.rows):
            at = f"x0 + at + {i * self.staged.row_step}" if self.is_even else f"x{i} + at"
            shared = (
                f"floats_of(*({at}))" if factors is FLOATS else f"words_of(*(const Word*)({at}))"
            )
            for j in range(self.vectors):
                x = f"((const {vector}*)({at}))[{j}]" if self.is_depthwise else shared
                yield f"s{i}_{j} = {factors.adder}(s{i}_{j}, {x}, w{j});"
