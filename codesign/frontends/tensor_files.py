"""Tensors in files: Matrix Market, FROSTT, and NumPy's own."""

import io
import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array, read_arrays
from codesign.base.errors import InputError, check_choice, located
from codesign.base.files import read_text
from codesign.base.table import brief
from codesign.ir.dtypes import MAX_RANK, limits
from codesign.ir.sparse.convert import entries
from codesign.ir.sparse.tensor import MAX_SIZE

MATRIX_MARKET, FROSTT = ".mtx", ".tns"
SUFFIXES = (MATRIX_MARKET, FROSTT, ".npy")
MAX_TEXT_BYTES = 2**30

_SYMMETRIES = {"general": 0, "symmetric": 1, "skew-symmetric": -1, "hermitian": 1}
_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")
_SIZES = re.compile(r"\s*# sizes((?: [1-9][0-9]{0,9})+)\s")
_COMMENT = re.compile(r"[%#][^\n]*")


class Listed(NamedTuple):
    """Entries as a file lists them. Unless it is `sized`, `shape` just holds them."""

    shape: tuple[int, ...]
    coordinates: list[Array]
    values: Array
    sized: bool = True


def read_tensor(path: Path, rank: int) -> Listed | Array:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        hint = "; unpack it first" * (suffix in (".gz", ".zip", ".bz2", ".xz"))
        raise InputError(f"{path}: a tensor's file must end in {', '.join(SUFFIXES)}{hint}")
    if suffix == ".npy":
        if isinstance(array := read_arrays(path), dict):
            raise InputError(f"{path}: it holds several arrays, not one")
        return array
    text = read_text(path, MAX_TEXT_BYTES)
    with located(str(path)):
        return _matrix_market(text) if suffix == MATRIX_MARKET else _frostt(text, rank)


class _Lines:
    """The lines with more than a comment. NumPy reads them; they are counted only for errors."""

    def __init__(self, text: str) -> None:
        self._text = _COMMENT.sub("", text)
        self._start = self._taken = 0

    def _numbered(self) -> Iterator[tuple[int, re.Match[str]]]:
        number, last = 1, 0
        for line in re.finditer(r"\S[^\n]*", self._text):
            number, last = number + self._text.count("\n", last, line.start()), line.start()
            yield number, line

    def ahead(self, count: int) -> list[list[str]]:
        return [
            line[0].split()
            for _, line in islice(self._numbered(), self._taken, self._taken + count)
        ]

    @property
    def are_whole(self) -> bool:
        """Whether all numbers are written as integers."""
        return not re.search(r"[^0-9+\-\s]", self._text)

    def fault(self, row: int, cause: str) -> InputError:
        """At a row after those taken; past the end, at the last line."""
        found = next(islice(self._numbered(), self._taken + row, None), None)
        number = found[0] if found else self._text.rstrip().count("\n") + 1
        return InputError(f"line {number}: {cause}")

    def counts(self, names: list[str]) -> list[int]:
        """Take a line of whole numbers."""
        words = next(iter(self.ahead(1)), [])
        if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,18}", w) for w in words):
            raise self.fault(0, f"expected the {', '.join(names)}, not {brief(' '.join(words))}")
        for name, count in zip(names, map(int, words), strict=True):
            if not (name != "entries") <= count <= MAX_SIZE:
                raise self.fault(
                    0, f"{count:,} {name}; there may be {name != 'entries':d} to {MAX_SIZE:,}"
                )
        self._start = next(islice(self._numbered(), self._taken, None))[1].end()
        self._taken += 1
        return list(map(int, words))

    def table(self, columns: int, count: int | None = None) -> Array:
        """All that is left."""
        rest = self._text[self._start :].replace("D", "E").replace("d", "e")  # as Fortran writes
        try:
            table = (
                np.loadtxt(io.StringIO(rest), ndmin=2) if rest.strip() else np.zeros((0, columns))
            )
        except ValueError:
            table = np.zeros((0, 0))
        if table.shape[1] != columns:
            table = np.array(list(self._rows(columns)))
        if count is not None and len(table) != count:
            cause = f"the file has {len(table):,} entries, but its header says {count:,}"
            raise self.fault(count, cause)
        return table

    def _rows(self, columns: int) -> Iterator[list[float]]:
        for number, line in islice(self._numbered(), self._taken, None):
            try:
                row = [float(word) for word in line[0].replace("D", "E").replace("d", "e").split()]
            except ValueError:
                row = []
            if len(row) != columns:
                wanted = f"{columns} number{'s' * (columns > 1)}"
                raise InputError(f"line {number}: expected {wanted}, not {brief(line[0].strip())}")
            yield row

    def whole(self, column: Array, low: int, high: int, what: str) -> Array:
        if not np.all(good := (column >= low) & (column <= high) & (column == np.floor(column))):
            row = int(np.argmin(good))
            raise self.fault(
                row, f"{what} is {column[row]:.12g}, not a whole number from {low:,} to {high:,}"
            )
        return column.astype(np.int64)

    def reals(self, column: Array) -> Array:
        if np.any(large := np.isfinite(column) & (abs(column) > np.finfo(np.float32).max)):
            raise self.fault(int(np.argmax(large)), "the value is too large for float32")
        return column


