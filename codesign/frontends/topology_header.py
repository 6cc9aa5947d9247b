"""The header of a SCALE-Sim topology: which column holds which size."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import ClassVar

from codesign.base.errors import InputError
from codesign.base.table import brief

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


def _plain(title: str) -> str:
    return re.sub(r"[^a-z0-9:]", "", title.lower())


_KEYS = {_plain(title): key for key, titles in _TITLES.items() for title in titles}


@dataclass(frozen=True)
class Header:
    OPTIONAL: ClassVar = ("batch", "stride_width")
    FORMS: ClassVar = " or ".join(
        repr(", ".join(["Layer name", *(titles[0] for titles in form.values())]))
        for form in (_CONVOLUTION, _GEMM)
    )

    cells: list[str]
    columns: dict[str, int]  # of the sizes, by key
    name_column: int | None

    def title(self, key: str) -> str:
        return _TITLES[key][0]

    def name(self, cells: list[str]) -> str:
        return "" if self.name_column is None else _cell(cells, self.name_column)

    def sizes(self, cells: list[str]) -> dict[str, str]:
        return {key: _cell(cells, column) for key, column in self.columns.items()}

    def is_repeated(self, cells: list[str]) -> bool:
        return all(_KEYS.get(_plain(cell)) == key for key, cell in self.sizes(cells).items())

    def unread(self, cells: list[str]) -> list[int]:
        read = {*self.columns.values(), self.name_column}
        return [column for column, cell in enumerate(cells) if cell and column not in read]

    def describe(self, column: int) -> str:
        title = _cell(self.cells, column)
        return f"{column + 1} ({brief(title) if title else 'no title'})"


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def find_header(cells: list[str]) -> Header | None:
    """None for a row that is no header at all; an error for one that nearly is."""
    keys = [_KEYS.get(_plain(cell)) for cell in cells[:1000]]
    form = max((_CONVOLUTION, _GEMM), key=lambda form: len(form.keys() & set(keys)))
    if len(form.keys() & set(keys)) < 2:
        return None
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
