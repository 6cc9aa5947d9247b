"""One row of a tile, from its sums to its results.

The C around it defines the `row`, its `first` column, the `count` of its columns, and `own`, which
points to its sums.
"""

from collections.abc import Iterable, Iterator

from codesign.ir.dtypes import BYTES
from codesign.software.body import Body
from codesign.software.ccode.elements import C_TYPES
from codesign.software.ccode.lines import block
from codesign.software.cpu.epilogue import Epilogue
from codesign.software.cpu.tile import Tile


def finished_row(body: Body, tile: Tile, epilogue: Epilogue | None) -> Iterator[str]:
    """Yield C that finishes and stores the row: in vectors, as far as the epilogue goes."""
    if epilogue and epilogue.done > 1:
        yield from _in_vectors(body, tile, epilogue)
    if not (epilogue and epilogue.gives_bytes):
        yield from _in_elements(body, tile, epilogue.done if epilogue else 1)


def _in_vectors(body: Body, tile: Tile, epilogue: Epilogue) -> Iterator[str]:
    statement, vectors, width = body.statement, tile.vectors, tile.vectors * tile.lanes
    at, lengths = f"row * {statement.n} + first", f"count, {width}, {statement.n % width}"
    for name, dtype in epilogue.loaded.items():
        # A vector must not read past the end of the tensor, so a short run is copied first.
        kind, short = C_TYPES[dtype], f"{name}_short"
        yield f"{kind} {short}[{width}];"
        yield f"const {kind}* {name}_run = count == {width} ? {name} + {at} : {short};"
        yield f"if (count < {width}) copy_run({short}, {name} + {at}, {lengths});"
    each = [
        f"const wide at = j * {tile.lanes}, col = first + at;",
        "const Words sum = ((const Words*)own)[j];",
        *epilogue.lines(),
        f"{'results' if epilogue.gives_bytes else '((Words*)own)'}[j] = result;",
    ]
    yield from [f"Words results[{vectors}];"] * epilogue.gives_bytes
    yield f"#pragma GCC unroll {vectors}"
    yield from block(f"for (int j = 0; j < {vectors}; ++j)", each)
    if epilogue.gives_bytes:
        is_signed, fours = int(statement.result.spec.dtype == "int8"), []
        for first in range(0, vectors, 4):
            own = [f"results[{j}]" for j in range(first, min(first + 4, vectors))]
            fours.append(f"narrowed({', '.join((own * 4)[:4])}, {is_signed})")
        yield f"const Words bytes[] = {{{', '.join(fours)}}};"
        yield f"copy_run(out + {at}, bytes, {lengths});"


def _in_elements(body: Body, tile: Tile, done: int) -> Iterator[str]:
    """Bytes are widened and narrowed in loops of their own. A compiler would otherwise fit a row's
    few bytes into one small vector, and do the 64-bit rescaling in as small ones."""
    statement = body.statement
    read = {each.id for op in statement.ops[done:] for each in op.operands}
    held = {
        key: f"{body.names[key]}_row"
        for key, dtype in body.streamed.items()
        if dtype in BYTES and key in read
    }
    loaded = {key: f"{name}[i]" for key, name in held.items()}
    target = "narrow[i]" if statement.result.spec.dtype in BYTES else ""

    def each(lines: Iterable[str]) -> Iterator[str]:
        yield from ("#pragma GCC unroll 1", "#pragma GCC ivdep")
        yield from block(
            "for (wide i = 0; i < count; ++i)", ["const wide col = first + i;", *lines]
        )

    for name in (*held.values(), *["narrow"] * bool(target)):
        yield f"int {name}[{tile.vectors * tile.lanes}];"
    for key, name in loaded.items():
        yield from each([f"{name} = {body.names[key]}[{body.flat}];"])
    yield from each(body.element_lines("own[i]", target, loaded, done))
    if target:
        yield from each([f"out[{body.flat}] = {target};"])
