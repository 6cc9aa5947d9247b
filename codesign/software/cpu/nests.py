"""The nests that the CPU gets unless told otherwise, and the others that the tuner tries."""

from collections.abc import Iterator, Mapping, Sequence

from codesign.base.numbers import ceil_div, round_up
from codesign.software.cpu.compiler import Compiler
from codesign.software.cpu.packing import SHORTS, factors_of
from codesign.software.nest import THREADS, UNROLLED, VECTOR, Nest
from codesign.software.statements import Statement

# A task takes some tens of microseconds to hand out, so it should do this much: multiply-adds of
# vector loops, with an element counted as `_ELEMENT` of them.
_TASK_WORK, _ELEMENT = 2**26, 16
_TILE_BYTES = 2**20  # of a task's result
_TOGETHER_BYTES = 2**16  # of a result, for the small samples that go through the nests together
_ENOUGH_PIECES = 16  # for the threads to share
_FIRST_CACHE, _SECOND_CACHE = 2**15, 2**18
_FEWEST_ROWS = 96  # that make it worth reading all of large weights
_MOST_ROWS, _MOST_POINTERS, _MOST_VECTORS = 16, 8, 4  # of a tile
_MOST_STAGED = 1024  # tiles or lines
_LATENCY = 4.5  # cycles from one multiply-add of a sum to its next
_SHAPES_TRIED = 8


def _work(statement: Statement) -> int:
    weight = 1 if statement.is_dense else 4 if statement.is_depthwise else 8
    return weight * statement.macs + _ELEMENT * statement.result.spec.size


def samples_together(statements: Sequence[Statement]) -> int:
    """Return how many small samples a task takes: the same for all, so that their tiles line up."""
    work = sum(map(_work, statements)) // max(len(statements), 1)
    largest = max((each.result.spec.bytes for each in statements), default=1)
    return max(min(_TASK_WORK // max(work, 1), _TOGETHER_BYTES // largest), 1)


def _line_width(statement: Statement) -> int:
    """Return the results in one line of a convolution's image."""
    return statement.ops[0].result.spec.shape[2]


def _tile_shapes(statement: Statement, machine: Compiler) -> list[tuple[int, int]]:
    """Return the rows and vectors of the tiles that fit the registers, the quickest first.

    A core is taken to start two multiply-adds and two loads in a cycle.
    """
    needed = int(ceil_div(statement.n, machine.lanes))
    factors = factors_of(statement, has_byte_dots=machine.has_byte_dots)
    # With no instruction that accumulates, a sum waits only for an addition.
    has_short_chains = statement.is_depthwise or (factors is SHORTS and not machine.has_byte_dots)
    extent = statement.batch or (statement.m if statement.m > 1 else 0)

    def cost(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        loads = vectors + rows * (vectors if statement.is_depthwise else 1)
        cycles = max(rows * vectors / 2, loads / 2, 0 if has_short_chains else _LATENCY)
        cycles += 0.25 + loads / 16
        if statement.has_windows and _line_width(statement) % rows:
            cycles *= 1.1 if rows <= _MOST_POINTERS else 2  # each row then needs a pointer
        tiles = ceil_div(extent, rows) / extent if extent else 1 / rows
        narrowing = ceil_div(vectors, 4) * 8 * rows / statement.k
        return float((cycles + narrowing) * tiles * ceil_div(needed, vectors))

    shapes = (
        (rows, vectors)
        for vectors in range(1, min(needed, _MOST_VECTORS) + 1)
        for rows in range(1, min(_MOST_ROWS, statement.batch or _MOST_ROWS) + 1)
        if (rows + 1) * vectors + 2 <= machine.registers
    )
    return sorted(shapes, key=cost)


def usual_choice(statement: Statement, machine: Compiler) -> dict[str, int]:
    """Return the numbers of a statement's usual nest. `grain` scales a task, by a power of two.

    A product has a tile of `rows` by `vectors`. It stages so many `tiles` at a time, or what so
    many `lines` of its result read.
    """
    if not statement.can_stage:
        return {"grain": 0}
    (rows, vectors), x = _tile_shapes(statement, machine)[0], statement.x.spec
    size = factors_of(statement, has_byte_dots=machine.has_byte_dots).size
    # Weights that outgrow the first cache are read again for each stage, so those are larger.
    is_large = statement.k * statement.n * size > _FIRST_CACHE
    room = (_SECOND_CACHE if is_large else _FIRST_CACHE) // 2
    if statement.has_windows:
        lines = statement.ops[0].result.spec.shape[1]
        # With padding, a result can have more lines than its input has elements.
        line_bytes = ceil_div(x.size // x.shape[0], lines) * (size + 4 * statement.is_depthwise)
        count = max(room // line_bytes, 2 * statement.w.spec.shape[0])
        staged = {"lines": count - count % lines or ceil_div(lines, ceil_div(lines, count))}
    else:
        staged = {"tiles": max(room // (rows * x.cols * size), 1)}
    staged = {name: int(min(count, _MOST_STAGED)) for name, count in staged.items()}
    return {"rows": rows, "vectors": vectors, **staged, "grain": 0}


def other_choices(
    statement: Statement, machine: Compiler, best: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Yield the neighbours of the best choice so far."""
    if statement.can_stage:
        for rows, vectors in _tile_shapes(statement, machine)[:_SHAPES_TRIED]:
            yield {**best, "rows": rows, "vectors": vectors}
        name = "lines" if statement.has_windows else "tiles"
        yield from ({**best, name: count} for count in (4, 16, 64))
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
    if not statement.can_stage:
        return nest.split(columns, 256).reordered("k", f"{columns}i").marked(f"{columns}i", VECTOR)
    if statement.has_windows:
        staged = int(round_up(choice["lines"] * _line_width(statement), height))
    else:
        staged = height * choice["tiles"]
    nest = nest.split("mi", staged).split("mii", height).split(columns, width)
    nest = nest.reordered(f"{columns}o", "miio", "k", "miii", f"{columns}i").staged("x", "mio")
    nest = nest.marked("miii", UNROLLED).marked(f"{columns}i", VECTOR)
    return nest.staged("w", "no" if shares > 1 else "mo") if statement.batch else nest
