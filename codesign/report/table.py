"""Rows as CSV, and as tables for a terminal."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Row: TypeAlias = Mapping[str, Any]

_SHOWN = ("design", "area", "latency_cycles", "macs", "luts", "dsps", "brams", "atoms")
MOST_ROWS = 12


def csv_bytes(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    lines = [rows[0], *(map(_inert, row.values()) for row in rows)] if rows else []
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: Any) -> Any:
    """A spreadsheet would run a name that looks like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def spread(rows: Sequence[Row], most: int) -> list[Row]:
    """Up to `most` rows of a front: its ends, and others evenly along its curve on log axes."""
    if len(rows) <= most:
        return list(rows)
    smallest = min((row["area"] for row in rows if row["area"]), default=1)
    points = np.log([[max(row["area"], smallest), max(row["latency_cycles"], 1)] for row in rows])
    points /= np.maximum(np.ptp(points, axis=0), 1e-9)
    chosen = [0, len(rows) - 1]
    while len(chosen) < most:
        distances = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
        chosen.append(int(distances.argmax()))
    return [rows[index] for index in sorted(set(chosen))]


def short_table(rows: Sequence[Row]) -> str:
    shown = spread([row for row in rows if row["on_front"]], MOST_ROWS)
    more = f"\n({len(shown)} of {len(rows)} designs)" if len(shown) < len(rows) else ""
    return aligned(shown, _SHOWN) + more


def aligned(rows: Sequence[Row], columns: Sequence[str]) -> str:
    lines = [columns, *([_cell(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if not rows or isinstance(rows[0][column], str) else cell.rjust(width)
            for column, cell, width in zip(columns, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else ascii(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.12g}"
