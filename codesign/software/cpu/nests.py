"""The nests that the CPU gets unless told otherwise, and the others that the tuner tries."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from codesign.base.numbers import ceil_div, round_up
from codesign.software.cpu.compiler import Compiler
from codesign.software.cpu.packing import Packing
from codesign.software.nest import THREADS, UNROLLED, VECTOR, Nest
from codesign.software.statements import Statement

# A task takes some tens of microseconds to hand out, so it should do this much: multiply-adds of
# vector loops, with an element counted as `_ELEMENT` of them.
_TASK_WORK, _ELEMENT = 2**25, 32
_TILE_BYTES = 2**20  # of a task's result
_ENOUGH_PIECES = 16  # for the threads to share
_FIRST_CACHE, _SECOND_CACHE = 2**15, 2**18
_FEWEST_ROWS = 96  # that make it worth reading all of large weights


def _work(statement: Statement) -> int:
    return statement.macs * (1 if statement.is_dense else 8) + _ELEMENT * statement.result.spec.size


def samples_together(statements: Sequence[Statement]) -> int:
    """How many small samples a task takes: the same for all, so that their tiles line up."""
    work = sum(map(_work, statements)) // max(len(statements), 1)
    largest = max((each.result.spec.bytes for each in statements), default=1)
    return max(min(_TASK_WORK // max(work, 1), _TILE_BYTES // largest), 1)


def usual_choice(statement: Statement, machine: Compiler) -> dict[str, int]:
    """`grain` scales a task, by a power of two. A product has a tile of `rows` by `vectors`, and
    stages `tiles` of those at a time."""
    if not statement.is_dense:
        return {"grain": 0}
    needed, most = ceil_div(statement.n, machine.lanes), machine.registers // 8
    vectors = min(range(most, 0, -1), key=lambda n: round_up(needed, n) * (1 + 0.25 / n))
    most_rows = min(8 if vectors == 1 else 12, statement.batch or 12)
    rows = min(machine.registers * 3 // 4 // vectors, most_rows)
    row_bytes = statement.k * Packing.of(statement, 1, paired=False).size
    large = row_bytes * statement.n > _FIRST_CACHE
    tiles = max(_SECOND_CACHE // 2 // (rows * row_bytes), 1) if large else 1
    return {"rows": rows, "vectors": vectors, "tiles": min(tiles, 32), "grain": 0}


def other_choices(
    statement: Statement, machine: Compiler, best: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Its neighbours."""
    if statement.is_dense:
        needed = ceil_div(statement.n, machine.lanes)
        for vectors, rows in product(range(1, min(needed, 4) + 1), (4, 6, 8, 12, 14)):
            if machine.registers // 4 <= rows * vectors < machine.registers - vectors:
                yield {**best, "rows": rows, "vectors": vectors}
        yield from ({**best, "tiles": tiles} for tiles in (1, 4, 16, 64))
    for grain in (best["grain"] - 1, best["grain"] + 1):
        if abs(grain) < 4:
            yield {**best, "grain": grain}


def nest_for(
    statement: Statement, machine: Compiler, together: int, choice: Mapping[str, int]
) -> Nest:
    nest, scale = Nest.plain(statement), 2.0 ** choice["grain"]
    if statement.needs_python:
        return nest.split("m", statement.m).marked("mo", THREADS)
    height, width = choice.get("rows", 1), choice.get("vectors", 4) * machine.lanes
    pieces = max(_work(statement) / _TASK_WORK, statement.result.spec.bytes / _TILE_BYTES)
    if statement.head is None:  # it reuses nothing, so small tiles would only be more tasks
        pieces = min(pieces, max(pieces / 16, _ENOUGH_PIECES))
    pieces /= scale
    rows, shares = statement.m * max(round(together * scale), 1), 1
    if pieces >= 2 or statement.batch:
        extent = statement.batch or statement.m
        pieces = max(pieces * extent / statement.m, 1)
        fewest = _FEWEST_ROWS * (1 if statement.w.fixed else 4) if statement.is_dense else 1
        bands = int(max(min(pieces, extent // fewest), 1))
        rows = extent if bands == 1 else round_up(ceil_div(extent, bands), height)
        shares = int(min(pieces // bands, ceil_div(statement.n, width)))
    nest = nest.split("m", int(rows)).marked("mo", THREADS)
    columns = "n"
    if shares > 1:
        nest = nest.split("n", int(round_up(ceil_div(statement.n, shares), width)))
        nest, columns = nest.marked("no", THREADS).reordered("no", "mi"), "ni"
    if not statement.product:
        return nest.marked(columns, VECTOR)
    if not statement.is_dense:
        return nest.split(columns, 256).reordered("k", f"{columns}i").marked(f"{columns}i", VECTOR)
    nest = nest.split("mi", height * choice["tiles"]).split("mii", height).split(columns, width)
    nest = nest.reordered(f"{columns}o", "miio", "k", "miii", f"{columns}i").staged("x", "mio")
    nest = nest.marked("miii", UNROLLED).marked(f"{columns}i", VECTOR)
    return nest.staged("w", "no" if shares > 1 else "mo") if statement.batch else nest
