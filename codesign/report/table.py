"""The front as CSV, and as a short table for a terminal."""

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
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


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
    lines = [_SHOWN, *([_cell(row[column]) for column in _SHOWN] for row in shown)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = [
        "  ".join(
            cell.ljust(width) if isinstance(rows[0][column], str) else cell.rjust(width)
            for column, cell, width in zip(_SHOWN, line, widths, strict=True)
        ).rstrip()
        for line in lines
    ]
    if len(shown) < len(rows):
        text.append(f"({len(shown)} of {len(rows)} designs)")
    return "\n".join(text)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,.12g}"
