"""C from a nest: a function that does one task, which is a trip of the loops bound to threads."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from codesign.base.errors import located
from codesign.base.numbers import round_up
from codesign.ir.dtypes import BYTES
from codesign.ir.kernels.base import require
from codesign.ir.kernels.functions import Select
from codesign.software.ccode.elements import C_TYPES
from codesign.software.ccode.lines import block
from codesign.software.ccode.prelude import prelude
from codesign.software.cpu.packing import Packing, pack_weights, stage_rows
from codesign.software.nest import BLOCKS, THREADS, UNROLLED, VECTOR, WARPS, Loop, Nest, position
from codesign.software.walk import Walk, least

_MOST_ON_STACK = 4096  # sums
_MOST_COPIES = 32  # of a body by unrolling; more take long to compile, and gain nothing
_PART_COPIES = 4  # of a loop too long to unroll whole; each copy may be a whole vector loop
_MOST_VECTORS = 64  # in a tile of registers
_NEAR_BYTES = 2**16  # a larger panel of weights is fetched ahead, from the second cache
STREAMED_BYTES = 2**23  # a result of this size would leave the caches before anything read it
_STREAMED_RUN = 64  # elements
ADDERS = {"float": "add_floats", "unsigned": "add_words", "short": "add_pairs"}


def header(lanes: int) -> str:
    vectors = Path(__file__).with_name("vectors.h").read_text()
    return f"#define LANES {lanes}\n{vectors}\n{prelude()}"


def functions_of(nests: Sequence[Nest], lanes: int) -> list["Function"]:
    read = {each.id for nest in nests for each in nest.statement.inputs}
    return [Function(nest, lanes, is_last=nest.statement.result.id not in read) for nest in nests]


class Function(Walk):
    """`NAME` stands for its name in `source`. It returns 0, or 1 if there is no memory.

    Fixed weights come as `packed`, which its function `NAME_pack` fills.
    """

    def __init__(self, nest: Nest, lanes: int, *, is_last: bool) -> None:
        super().__init__(nest)
        self._lanes, statement, innermost = lanes, nest.statement, nest.loops[-1]
        along_row = (innermost.axis, innermost.step, innermost.mark) == ("n", 1, VECTOR)
        large = statement.result.spec.bytes >= STREAMED_BYTES and statement.n >= _STREAMED_RUN
        self._streams = is_last and large and along_row and not self.summing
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

    def task_size(self, axis: str) -> int | None:
        return next((loop.step for loop in self.tasks if loop.axis == axis), None)

    @cached_property
    def _tile(self) -> tuple[int, int] | None:
        """The rows and vectors of sums that stay in registers, if the innermost loops ask so."""
        packed = "x" in self.stages and (self.prepacked or "w" in self.stages)
        form = [(loop.axis, loop.step, loop.mark) for loop in self.finishing]
        fits = form in ([("n", 1, VECTOR)], [("m", 1, UNROLLED), ("n", 1, VECTOR)])
        if not (packed and fits and len(self.summing) == len(form) + 1):
            return None
        rows, cols = (self.nest.reach(axis, self.finishing) or _MOST_ON_STACK for axis in "mn")
        vectors = int(round_up(cols, self._lanes)) // self._lanes
        return (rows, vectors) if rows * vectors <= _MOST_VECTORS else None

    @cached_property
    def _packed_loops(self) -> tuple[Loop, ...]:
        return (
            self.nest.loops if self.prepacked else self.around("w")[1] if "w" in self.stages else ()
        )

    @cached_property
    def packing(self) -> Packing:
        """Panels as wide as a tile, if each tile starts one; or else a single panel."""
        columns = self.nest.reach("n", self._packed_loops) or 1
        if self._tile is None:
            return Packing.of(self.statement, columns, paired=False)
        width = self._tile[1] * self._lanes
        outer = self._packed_loops[:-1]
        steps = (x.step for x in outer if x.axis == "n" and self.nest.trips(x) != 1)
        aligned = all(step % width == 0 for step in steps)
        return Packing.of(self.statement, width if aligned else columns + width, paired=True)

    @property
    def packed_bytes(self) -> int:
        columns = self.nest.reach("n", self._packed_loops) or 1
        return self.packing.elements(columns) * self.packing.size

    @cached_property
    def source(self) -> str:
        if self.statement.needs_python:
            return ""
        parameters = self.body.parameters("restrict")
        parameters += [f"const {self.packing.type}* restrict packed"] if self.prepacked else []
        memories = dict(self._memories())
        parameters += ["wide rows", "wide batch", "wide first_m", "wide first_n"]
        taken = (
            f"{kind}* restrict {name} = local_memory({size});"
            for name, (kind, size) in memories.items()
        )
        lines = [
            *taken,
            f"const int has_memory = {' && '.join(['1', *memories])};",
            *block("if (has_memory)", [*self._cleared(), *self.lines()]),
            *(f"free({name});" for name in memories),
            *["finish_streams();"] * self._streams,
            "return !has_memory;",
        ]
        kernels = (op.kernel for op in self.statement.ops)
        guarded = self.statement.head or any(isinstance(each, Select) for each in kernels)
        text = [
            f"/* {self.statement.kernels} */",
            *["UNGUARDED"] * (not guarded),
            *block(f"int NAME({', '.join(parameters)})", lines),
        ]
        if self.prepacked:
            key, spec, _ = self.statement.w
            w = f"const {C_TYPES[spec.dtype]}* {self.body.names[key]}"
            packs = pack_weights(self.body, self.packing, "packed", "0", str(self.statement.n))
            text += block(f"void NAME_pack({w}, {self.packing.type}* restrict packed)", packs)
        return "".join(f"{line}\n" for line in text)

    def _memories(self) -> Iterator[tuple[str, tuple[str, str]]]:
        if "x" in self.stages:
            yield "xs", (self.packing.type, self._staged_bytes)
        if "w" in self.stages:
            yield "packed", (self.packing.type, str(self.packed_bytes))
        if self._sums_on_heap:
            yield "sums", (self.body.sum_type, self._sums_bytes)

    @property
    def _staged_bytes(self) -> str:
        """A tile of registers reads its whole height, past the last row too."""
        rows, spare = self.nest.reach("m", self.around("x")[1]), self._tile[0] if self._tile else 0
        return f"({rows or 'rows'} + {spare}) * {self.packing.depth * self.packing.size}LL"

    def _cleared(self) -> list[str]:
        """What a tile reads past the last row must not be a slow, subnormal float."""
        has_floats = self._tile and self.packing.type == "float"
        return [f"memset(xs, 0, {self._staged_bytes});"] if has_floats else []

    @property
    def _sums_on_heap(self) -> bool:
        fits_stack = 0 < (self.sums_count or 0) <= _MOST_ON_STACK
        return bool(self.summing) and not self._tile and not fits_stack

    @property
    def _sums_bytes(self) -> str:
        return " * ".join(["4LL", *map(self.trips, self.held())])

    def open(self, loop: Loop, outer: Sequence[Loop], inner: Iterable[str]) -> Iterator[str]:
        if loop in self.tasks:
            yield from block("", [f"const wide {loop.name} = first_{loop.axis};", *inner])
            return
        if loop.mark == UNROLLED and not self._tile:
            most = max(_MOST_COPIES // self.nest.copies(loop), 1)
            trips = self.nest.trips(loop) or most + 1
            yield f"#pragma GCC unroll {trips if trips <= most else min(most, _PART_COPIES)}"
        if loop.mark == VECTOR and loop.axis != "k":
            yield "#pragma GCC ivdep"
        yield from super().open(loop, outer, inner)

    def lines(self, depth: int = 0) -> Iterator[str]:
        if not self._streams or depth != len(self.outer) - 1:
            yield from super().lines(depth)
            return
        (*outer, loop), body, run = self.outer, self.body, _STREAMED_RUN
        first = f"row * {self.statement.n} + {position('n', outer)} + part"

        def each(count: str, target: str = "") -> Iterator[str]:
            column = f"const wide col = {position('n', outer)} + part + i;"
            lines = [column, *body.element_lines(target=target)]
            return block(f"for (wide i = 0; i < {count}; ++i)", lines)

        fetches = (body.names[key] for key in body.streamed)
        whole = [
            f"{C_TYPES[self.statement.result.spec.dtype]} results[{run}];",
            *(f"fetch_ahead({name} + {first}, {run} * sizeof *{name});" for name in fetches),
            *each(str(run), "results[i]"),
            f"stream_lines(out + {first}, results, sizeof results);",
        ]
        end = least(self.nest.bounds(loop, outer))
        part = [
            f"const wide past_line = (size_t)(out + {first}) % 64 / sizeof *out;",
            f"count = at_most({run} - past_line, {end} - part);",
            *block(f"if (count == {run})", whole),
            *block("else", each("count")),
        ]
        yield from block(f"for (wide part = 0, count; part < {end}; part += count)", part)

    def within(self, loop: Loop) -> Iterator[str]:
        for operand, axis in (("x", "m"), ("w", "n")):
            if self.stages.get(operand) == loop.name:
                outer, count = self.around(operand)[0], least(self.nest.left(axis, loop.name))
                first = f"({position(axis, outer)})"
                if operand == "x":
                    yield from stage_rows(self.body, self.packing, self.row(outer), count)
                else:
                    yield from pack_weights(self.body, self.packing, "packed", first, count)

    def clear_sums(self) -> Iterator[str]:
        if self._sums_on_heap:
            yield f"memset(sums, 0, {self._sums_bytes});"
        elif not self._tile:
            yield from super().clear_sums()

    def x(self) -> tuple[str, int]:
        if "x" not in self.stages:
            return super().x()
        row = position("m", self.around("x")[1])
        return f"xs[({row}) * {self.packing.depth} + {position('k', self.summing)}]", 0

    def w(self) -> tuple[str, int]:
        if not self._packed_loops:
            return super().w()
        term, column = position("k", self.summing), position("n", self._packed_loops)
        return f"packed[({term}) * {self.packing.width}LL + {column}]", 0

    @property
    def own_sum(self) -> str:
        if self._tile is None:
            return super().own_sum
        return f"sums[{position('m', self.finishing)}][{position('n', self.finishing)}]"

    def finished(self, depth: int) -> Iterator[str]:
        """Bytes are widened and narrowed in loops of their own. A compiler would otherwise fit a
        row's few bytes into one small vector, and do the 64-bit rescaling in as small ones."""
        if self._tile is None or depth != len(self.finishing) - 1:
            yield from super().finished(depth)
            return
        loop, opened, body = self.finishing[-1], self.outer + self.finishing[:-1], self.body
        width, result = self._tile[1] * self._lanes, self.statement.result.spec.dtype
        held = {k: f"{body.names[k]}_row" for k, dtype in body.streamed.items() if dtype in BYTES}
        loaded = {key: f"{name}[{loop.name}]" for key, name in held.items()}
        target = f"results[{loop.name}]" if result in BYTES else ""

        def each(lines: Iterable[str]) -> Iterator[str]:
            yield "#pragma GCC unroll 1"
            column = f"const wide col = {position('n', self.nest.loops)};"
            yield from self.open(loop, opened, [column, *lines])

        yield f"const wide row = {self.row(self.nest.loops)};"
        for name in (*held.values(), *["results"] * bool(target)):
            yield f"int {name}[{width}];"
        for key, name in loaded.items():
            yield from each([f"{name} = {body.names[key]}[{body.flat}];"])
        yield from each(body.element_lines(self.own_sum, target, loaded))
        if target:
            yield from each([f"out[{body.flat}] = {target};"])

    def adding(self, depth: int) -> Iterator[str]:
        if self._tile is None:
            yield from super().adding(depth)
            return
        (rows, vectors), packing, lanes = self._tile, self.packing, self._lanes
        vector = "Floats" if packing.type == "float" else "Words"
        cells = [(i, j) for i in range(rows) for j in range(vectors)]
        outer = set(self.outer)
        row = position("m", [loop for loop in self.around("x")[1] if loop in outer])
        column = position("n", [loop for loop in self._packed_loops if loop in outer])
        factor = "*(const Pair*)&x[{}]" if packing.together == 2 else "x[{}]"
        step = [f"const {vector} w{j} = ((const {vector}*)w)[{j}];" for j in range(vectors)]
        if packing.depth * packing.width * packing.size > _NEAR_BYTES:
            lines = range(0, vectors * lanes * 4, 64)
            step += (f"__builtin_prefetch((void*)((size_t)w + {1024 + at}));" for at in lines)
        add, xs = ADDERS[packing.type], [factor.format(i * packing.depth) for i in range(rows)]
        step += (f"s{i}_{j} = {add}(s{i}_{j}, {xs[i]}, w{j});" for i, j in cells)
        advance = f"x += {packing.together}, w += {packing.together * packing.width}"
        yield f"{self.body.sum_type} sums[{rows}][{vectors * lanes}] __attribute__((aligned(64)));"
        header = f"for (wide k = 0; k < {packing.depth}; k += {packing.together}, {advance})"
        tile = [
            f"const {packing.type}* x = xs + ({row}) * {packing.depth};",
            f"const {packing.type}* w = packed + {packing.at('0', column)};",
            f"{vector} {', '.join(f's{i}_{j} = {{0}}' for i, j in cells)};",
            *block(header, step),
            *(f"(({vector}*)sums[{i}])[{j}] = s{i}_{j};" for i, j in cells),
        ]
        yield from block("", tile)