def _matrix_market(text: str) -> Listed | Array:
    words = text.lstrip()[:200].partition("\n")[0].lower().split()
    with located("line 1"):
        if len(words) != 5 or [words[0].lstrip("%"), words[1]] != ["matrixmarket", "matrix"]:
            raise InputError(
                "expected a header such as '%%MatrixMarket matrix coordinate real general'"
            )
        layout, field, symmetry = words[2:]
        check_choice("layout", layout, ("coordinate", "array"))
        check_choice("field", field, _FIELDS[:-1] if layout == "array" else _FIELDS)
        check_choice("symmetry", symmetry, _SYMMETRIES)
    lines, mirror, listed = _Lines(text), _SYMMETRIES[symmetry], layout == "coordinate"
    height, width, *count = lines.counts(["rows", "columns", *["entries"] * listed])
    if mirror and height != width:
        raise lines.fault(-1, f"a {symmetry} matrix is square, not {height:,} by {width:,}")
    if listed:
        table = lines.table(2 + (field != "pattern"), *count)
        rows = lines.whole(table[:, 0], 1, height, "the row") - 1
        cols = lines.whole(table[:, 1], 1, width, "the column") - 1
    else:
        table = lines.table(1, height * (height + mirror) // 2 if mirror else height * width)
        cols, rows = (
            np.triu_indices(height, mirror < 0)
            if mirror
            else np.divmod(np.arange(len(table)), height)
        )
    if field == "pattern":
        values = np.ones(len(table), np.int64)
    elif field.endswith("integer"):
        values = lines.whole(table[:, -1], *limits("int32"), "the value")
    else:
        values = lines.reals(table[:, -1])
    if mirror:
        off = rows != cols
        rows, cols = np.concatenate([rows, cols[off]]), np.concatenate([cols, rows[off]])
        values = np.concatenate([values, mirror * values[off]])
    if listed:
        return Listed((height, width), [rows, cols], values)
    whole = np.zeros((height, width), values.dtype)
    whole[rows, cols] = values
    return whole


def _frostt(text: str, rank: int) -> Listed:
    """Some files begin with a line of the rank and the entries, and one of the sizes. Ours give the
    sizes in a comment, which other readers pass over."""
    lines, sizes = _Lines(text), None
    first = lines.ahead(3)
    widths = [len(words) for words in first]
    is_vector = widths == [2, 2, 2] or (widths == [2, 2] and rank == 1)
    if comment := _SIZES.match(text):
        sizes, count = [min(int(word), MAX_SIZE) for word in comment[1].split()], list[int]()
        rank = len(sizes)
    elif widths[1:] and widths[0] <= 2 and first[0][0] == str(widths[1]) and not is_vector:
        rank, *count = lines.counts(["axes", "entries"][: len(first[0])])
        sizes = lines.counts(["coordinates"] * min(rank, MAX_RANK))
    else:
        rank, count = len(first[0]) - 1 if first else rank, []
    if not 1 <= rank <= MAX_RANK:
        raise lines.fault(0, f"expected 1 to {MAX_RANK} coordinates, and then a value")
    table = lines.table(rank + 1, *count)
    coordinates = [
        lines.whole(table[:, axis], 1, most, f"coordinate {axis + 1}") - 1
        for axis, most in enumerate(sizes or [MAX_SIZE] * rank)
    ]
    values = lines.reals(table[:, -1])
    whole = lines.are_whole and np.all(abs(values) <= limits("int32")[1])
    shape = sizes or [int(along.max(initial=0)) + 1 for along in coordinates]
    return Listed(
        tuple(shape), coordinates, values.astype(np.int64) if whole else values, bool(sizes)
    )


def text_of(tensor: Any, suffix: str) -> bytes:
    """Its entries, with all their bits. In Matrix Market a vector is one column."""
    shape = tensor.shape
    if isinstance(tensor, np.ndarray) and not shape:
        tensor, shape = tensor.reshape(1), (1,)
    coordinates, values = entries(tensor)
    real, stream = values.dtype.kind == "f", io.BytesIO()
    if suffix == MATRIX_MARKET:
        shape, coordinates = (*shape, 1)[:2], [*coordinates, np.zeros(len(values), int)][:2]
        header = f"%%MatrixMarket matrix coordinate {'real' if real else 'integer'} general\n"
        stream.write(f"{header}{shape[0]} {shape[1]} {len(values)}\n".encode())
    else:
        stream.write(f"# sizes {' '.join(map(str, shape))}\n".encode())
    digits = math.ceil(values.dtype.itemsize * 2.125)
    table = np.column_stack([*(along + 1 for along in coordinates), values.astype(float)])
    np.savetxt(stream, table, ["%d"] * len(shape) + [f"%#.{digits}g" if real else "%d"])
    return stream.getvalue()
