"""Rows as CSV, and as tables for a terminal."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from codesign.search.columns import (
    ACCURACY,
    ERROR,
    HARDWARE_COLUMNS,
    LATENCY,
    MEASURED_ON,
    STREAM_COLUMNS,
    own_latency,
    signed,
)

Row: TypeAlias = Mapping[str, Any]

_SHOWN = ("design", "area", "latency_cycles", "macs", "luts", "dsps", "brams")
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


def cycles_a_run(row: Row) -> int:
    return int(row.get("steady_cycles", row[LATENCY]))


def plane(objectives: Sequence[str]) -> tuple[str, str]:
    """The two columns to draw a front by."""
    other = "area" if objectives[0] not in HARDWARE_COLUMNS else LATENCY
    return (objectives[0], objectives[-1]) if len(objectives) > 1 else (other, objectives[0])


def spread(rows: Sequence[Row], most: int, objectives: Sequence[str]) -> list[Row]:
    """Up to `most` rows of a front: its ends, and others evenly along it on log axes."""
    if len(rows) <= most:
        return list(rows)
    values = abs(np.array([signed(row, objectives) for row in rows], float))
    points = np.log(np.maximum(values, values.min(axis=0, where=values > 0, initial=1e30)))
    points /= np.maximum(np.ptp(points, axis=0), 1e-9)
    chosen = [0, len(rows) - 1]
    while len(chosen) < most:
        distances = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
        chosen.append(int(distances.argmax()))
    return [rows[index] for index in sorted(set(chosen))]


def digest_of(rows: Sequence[Row], objectives: Sequence[str]) -> tuple[list[Row], list[str]]:
    """The rows and the columns that give the gist of a front."""
    extra = ["samples_per_second", "verified", ERROR, ACCURACY, *STREAM_COLUMNS]
    # The all-software design keeps a model's floats, which alone is no news.
    extra += ["precision"] * (len({row["precision"] for row in rows if row["area"]}) > 1)
    notable = (c for c in rows[0] if c.startswith(own_latency("")) or c in extra)
    columns = list(dict.fromkeys([*_SHOWN, *objectives, *notable, "atoms"]))
    return spread([row for row in rows if row["on_front"]], MOST_ROWS, objectives), columns


def short_table(rows: Sequence[Row], objectives: Sequence[str]) -> str:
    shown, columns = digest_of(rows, objectives)
    more = f"\n({len(shown)} of {len(rows)} designs)" if len(shown) < len(rows) else ""
    bases = sorted({row[MEASURED_ON] for row in rows if MEASURED_ON in row and row["area"]})
    more += f"\nError is against the model's own results, on the {' and '.join(bases)}." * bool(
        bases
    )
    return aligned(shown, columns) + more


def aligned(rows: Sequence[Row], columns: Sequence[str]) -> str:
    lines = [columns, *([cell_text(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if not rows or isinstance(rows[0][column], str) else cell.rjust(width)
            for column, cell, width in zip(columns, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else ascii(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.12g}"


def what_was_shown(summary: Mapping[str, Any]) -> str:
    """Return what a front's search can be said to have shown, given its summary."""
    if not summary.get("front_proved"):
        return "The search met a limit, so the front is not proved, and better designs may exist."
    return (
        "Every set was costed by an estimate, and the most promising were timed exactly. "
        "Hardware outside those sets was not tried."
    )
