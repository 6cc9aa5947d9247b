"""An operand's tile in shared memory: a row of terms for each row of `x`, or column of `w`."""

from collections.abc import Iterator

from codesign.base.errors import InputError
from codesign.base.numbers import round_up
from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.windows import Conv
from codesign.software.ccode.elements import C_TYPES, literal
from codesign.software.ccode.lines import block
from codesign.software.launcher.cuda import CHUNK_BYTES
from codesign.software.nest import Loop, position
from codesign.software.walk import Walk, least


class Tile:
    """Whatever lies outside the operand is filled with its zero point, so it adds nothing.

    Staged in a loop over `k`, it has two buffers: the next trip's fills while this one's is used.
    `leaf` are loops that are done in whole units, of `units` rows and terms.
    """

    def __init__(
        self, walk: Walk, operand: str, threads: int, leaf: tuple[Loop, ...], units: tuple[int, int]
    ) -> None:
        statement, nest = walk.statement, walk.nest
        assert statement.product is not None
        self._walk, self._threads, self.operand = walk, threads, operand
        self.loop, self._axis = nest.loop(walk.stages[operand]), "m" if operand == "x" else "n"
        self._outer, self.inner = walk.around(operand)
        self.dtype = getattr(statement, operand).spec.dtype
        self.type, self.chunk = C_TYPES[self.dtype], CHUNK_BYTES // item_bytes(self.dtype)
        self.zero_point: int = getattr(statement.product, f"{operand}_zero_point")
        rows, terms = (nest.reach(axis, self.inner, clipped=False) for axis in (self._axis, "k"))
        if rows is None:
            raise InputError(f"{operand} is staged for all rows, however many; stage it further in")
        self._rows = rows + -(nest.reach(self._axis, leaf) or 1) % units[0]
        self._depth = int(round_up(terms or 1, max(self.chunk, units[1])))
        self.buffers = 1 + (self.loop.axis == "k" and nest.trips(self.loop) != 1)
        self.packed_depth = int(round_up(statement.k, self.chunk))

    @property
    def bytes(self) -> int:
        return self.buffers * self._rows * (self._depth + self.chunk) * item_bytes(self.dtype)

    def declaration(self) -> str:
        # With one spare chunk to a row, neighbouring rows start in different banks.
        sizes = f"[{self.buffers}][{self._rows}][{self._depth + self.chunk}]"
        return f"alignas({CHUNK_BYTES}) __shared__ {self.type} {self.operand}_tile{sizes};"

    def at(self, without: tuple[Loop, ...] = (), row: str = "0", term: str = "0") -> str:
        """Return the element that the loops within have reached, but for those `without`."""
        loops = [loop for loop in self.inner if loop not in without]
        buffer = f"{self.loop.name} / {self.loop.step} % {self.buffers}"
        row, term = f"{position(self._axis, loops)} + {row}", f"{position('k', loops)} + {term}"
        return f"{self.operand}_tile[{buffer}][{row}][{term}]"

    def filler(self) -> Iterator[str]:
        """Yield a function of the loop's variable, by which all threads fill the tile."""
        nest, name = self._walk.nest, self.loop.name
        each = self.chunk if self._moves_chunks else 1
        count, per_row = self._rows * self._depth // each, self._depth // each
        within = (
            f"{v} < {least(nest.left(axis, name))}" for v, axis in (("r", self._axis), ("t", "k"))
        )
        found, inside, source = self._source()
        target = f"{self.operand}_tile[{name} / {self.loop.step} % {self.buffers}][r][t]"
        zero = literal(self.zero_point, self.dtype)
        copy = f"copy_async(&{target}, &{source});" if each > 1 else f"{target} = {source};"
        clear = f"*(Pack<{self.type}, {each}>*)&{target} = {{{{{', '.join([zero] * each)}}}}};"
        lines = [
            f"const int r = i / {per_row}, t = i % {per_row} * {each};",
            f"const wide term = {position('k', self._outer)} + t;",
            *found,
            f"if ({' && '.join(filter(None, [*within, inside]))}) {copy}",
            f"else {clear}",
        ]
        loop = block(f"for (int i = threadIdx.x; i < {count}; i += {self._threads})", lines)
        *function, end = block(f"const auto fill_{self.operand} = [&](wide {name})", loop)
        yield from (*function, f"{end};")

    @property
    def _moves_chunks(self) -> bool:
        statement, nest = self._walk.statement, self._walk.nest
        sizes = [x.step for x in self._outer if x.axis == "k" and nest.trips(x) != 1]
        splits = (n for prefix, n in nest.limits if prefix.startswith("ki"))
        sizes += (n for n in splits if isinstance(n, int) and n < statement.k)
        if self.operand == "x":
            is_conv = isinstance(statement.product, Conv)
            sizes.append(statement.w.spec.shape[2] if is_conv else statement.k)
            sizes += (n for part in statement.x_parts for n in (part.first, part.count, part.pitch))
        return all(size % self.chunk == 0 for size in sizes)

    def _source(self) -> tuple[list[str], str, str]:
        walk = self._walk
        if self.operand == "x":
            found, inside, source = walk.body.x_term("term")
            return [f"const wide row = {walk.row(self._outer)} + r;", *found], inside, source
        first = f"{walk.body.weight_set} * (wide){walk.statement.n}"
        column = f"{first} + {position('n', self._outer)} + r"
        return [], "", f"packed[({column}) * {self.packed_depth} + term]"

    def packer(self) -> Iterator[str]:
        """Return a kernel that turns `w` so that a column's terms are a run, a chunk a thread."""
        statement, chunk = self._walk.statement, self.chunk
        chunks, zero = self.packed_depth // chunk, literal(self.zero_point, self.dtype)
        weight = f"w[(set * {statement.k} + first + t) * {statement.n} + col]"
        place = f"(set * {statement.n} + col) * {self.packed_depth} + first"
        lines = [
            "const wide i = (wide)blockIdx.x * blockDim.x + threadIdx.x;",
            "if (i >= count) return;",
            f"const wide col = i % {statement.n}, first = i / {statement.n} % {chunks} * {chunk};",
            f"const wide set = i / {statement.n * chunks};",
            f"Pack<{self.type}, {chunk}> run;",
            "#pragma unroll",
            f"for (int t = 0; t < {chunk}; ++t)",
            f"  run.at[t] = first + t < {statement.k} ? {weight} : {zero};",
            f"store(&packed[{place}], run);",
        ]
        pointer = f"{self.type}* __restrict__"
        parameters = f"const {pointer} w, {pointer} packed, wide count"
        return block(f'extern "C" __global__ void NAME_pack({parameters})', lines)
