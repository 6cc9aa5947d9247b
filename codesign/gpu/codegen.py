"""CUDA C from a nest. Loops that are bound share out the grid's blocks and a block's threads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from codesign.base.errors import located
from codesign.base.numbers import is_power_of_two
from codesign.gpu import tensor_cores
from codesign.gpu.staging import Tile
from codesign.gpu.tensor_cores import ONES, WarpTile, unrolled
from codesign.ir.kernels.base import require
from codesign.software.ccode.elements import C_TYPES, NO_C
from codesign.software.ccode.lines import block
from codesign.software.ccode.prelude import prelude
from codesign.software.nest import BINDINGS, BLOCKS, THREADS, VECTOR, WARPS, Loop, Nest, position
from codesign.software.walk import Walk, least

MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
_MOST_SUMS = 4096
_MOST_COPIES = 512  # of a body by unrolling
_UNITS = {BLOCKS: "blockIdx.x", WARPS: "threadIdx.x / 32", THREADS: "threadIdx.x"}

_COMMON = """
#define KERNEL_HELPER __device__ inline
// Moved as one, in loads and stores of up to 16 bytes.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack { T at[COUNT]; };

template <class T, int COUNT> __device__ inline void store(T* to, const Pack<T, COUNT>& pack) {
  if constexpr (sizeof pack < 16) *(Pack<T, COUNT>*)to = pack;
  else for (unsigned i = 0; i < sizeof pack; i += 16) store_chunk((char*)to + i, (char*)&pack + i);
}
"""


def header(*, emulated: bool) -> str:
    own = Path(__file__).with_name("emulation.h" if emulated else "instructions.h")
    return own.read_text() + _COMMON + prelude()


class Function(Walk):
    """`NAME` stands for the kernel's name in `source`. Staged weights come as `packed`, which the
    kernel `NAME_pack` fills."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        self._bound = {mark: [x for x in nest.loops if x.mark == mark] for mark in BINDINGS}
        with located(self.statement.name):
            require(not self.statement.needs_python, NO_C.format(self.statement.kernels))
            require(self.statement.is_dense or not self.stages, "a GPU stages no depthwise layer")
            shared = self._bound[WARPS] + self._bound[THREADS]
            trips = [nest.trips(loop) for loop in shared]
            require(None not in trips, "a block cannot have a thread for each row, however many")
            self.threads = math.prod(filter(None, trips)) * (32 if self._bound[WARPS] else 1)
            require(self.threads <= MAX_THREADS, f"a block has at most {MAX_THREADS:,} threads")
            self._leaf = self._warp_leaf() if self._bound[WARPS] else ()
            self.tiles: dict[str, Tile] = {}
            for operand in sorted(self.stages, reverse=True):
                rows = tensor_cores.ROWS if operand == "x" else tensor_cores.COLS
                units = (rows, tensor_cores.TERMS) if self._leaf else (1, 1)
                self.tiles[operand] = Tile(self, operand, self.threads, self._leaf, units)
            for tile in self.tiles.values():
                whole = set(tile.inner) >= set(shared)
                require(whole, "all threads fill a stage, so it must be outside their loops")
            size = sum(tile.bytes for tile in self.tiles.values())
            require(
                size <= MAX_SHARED_BYTES, f"its stages take {size:,} bytes of {MAX_SHARED_BYTES:,}"
            )
            self._warp = WarpTile(nest, self._leaf, *self.tiles.values()) if self._leaf else None
            sums = self._warp.sums if self._warp else self.sums_count
            require(0 < (sums or 0) <= _MOST_SUMS, f"a thread can keep at most {_MOST_SUMS:,} sums")

    def _warp_leaf(self) -> tuple[Loop, ...]:
        warps, leaf = self._bound[WARPS], self.nest.loops[-3:]
        sums = self.summing[: -3 - len(warps)]
        require(
            self.statement.has_bytes
            and sorted((x.axis, x.step, x.mark) for x in leaf) == [(a, 1, "") for a in "kmn"]
            and self.summing == (*sums, *warps, *leaf)
            and {(x.axis, x.mark in BINDINGS) for x in sums} == {("k", False)}
            and [*self.stages.values()] == [sums[-1].name] * 2
            and not self._bound[THREADS]
            and all(map(self.nest.trips, leaf)),
            "warps multiply tiles of bytes: a loop over k must stage x and w, and hold the warps' "
            "loops, and they the innermost loop of each of m, n and k",
        )
        return leaf

    @cached_property
    def source(self) -> str:
        packed = [f"const {self.tiles['w'].type}* __restrict__ packed"] if "w" in self.tiles else []
        parameters = ", ".join([*self.body.parameters("__restrict__"), *packed, "wide rows"])
        lines = [tile.declaration() for tile in self.tiles.values()]
        if self.statement.batch:
            lines.append(f"const wide batch = blockIdx.x / {self._stride(self._bound[BLOCKS])};")
        # Unless told that one resident block is enough, ptxas may spill registers to fit another.
        # A tiled product needs them for its sums; the other kernels gain more from many blocks.
        bounds = f"{self.threads}, 1" if self.tiles else self.threads
        title = f'extern "C" __global__ void __launch_bounds__({bounds}) NAME({parameters})'
        text = [f"// {self.statement.kernels}", *block(title, [*lines, *self.lines()])]
        text += self.tiles["w"].packer() if packed else ()
        return "".join(f"{line}\n" for line in text)

    def _stride(self, loops: Sequence[Loop]) -> str:
        return f"(unsigned)({' * '.join(['1', *map(self.trips, loops)])})"

    def held(self) -> list[Loop]:
        return [loop for loop in self.finishing if loop.mark not in BINDINGS]

    def open(
        self,
        loop: Loop,
        outer: Sequence[Loop],
        inner: Iterable[str],
        *,
        clipped: bool = True,
        by: int = 1,
    ) -> Iterator[str]:
        name, trips = loop.name, self.nest.trips(loop)
        kind = "int" if trips and trips * loop.step < 2**24 else "wide"
        bounds = self.nest.bounds(loop, outer, clipped=clipped)
        if loop.mark in BINDINGS:
            later = self._bound[loop.mark][self._bound[loop.mark].index(loop) + 1 :]
            trip = f"{_UNITS[loop.mark]} / {self._stride(later)} % {self._stride([loop])}"
            declared = f"const {kind} {name} = ({kind})({trip}) * {loop.step};"
            unmet = bounds[1:] if trips and bounds[0].isdigit() else bounds
            return block("", [declared, *_guarded(name, unmet, inner)])

        def header(end: str) -> str:
            return f"for ({kind} {name} = 0; {name} < {end}; {name} += {loop.step * by})"

        copies = (trips or 0) * self.nest.copies(loop)
        if loop.mark and bounds[0].isdigit() and copies <= _MOST_COPIES:
            # Only a loop of fixed length unrolls, and only then do its sums stay in registers.
            body = _guarded(name, bounds[1:], inner)
            return iter(["#pragma unroll", *block(header(bounds[0]), body)])
        return block(header(least(bounds)), inner)

    def open_sum(self, loop: Loop, outer: Sequence[Loop], inner: Iterable[str]) -> Iterator[str]:
        """Open a loop of the sum. Within both stages, terms past the ends are 0 and untested."""
        padded = len(self.tiles) == 2 and all(loop in tile.inner for tile in self.tiles.values())
        by = 4 if self._dots and loop == self.summing[-1] else 1
        return self.open(loop, outer, inner, clipped=not padded, by=by)

    def before(self, loop: Loop) -> Iterator[str]:
        if own := [tile for tile in self.tiles.values() if tile.loop == loop]:
            yield from (line for tile in own for line in tile.filler())
            if own[0].buffers == 2:
                yield from ["__syncthreads();", *(f"fill_{tile.operand}(0);" for tile in own)]

    def within(self, loop: Loop) -> Iterator[str]:
        if not (own := [tile for tile in self.tiles.values() if tile.loop == loop]):
            return
        arrived = "await_copies();", "__syncthreads();"
        if own[0].buffers == 1:
            yield from ["__syncthreads();", *(f"fill_{t.operand}({loop.name});" for t in own)]
            yield from arrived
            return
        following = f"{loop.name} + {loop.step}"
        end = least(self.nest.bounds(loop, self.nest.loops[: self.nest.loops.index(loop)]))
        yield from arrived
        fills = (f"fill_{tile.operand}({following});" for tile in own)
        yield from block(f"if ({following} < {end})", fills)

    def x(self) -> tuple[str, int]:
        return (tile.at(), tile.zero_point) if (tile := self.tiles.get("x")) else super().x()

    def w(self) -> tuple[str, int]:
        return (tile.at(), tile.zero_point) if (tile := self.tiles.get("w")) else super().w()

    def _is_vector(self, axis: str, width: int) -> bool:
        """Say whether the innermost loop is of vectors along the axis, which are all aligned."""
        *others, last = self.nest.loops
        sizes = [x.step for x in others if x.axis == axis and self.nest.trips(x) != 1]
        sizes += (
            n for p, n in self.nest.limits if p.startswith(axis) and p != "k" and isinstance(n, int)
        )
        return last[1:] == (1, VECTOR) and last.axis == axis and all(n % width == 0 for n in sizes)

    @cached_property
    def _dots(self) -> bool:
        staged = [tile for tile in self.tiles.values() if self.nest.loops[-1] in tile.inner]
        return self.statement.has_bytes and len(staged) == 2 and self._is_vector("k", 4)

    def term(self) -> Iterator[str]:
        total = self.own_sum
        if self._dots:
            x, w = self.tiles.values()
            dot, zeros = f"dp4a<{x.type}, {w.type}>", [f"{t.zero_point % 2**32}u" for t in (x, w)]
            yield from (
                f"const unsigned {t.operand} = *(const unsigned*)&{t.at()};" for t in (x, w)
            )
            yield f"{total} = {dot}(x, w, {total}) + 4 * {zeros[0]} * {zeros[1]};"
            yield from [f"{total} -= {zeros[0]} * {dot}({ONES}, w, 0);"] * bool(x.zero_point)
            yield from [f"{total} -= {zeros[1]} * {dot}(x, {ONES}, 0);"] * bool(w.zero_point)
        elif self.body.sum_type == "float":
            yield f"const wide col = {position('n', self.nest.loops)};"
            yield f"{total} = fmaf({self.x()[0]}, {self.w()[0]}, {total});"
        else:
            yield from super().term()

    def clear_sums(self) -> Iterator[str]:
        return self._warp.declarations() if self._warp else super().clear_sums()

    def adding(self, depth: int) -> Iterator[str]:
        if self._warp and self.summing[depth:] == self._leaf:
            return self._warp.products()
        return super().adding(depth)

    def finished(self, depth: int) -> Iterator[str]:
        if not self._warp or depth < len(self.finishing) - 2:
            return super().finished(depth)
        opened = self.outer + self.finishing
        lines: Iterable[str] = self.element(opened, self._warp.total)
        for at in (-1, -2):
            lines = _guarded(opened[at].name, self.nest.bounds(opened[at], opened[:at]), lines)
        return self._warp.each_sum(lines)

    def lines(self, depth: int = 0) -> Iterator[str]:
        """The innermost loop of an elementwise statement moves its vector in wide loads."""
        loop, body = self.nest.loops[-1], self.body
        width = self.nest.trips(loop) or 0
        packs = is_power_of_two(width) and width <= 16 and self._is_vector("n", width)
        if self.statement.head or depth != len(self.outer) - 1 or not packs:
            yield from super().lines(depth)
            return
        first = f"row * {self.statement.n} + {position('n', self.outer[:-1])}"
        for key, dtype in body.streamed.items():
            pack, name = f"Pack<{C_TYPES[dtype]}, {width}>", body.names[key]
            yield f"const {pack} {name}_pack = *(const {pack}*)&{name}[{first}];"
        loaded = {key: f"{body.names[key]}_pack.at[{loop.name}]" for key in body.streamed}
        pack = f"Pack<{C_TYPES[self.statement.result.spec.dtype]}, {width}>"
        each = body.element_lines("", f"results.at[{loop.name}]", loaded)
        yield f"{pack} results;"
        column = f"const wide col = {position('n', self.outer)};"
        yield from unrolled(loop.name, width, [column, *each])
        yield f"store(&out[{first}], results);"


def _guarded(name: str, bounds: Sequence[str], inner: Iterable[str]) -> Iterable[str]:
    return block(f"if ({name} < {least(bounds)})", inner) if bounds else inner
