"""The nests that a GPU gets unless told otherwise, and the others that the tuner tries."""

from collections.abc import Iterator, Mapping
from itertools import product

from codesign.base.numbers import next_power_of_two
from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.rows import Rowwise
from codesign.software.body import Body
from codesign.software.launcher.cuda import CHUNK_BYTES
from codesign.software.nest import BLOCKS, THREADS, UNROLLED, VECTOR, WARPS, Nest
from codesign.software.statements import Statement

_MANY_ROWS = 128


def usual_choice(statement: Statement, tensor_cores: bool) -> dict[str, int]:
    """A block has `threads`; or for a product, `rows` by `cols` sums, from `terms` at a time."""
    if not statement.is_dense:
        return {"threads": 256}
    size = max(item_bytes(each.spec.dtype) for each in (statement.x, statement.w))
    return {
        "rows": min(max(next_power_of_two(statement.batch or _MANY_ROWS), 16), 128),
        "cols": min(max(next_power_of_two(statement.n), 8), 128),
        "terms": min(max(next_power_of_two(statement.k * size), 32), 64) // size,
        "mma": int(tensor_cores and statement.has_bytes),
    }


def other_choices(
    statement: Statement, tensor_cores: bool, best: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    if not statement.is_dense:
        yield from ({"threads": threads} for threads in (64, 128, 256, 512))
        return
    usual = usual_choice(statement, tensor_cores)
    for down, across in product((1, 2, 4), (1, 2)):
        rows, cols = max(usual["rows"] // down, 16), max(usual["cols"] // across, 8)
        yield {**best, "rows": rows, "cols": cols}
    yield {**best, "terms": usual["terms"] // (1 + (best["terms"] == usual["terms"] > 8))}
    yield {**best, "mma": usual["mma"] * (1 - best["mma"])}


def nest_for(statement: Statement, choice: Mapping[str, int]) -> Nest:
    return (_tiled if statement.is_dense else _spread)(Nest.plain(statement), choice)


def _spread(nest: Nest, choice: Mapping[str, int]) -> Nest:
    """A thread for each element; for each vector of them; or for each row, where that has a sum."""
    statement, threads = nest.statement, choice["threads"]
    if isinstance(statement.ops[0].kernel, Rowwise):
        return nest.split("m", threads // 4).marked("mo", BLOCKS).marked("mi", THREADS)
    sizes = map(item_bytes, (statement.result.spec.dtype, *Body(statement).streamed.values()))
    width = 1 if statement.head else min(CHUNK_BYTES // min(sizes), statement.n & -statement.n)
    across = min(next_power_of_two(statement.n // width), threads)
    nest = nest.split("m", threads // across).split("n", across * width).split("ni", width)
    nest = nest.reordered("no", "mi").marked("mo", BLOCKS).marked("no", BLOCKS)
    nest = nest.marked("mi", THREADS).marked("nio", THREADS)
    return nest if statement.head else nest.marked("nii", VECTOR)


def _tiled(nest: Nest, choice: Mapping[str, int]) -> Nest:
    rows, cols = choice["rows"], choice["cols"]
    nest = nest.split("m", rows).split("n", cols).split("k", choice["terms"])
    nest = nest.marked("mo", BLOCKS).marked("no", BLOCKS).staged("x", "ko").staged("w", "ko")
    if choice["mma"]:
        nest = nest.split("mi", min(rows, 64 if cols > 64 else 32)).split("ni", min(cols, 32))
        nest = nest.reordered("no", "ko", "mio", "nio", "ki", "mii", "nii")
        return nest.marked("mio", WARPS).marked("nio", WARPS)
    # A thread's rows and columns lie far apart, so that neighbouring threads read different banks.
    nest = nest.split("mi", 16).split("ni", min(cols, 16)).split("ki", 4)
    inner = ("mio", "nio", "kii") if nest.statement.has_bytes else ("kii", "mio", "nio")
    nest = nest.reordered("no", "ko", "mii", "nii", "kio", *inner)
    nest = nest.marked("mii", THREADS).marked("nii", THREADS)
    nest = nest.marked("mio", UNROLLED).marked("nio", UNROLLED)
    return nest.marked("kii", VECTOR if nest.statement.has_bytes else UNROLLED)
