"""C from a nest: a function that does one task, which is a trip of the loops bound to threads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import takewhile

from codesign.base.arrays import Array
from codesign.base.errors import located
from codesign.base.numbers import ceil_div
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select
from codesign.ir.kernels.windows import Pool
from codesign.software.ccode.elements import C_TYPES
from codesign.software.ccode.lines import block
from codesign.software.cpu.compiler import Compiler
from codesign.software.cpu.epilogue import Epilogue
from codesign.software.cpu.finishing import finished_row
from codesign.software.cpu.packing import FLOATS, QUADS, Factors, Packing, factors_of, pack_weights
from codesign.software.cpu.rows import STREAMED_RUN, pooled, streamed
from codesign.software.cpu.staging import StagedLines, StagedRows
from codesign.software.cpu.tile import Tile
from codesign.software.nest import BLOCKS, THREADS, UNROLLED, VECTOR, WARPS, Loop, Nest, position
from codesign.software.walk import Walk, least

_MOST_ON_STACK = 4096  # sums
_MOST_COPIES = 32  # of a body by unrolling; more take long to compile, and gain nothing
_PART_COPIES = 4  # of a loop too long to unroll whole; each copy may be a whole vector loop
_MOST_VECTORS = 64  # in a tile of registers
STREAMED_BYTES = 2**23  # a result of this size would leave the caches before anything read it
_TASK = "rows", "batch", "first_m", "first_n"


class Function(Walk):
    """`NAME` stands for its name in `source`. It returns 0, or 1 if there is no memory.

    It takes the addresses of its inputs and its result; then of `packed`, which `NAME_pack` fills
    from fixed weights, and of the epilogue's `tables`, where it has those.
    """

    def __init__(
        self, nest: Nest, machine: Compiler, constants: Mapping[str, Array], *, is_last: bool
    ) -> None:
        super().__init__(nest)
        self._machine, self._constants = machine, constants
        statement, innermost = nest.statement, nest.loops[-1]
        is_along_row = (innermost.axis, innermost.step, innermost.mark) == ("n", 1, VECTOR)
        is_large = statement.result.spec.bytes >= STREAMED_BYTES and statement.n >= STREAMED_RUN
        self._pools = is_along_row and isinstance(statement.ops[0].kernel, Pool)
        self._streams = is_last and is_large and is_along_row and not (self.summing or self._pools)
        self.tasks = tuple(takewhile(lambda loop: loop.mark == THREADS, nest.loops))
        self.prepacked = bool(statement.product) and statement.w.fixed and not statement.batch
        if self.prepacked:
            self.stages.pop("w", None)
        with located(statement.name):
            self._check()

    def _check(self) -> None:
        marks = [loop.mark for loop in self.nest.loops]
        require({BLOCKS, WARPS}.isdisjoint(marks), "the CPU has threads, but no blocks or warps")
        tiles = all(loop.axis != "k" and "i" not in loop.name for loop in self.tasks)
        axes = {loop.axis for loop in self.tasks}
        distinct = len(axes) == len(self.tasks) == marks.count(THREADS)
        require(
            tiles and distinct,
            "a task is one tile, so threads take the outermost loop over m, over n, or both, "
            "and those must come first",
        )
        outside = {loop.name for loop in self.outer}
        require(outside >= {*self.stages.values()}, "a stage must be outside the loops over k")

    def task_size(self, axis: str) -> int:
        """Return how much of an axis one task takes, or 0 for all."""
        return next((loop.step for loop in self.tasks if loop.axis == axis), 0)

    # How a product's operands are laid out.

    @cached_property
    def _tile_shape(self) -> tuple[int, int] | None:
        """The rows and vectors of sums that stay in registers, if the innermost loops ask so."""
        packed = "x" in self.stages and (self.prepacked or "w" in self.stages)
        form = [(loop.axis, loop.step, loop.mark) for loop in self.finishing]
        fits = form in ([("n", 1, VECTOR)], [("m", 1, UNROLLED), ("n", 1, VECTOR)])
        if not (packed and fits and len(self.summing) == len(form) + 1):
            return None
        rows, cols = (self.nest.reach(axis, self.finishing) or _MOST_ON_STACK for axis in "mn")
        vectors = int(ceil_div(cols, self._machine.lanes))
        return (rows, vectors) if rows * vectors <= _MOST_VECTORS else None

    @property
    def _tile_width(self) -> int:
        return self._tile_shape[1] * self._machine.lanes if self._tile_shape else 0

    @cached_property
    def _factors(self) -> Factors:
        has_dots = self._machine.has_byte_dots and bool(self._tile_shape)
        return factors_of(self.statement, has_byte_dots=has_dots)

    @property
    def _together(self) -> int:
        """The terms that one lane multiplies at once."""
        return 4 // self._factors.size if self._tile_shape else 1

    @cached_property
    def _staged(self) -> StagedRows:
        spare = self._tile_shape[0] if self._tile_shape else 0
        if not self.statement.has_windows:
            return StagedRows(self.body, self._factors, spare)
        reach = self._tile_width + self._machine.lanes
        return StagedLines(self.body, self._factors, spare, self._together, reach)

    @cached_property
    def _packed_loops(self) -> tuple[Loop, ...]:
        if self.prepacked:
            return self.nest.loops
        return self.around("w")[1] if "w" in self.stages else ()

    @property
    def _packed_columns(self) -> int:
        return self.nest.reach("n", self._packed_loops) or 1

    def _starts_at_multiples(self, axis: str, loops: Sequence[Loop], size: int) -> bool:
        steps = (x.step for x in loops if x.axis == axis and self.nest.trips(x) != 1)
        return all(step % size == 0 for step in steps)

    @cached_property
    def _packing(self) -> Packing:
        """Panels as wide as a tile, if each tile starts one; or else a single panel."""
        columns, width, terms = self._packed_columns, self._tile_width, self.statement.k
        if not width:
            return Packing(self._factors, 1, 1, terms, columns)
        if not self._starts_at_multiples("n", self._packed_loops[:-1], width):
            width += columns
        runs = self._staged.runs
        return Packing(self._factors, self._together, runs, terms // runs, width)

    @property
    def packed_bytes(self) -> int:
        return self._packing.bytes(self._packed_columns)

    @cached_property
    def _tile(self) -> Tile | None:
        if self._tile_shape is None:
            return None
        rows, vectors = self._tile_shape
        is_even = self._staged.are_evenly_spaced(rows) and (
            not self.statement.has_windows or self._starts_at_multiples("m", self.outer, rows)
        )
        lanes, is_depthwise = self._machine.lanes, self.statement.is_depthwise
        return Tile(rows, vectors, lanes, self._packing, self._staged, is_depthwise, is_even)

    @cached_property
    def _epilogue(self) -> Epilogue | None:
        if not self._tile or self._factors is FLOATS:
            return None
        return Epilogue(self.body, self._constants, self._tile_width + 1)

    @property
    def tables(self) -> Array | None:
        return self._epilogue.tables if self._epilogue else None

    # The function.

    @cached_property
    def source(self) -> str:
        if self.statement.needs_python:
            return ""
        arrays = self.body.parameters("restrict")
        arrays += [f"const {self._factors.w_type}* restrict packed"] if self.prepacked else []
        arrays += ["const int* restrict tables"] * (self.tables is not None)
        numbers, memories = [f"wide {name}" for name in _TASK], self._memories()
        lines = [
            *(
                f"{kind}* restrict {name} = local_memory(({count}) * sizeof({kind}));"
                for name, (kind, count) in memories.items()
            ),
            f"const int has_memory = {' && '.join(['1', *memories])};",
            *block("if (has_memory)", self.lines()),
            *(f"free({name});" for name in memories),
            *["finish_streams();"] * self._streams,
            "return !has_memory;",
        ]
        kernels = (op.kernel for op in self.statement.ops)
        guarded = self.statement.head or any(isinstance(each, Select) for each in kernels)
        given = [*(f"arrays[{number}]" for number in range(len(arrays))), *_TASK]
        text = [
            f"/* {self.statement.kernels} */",
            *["UNGUARDED"] * (not guarded),
            *block(f"static int NAME_task({', '.join([*arrays, *numbers])})", lines),
            *block(
                f"int NAME(void* const* arrays, {', '.join(numbers)})",
                [f"return NAME_task({', '.join(given)});"],
            ),
        ]
        if self.prepacked:
            key, spec, _ = self.statement.w
            w = f"const {C_TYPES[spec.dtype]}* restrict {self.body.names[key]}"
            packs = self._pack("0", str(self.statement.n))
            text += block(f"void NAME_pack({w}, {self._factors.w_type}* restrict packed)", packs)
        return "".join(f"{line}\n" for line in text)

    def _pack(self, first: str, count: str) -> Iterator[str]:
        return block("", pack_weights(self.body, self._packing, first, count, self._packed_columns))

    def _memories(self) -> dict[str, tuple[str, str]]:
        """Return the C type and the count of each array that a task takes from the heap."""
        found: dict[str, tuple[str, str]] = {}
        if "x" in self.stages:
            found |= self._staged.memories(str(self.nest.reach("m", self.around("x")[1]) or "rows"))
        if "w" in self.stages:
            found["packed"] = self._factors.w_type, f"{self.packed_bytes // self._factors.size}LL"
        if self._sums_on_heap:
            found["sums"] = self.body.sum_type, self._sums_count
        return found

    @property
    def _sums_on_heap(self) -> bool:
        fits_stack = 0 < (self.sums_count or 0) <= _MOST_ON_STACK
        return bool(self.summing) and not self._tile and not fits_stack

    @property
    def _sums_count(self) -> str:
        return " * ".join(["1LL", *map(self.trips, self.held())])

    # The loops.

    def open(self, loop: Loop, outer: Sequence[Loop], inner: Iterable[str]) -> Iterator[str]:
        if loop in self.tasks:
            yield from block("", [f"const wide {loop.name} = first_{loop.axis};", *inner])
            return
        if loop.mark == UNROLLED and self._tile:
            yield "#pragma GCC unroll 1"  # the tile has spelt these rows out, and now finishes them
        elif loop.mark == UNROLLED:
            most = max(_MOST_COPIES // self.nest.copies(loop), 1)
            trips = self.nest.trips(loop) or most + 1
            yield f"#pragma GCC unroll {trips if trips <= most else min(most, _PART_COPIES)}"
        if loop.mark == VECTOR and loop.axis != "k":
            yield "#pragma GCC ivdep"
        yield from super().open(loop, outer, inner)

    def lines(self, depth: int = 0) -> Iterator[str]:
        if not (self._streams or self._pools) or depth != len(self.outer) - 1:
            return super().lines(depth)
        (*outer, loop), along_row = self.outer, pooled if self._pools else streamed
        return along_row(self.body, position("n", outer), least(self.nest.bounds(loop, outer)))

    def within(self, loop: Loop) -> Iterator[str]:
        if self.stages.get("x") == loop.name:
            count = least(self.nest.left("m", loop.name) or ["1"])
            yield from self._staged.fill(self.row(self.around("x")[0]), count)
        if self.stages.get("w") == loop.name:
            count = least(self.nest.left("n", loop.name) or ["1"])
            yield from self._pack(f"({position('n', self.around('w')[0])})", count)

    def clear_sums(self) -> Iterator[str]:
        if self._tile:
            yield self._tile.declaration()
        elif self._sums_on_heap:
            yield f"memset(sums, 0, {self._sums_count} * sizeof *sums);"
        else:
            yield from super().clear_sums()

    def x(self) -> tuple[str, int]:
        if "x" not in self.stages:
            return super().x()
        row, term = position("m", self.around("x")[1]), position("k", self.summing)
        return f"xs[{self._staged.place(row)} + {self._staged.term_place(term)}]", 0

    def w(self) -> tuple[str, int]:
        if not self._packed_loops:
            return super().w()
        term, column = position("k", self.summing), position("n", self._packed_loops)
        return f"packed[({term}) * {self._packing.width}LL + {column}]", 0

    def adding(self, depth: int) -> Iterator[str]:
        if (tile := self._tile) is None:
            yield from super().adding(depth)
            return
        row = position("m", [loop for loop in self.around("x")[1] if loop in self.outer])
        packed = position("n", [loop for loop in self._packed_loops if loop in self.outer])
        starts = [self._epilogue.start] if self._epilogue and self._epilogue.start else []
        if self._factors is QUADS:
            starts.append(f"{self._packing.starts(self._packed_columns)} + {packed}")

        def products(own: Tile) -> list[str]:
            weights = f"packed + {self._packing.at('0', packed)}"
            column = f"const wide col = {position('n', self.outer)};"
            return [column, *own.products(row, "col", weights, starts)]

        # A lone sample of a single row would otherwise take as long as a whole tile's.
        if self.statement.m == 1 and tile.rows > 1:
            left = least(self.nest.bounds(self.finishing[0], self.outer))
            yield from block(f"if ({left} == 1)", products(tile._replace(rows=1)))
            yield from block("else", products(tile))
        else:
            yield from block("", products(tile))

    def finished(self, depth: int) -> Iterator[str]:
        if self._tile is None or depth != len(self.finishing) - 1:
            return super().finished(depth)
        bounds = self.nest.bounds(self.finishing[-1], self.outer + self.finishing[:-1])
        lines = [
            f"const wide row = {self.row(self.nest.loops)}, first = {position('n', self.outer)};",
            f"const wide count = {least(bounds)};",
            f"{self.body.sum_type}* own = sums[{position('m', self.finishing)}];",
        ]
        return block("", [*lines, *finished_row(self.body, self._tile, self._epilogue)])
