"""SCALE-Sim topologies: a CSV table in which each row is an independent int8 layer."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from codesign.base.errors import InputError, located
from codesign.base.files import read_text
from codesign.base.numbers import ceil_div
from codesign.base.progress import notice
from codesign.base.table import brief
from codesign.ir.dims import Dims
from codesign.ir.draft import Draft
from codesign.ir.dtypes import MAX_ELEMENTS, Spec
from codesign.ir.fixed_point import scale_parts
from codesign.ir.kernels.arithmetic import Matmul, Requantize
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.constants import Seeded
from codesign.ir.kernels.windows import Conv
from codesign.ir.workload import Workload

# By our key: SCALE-Sim's title, and others that people write.
_CONVOLUTION: dict[str, tuple[str, ...]] = {
    "height": ("IFMAP Height", "Input Height", "IFMAP H"),
    "width": ("IFMAP Width", "Input Width", "IFMAP W"),
    "filter_height": ("Filter Height", "Kernel Height", "Filter H"),
    "filter_width": ("Filter Width", "Kernel Width", "Filter W"),
    "channels": ("Channels", "Channel", "Num Channels", "Input Channels"),
    "filters": ("Num Filter", "Num Filters", "Filters", "Output Channels"),
    "stride": ("Strides", "Stride", "Stride Height", "Stride H"),
}
_GEMM: dict[str, tuple[str, ...]] = {"m": ("M",), "n": ("N",), "k": ("K",)}
_OTHERS = {
    "name": ("Layer name", "Layer", "Name"),
    "batch": ("Batch Size", "Batch"),
    "stride_width": ("Stride Width", "Stride W"),
}
_TITLES = _CONVOLUTION | _GEMM | _OTHERS

MAX_BYTES = 2**22
MAX_LAYERS = 20_000
_DELIMITERS = ",;\t|"
_WHOLE = re.compile(
    r"\+?(\d{1,15}|[1-9]\d{0,2}(?:[, \u00a0\u202f]\d{3}){1,4})(?:\.0{1,2}|,0{1,2})?", re.ASCII
)
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_COMMENT_LINE = re.compile(r"(?m)^[ \t]*(#|//).*")
_NUMBERED = re.compile(r"([^#/][^#]*)?#\d+")
_DEPTHWISE = "DP"
_SHOWN = 10  # layers that a notice lists
_SUM_SPREAD = 170  # a sum of n products of random bytes, over this and the root of n, fills a byte


def _plain(title: str) -> str:
    return re.sub(r"[^a-z0-9:]", "", title.lower())


_KEYS = {_plain(title): key for key, titles in _TITLES.items() for title in titles}


@dataclass(frozen=True)
class Header:
    """It knows which column of a topology holds which size."""

    OPTIONAL: ClassVar = ("batch", "stride_width")
    FORMS: ClassVar = " or ".join(
        repr(", ".join(["Layer name", *(titles[0] for titles in form.values())]))
        for form in (_CONVOLUTION, _GEMM)
    )

    cells: list[str]
    columns: dict[str, int]  # of the sizes, by key
    name_column: int | None

    def name(self, cells: list[str]) -> str:
        return "" if self.name_column is None else _cell(cells, self.name_column)

    def sizes(self, cells: list[str]) -> dict[str, str]:
        return {key: _cell(cells, column) for key, column in self.columns.items()}

    def is_repeated(self, cells: list[str]) -> bool:
        own = self.sizes(self.cells)
        return all(
            _KEYS.get(_plain(cell)) in (key, _KEYS[_plain(own[key])])
            for key, cell in self.sizes(cells).items()
        )

    def unread(self, cells: list[str]) -> list[int]:
        read = {*self.columns.values(), self.name_column}
        return [column for column, cell in enumerate(cells) if cell and column not in read]

    def describe(self, column: int) -> str:
        title = _cell(self.cells, column)
        return f"{column + 1} ({brief(title) if title else 'no title'})"


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def find_header(cells: list[str]) -> Header | None:
    """Return the header in a row, or None if it is none. Raises for a row that nearly is one."""
    keys = [_KEYS.get(_plain(cell)) for cell in cells[:1000]]
    form = max((_CONVOLUTION, _GEMM), key=lambda form: len(form.keys() & set(keys)))
    if len(form.keys() & set(keys)) < 2:
        return None
    first_size = keys.index("width") if "width" in keys else 0
    is_mistitled = (
        keys[first_size:][: len(form)] == ["width", *list(form)[1:]] and "height" not in keys
    )
    if is_mistitled:  # as in some of SCALE-Sim's own files; it goes by position
        keys[first_size] = "height"
    strangers = {
        _plain(cell)[:60]: cell for cell, key in zip(cells, keys, strict=False) if cell and not key
    }
    for key in (*form, "batch"):
        if keys.count(key) > 1:
            raise InputError(f"the column {_TITLES[key][0]!r} appears twice")
        # A misspelt batch would otherwise be ignored, and change every figure.
        near = get_close_matches(
            _plain(_TITLES[key][0]), strangers, 1, 0.8 if key == "batch" else 0.6
        )
        if key not in keys and near:
            raise InputError(
                f"unknown column {brief(strangers[near[0]])} (did you mean {_TITLES[key][0]!r}?)"
            )
        if key not in keys and key != "batch":
            raise InputError(f"the column {_TITLES[key][0]!r} is missing; expected {Header.FORMS}")
    wanted = (*form, "batch", *["stride_width"] * (form is _CONVOLUTION))
    columns = {key: keys.index(key) for key in wanted if key in keys}
    first = min(columns.values())
    return Header(
        cells, columns, keys.index("name") if "name" in keys else first - 1 if first else None
    )


class _Row(NamedTuple):
    line: int
    cells: list[str]  # those before any comment
    with_comment: list[str]


def read_topology(path: Path, dims: Dims) -> Workload:
    header, rows = _table(path)
    if _KEYS.get(_plain(header.cells[column := header.columns.get("height", 0)])) == "width":
        notice(
            f"{path}: the header names the width twice; column {column + 1} is read as the height"
        )
    draft, names, ignored = Draft(), Counter[str](), dict[int, None]()
    commented, depthwise = list[str](), list[str]()
    for line, cells, with_comment in rows:
        if _is_numbered(header, with_comment):
            cells = _uncommented(with_comment, (header.name_column or 0) + 1)
        elif not any(header.sizes(cells).values()) and _has_sizes(header, with_comment):
            commented.append(str(line))
        given = header.sizes(cells)
        if not any(given.values()) or header.is_repeated(cells):
            continue  # a title, or a note
        name = header.name(cells) or f"line{line}"
        if _TOTAL.fullmatch(name):
            notice(f"{path}: line {line} is taken as a spreadsheet's total, not as a layer")
            continue
        with located(f"{path}: line {line}, layer {brief(name)}"):
            sizes = {
                key: _size(_TITLES[key][0], cell, dims, key in header.OPTIONAL)
                for key, cell in given.items()
            }
            names[label := name] += 1
            while label in draft.ports["output"]:
                label, names[name] = f"{name}#{names[name]}", names[name] + (label != name)
            _add_layer(draft, label, sizes)
        if _DEPTHWISE in name and "channels" in sizes:
            depthwise.append(brief(name))
        ignored |= dict.fromkeys(header.unread(cells))
    if commented:
        notice(
            f"{path}: skipping the layers behind a '#' or '//', on the lines {_some(commented)}; "
            "remove the mark from any that is meant to count"
        )
    if depthwise:
        notice(
            f"{path}: as in SCALE-Sim, a layer with {_DEPTHWISE!r} in its name is depthwise: "
            f"{_some(depthwise)}; rename any that is not"
        )
    if not names:
        raise InputError(f"{path}: it has a header, but no layer")
    dims.check_used(str(path))
    if ignored:
        notice(
            f"{path}: ignoring the columns {', '.join(map(header.describe, sorted(ignored)[:20]))}"
        )
    return draft.finish(str(path))


def _some(items: list[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (
        f" and {len(items) - _SHOWN:,} more" * (len(items) > _SHOWN)
    )


def _has_sizes(header: Header, cells: list[str]) -> bool:
    """Return whether a row has digits under two sizes or more, which prose does not."""
    return sum(cell.lstrip("#/ ")[:1].isdigit() for cell in header.sizes(cells).values()) >= 2


def _is_numbered(header: Header, cells: list[str]) -> bool:
    """Return whether a row is a layer with a name like `#1` or `conv #1`, and so no comment."""
    is_comment = header.name_column != 0 and _COMMENT_LINE.match(cells[0])
    named = _NUMBERED.fullmatch(header.name(cells))
    return bool(named and not is_comment and _has_sizes(header, cells))


def _table(path: Path) -> tuple[Header, list[_Row]]:
    """Return the first line that is a header under some delimiter, and the rows after it."""
    text, complaint = read_text(path, MAX_BYTES), None
    if text.count("\n") > 2 * MAX_LAYERS:
        raise InputError(f"{path}: over the limit of {2 * MAX_LAYERS:,} lines")
    for delimiter in _DELIMITERS:
        rows = list(_rows(path, text, delimiter)) if delimiter in text else []
        filled = [(position, row) for position, row in enumerate(rows) if any(row.cells)]
        for count, (position, (line, cells, _)) in enumerate(filled[:100], 1):
            try:
                header = find_header(cells)
            except InputError as error:
                complaint = complaint or f"line {line}: {error}"
                continue
            if header and len(filled) - count > MAX_LAYERS:
                raise InputError(f"{path}: over the limit of {MAX_LAYERS:,} layers")
            if header:
                return header, rows[position + 1 :]
    raise InputError(f"{path}: {complaint or f'no header of a SCALE-Sim topology: {Header.FORMS}'}")


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    # A comment may hold a lone quote, which would swallow the lines after it.
    lines = text.split("\n")
    text = _COMMENT_LINE.sub("", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            whole = cells or lines[reader.line_num - 1].replace('"', "").split(delimiter)
            if any(with_comment := [cell.strip() for cell in whole]):
                yield _Row(
                    reader.line_num, _uncommented(with_comment) if cells else [], with_comment
                )
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num}: not valid CSV: {error}") from error


def _uncommented(cells: list[str], start: int = 1) -> list[str]:
    """Return the cells before a comment that begins in the column `start` or a later one."""
    for position, cell in enumerate(cells[start:], start):
        kept = re.split(r"(?:^|\s)(?:#|//)(?![A-Z/]+[!?0]*$)", cell)
        if len(kept) > 1:
            return [*cells[:position], kept[0].strip()]
    return cells


def _size(title: str, cell: str, dims: Dims, optional: bool) -> int:
    """Return the size in a cell, or 0 for one that may be left out, and is."""
    if not cell:
        require(optional, f"{title} is missing")
        return 0
    if whole := _WHOLE.fullmatch(cell):
        size = int(re.sub(r"\D", "", whole[1]))
        require(0 < size <= MAX_ELEMENTS, f"{title} must be from 1 to 2**40, not {size}")
        return size
    require(cell.isidentifier(), f"{title} must be a whole number from 1, not {brief(cell)}")
    if (given := dims.get(cell)) is None:
        raise InputError(
            f"{title} is the symbol {brief(cell)}; write a number, or give --dim {cell[:60]}=N"
        )
    return given


def _add_layer(draft: Draft, name: str, sizes: dict[str, int]) -> None:
    kernel: Kernel
    x: tuple[int, ...]
    w: tuple[int, ...]
    batch = sizes.get("batch") or 1
    if "m" in sizes:
        kernel, x, w = Matmul(), (batch * sizes["m"], sizes["k"]), (sizes["k"], sizes["n"])
    else:
        kernel, x, w = _convolution(name, sizes, batch)
    weights = Seeded(w, "int8", len(draft.ports["input"]), -127, 127)
    operands = draft.input(name, Spec(x, "int8")), *draft.apply(weights, [], name)
    [sums] = draft.apply(kernel, operands, name)
    scale = scale_parts(1 / (_SUM_SPREAD * draft.specs[operands[1]].rows ** 0.5))
    parts = (draft.constant(np.array(part, np.int32)) for part in scale)
    draft.output(name, draft.apply(Requantize("int8", "away"), [sums, *parts], name)[0])


def _convolution(
    name: str, sizes: dict[str, int], batch: int
) -> tuple[Conv, tuple[int, ...], tuple[int, ...]]:
    """SCALE-Sim rounds its output's size up, so a last window may hang over the edge."""
    image, taps = (sizes["height"], sizes["width"]), (sizes["filter_height"], sizes["filter_width"])
    strides = sizes["stride"], sizes.get("stride_width") or sizes["stride"]
    fits = all(count <= size for count, size in zip(taps, image, strict=True))
    require(fits, "a filter of {}x{} is larger than its input of {}x{}".format(*taps, *image))
    bottom, right = (
        ceil_div(size - count, stride) * stride + count - size
        for size, count, stride in zip(image, taps, strides, strict=True)
    )
    groups = sizes["channels"] if _DEPTHWISE in name else 1
    kernel = Conv(strides=strides, padding=(0, bottom, 0, right), groups=groups)
    weights = *taps, sizes["channels"] // groups, sizes["filters"] * groups
    return kernel, (batch, *image, sizes["channels"]), weights
