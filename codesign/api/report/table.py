"""Rows as CSV, and as tables for a terminal."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from codesign.api.report.units import (
    FRACTIONS,
    RESOURCE_NAMES,
    TIME,
    Row,
    conversions_in_words,
    cycles_a_run,
    duration,
    percent,
    three_figures,
)
from codesign.search.columns import (
    ACCURACY,
    DATAFLOW,
    ERROR,
    HARDWARE_COLUMNS,
    LATENCY,
    MEASURED_ON,
    RATE,
    SHARES,
    STREAM_COLUMNS,
    STYLE,
    own_latency,
    signed,
)

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 12
# The columns whose figures are spelt with their units, and are aligned as numbers all the same.
_FIGURES = ("time", "samples/s", "share", *RESOURCE_NAMES.values(), ERROR, ACCURACY)


def csv_bytes(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    lines = [rows[0], *(map(_inert, row.values()) for row in rows)] if rows else []
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode(errors="backslashreplace")


def _inert(value: Any) -> Any:
    """A spreadsheet would run a name that looks like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def plane(objectives: Sequence[str]) -> tuple[str, str]:
    """The two columns to draw a front by."""
    other = "area" if objectives[0] not in HARDWARE_COLUMNS else LATENCY
    return (objectives[0], objectives[-1]) if len(objectives) > 1 else (other, objectives[0])


def knee_of(rows: Sequence[Row]) -> Row | None:
    """Return the front's row with the most samples a second for its area, if any has hardware."""
    built = (row for row in rows if row["on_front"] and row["area"])
    return max(built, key=lambda row: row[RATE] / row["area"], default=None)


def spread(
    rows: Sequence[Row], most: int, objectives: Sequence[str], keep: Row | None = None
) -> list[Row]:
    """Return up to `most` rows of a front: its ends, one to `keep`, and others evenly along it."""
    if len(rows) <= most:
        return list(rows)
    values = abs(np.array([signed(row, objectives) for row in rows], float))
    points = np.log(np.maximum(values, values.min(axis=0, where=values > 0, initial=1e30)))
    points /= np.maximum(np.ptp(points, axis=0), 1e-9)
    chosen = [0, len(rows) - 1, *(index for index, row in enumerate(rows) if row is keep)]
    while len(chosen) < most:
        distances = np.linalg.norm(points[:, None] - points[chosen], axis=2).min(axis=1)
        chosen.append(int(distances.argmax()))
    return [rows[index] for index in sorted(set(chosen))]


def digest_of(rows: Sequence[Row], objectives: Sequence[str]) -> tuple[list[Row], list[str]]:
    """Return the gist of a front, as some of its rows in the units that people read, and their
    columns."""
    extra = ["verified", ERROR, ACCURACY, STREAM_COLUMNS[1]]
    # The all-software design keeps a model's floats, which alone is no news.
    extra += ["precision"] * (len({row["precision"] for row in rows if row["area"]}) > 1)
    notable = (c for c in rows[0] if c.startswith(own_latency("")) or c in extra)
    others = (
        c
        for c in (LATENCY, "area", *objectives, *notable)
        if c not in (RATE, TIME, *RESOURCE_NAMES)
    )
    columns, knee = [*dict.fromkeys(others), "macs", "atoms"], knee_of(rows)

    def readable(row: Row) -> Row:
        found = {"design": row["design"], "": "knee" * (row is knee), "time": duration(row[TIME])}
        found["samples/s"] = three_figures(row[RATE])
        for share, name in SHARES.items():
            is_count = row[share] is None or name in objectives
            found[RESOURCE_NAMES[name]] = row[name] if is_count else percent(row[share])
        return found | {c: f"{row[c]:.2%}" if c in FRACTIONS else row[c] for c in columns}

    chosen = spread([row for row in rows if row["on_front"]], MOST_ROWS, objectives, knee)
    shown = list(map(readable, chosen))
    return shown, list(shown[0])


def short_table(rows: Sequence[Row], objectives: Sequence[str]) -> str:
    shown, columns = digest_of(rows, objectives)
    count = [f"({len(shown)} of {len(rows)} designs)"] * (len(shown) < len(rows))
    return "\n".join([aligned(shown, columns), *count, *footnotes(rows)])


def footnotes(rows: Sequence[Row]) -> list[str]:
    """Return what a reader must know so as not to misread a front's table, a sentence a line."""
    notes = []
    if bases := sorted({row[MEASURED_ON] for row in rows if MEASURED_ON in row and row["area"]}):
        notes.append(f"Error is against the model's own results, on the {' and '.join(bases)}.")
    if "steady_cycles" in rows[0]:
        notes.append(
            "The time is the first sample's, which loads the weights; the rate is after that."
        )
    if any(row[STYLE] == DATAFLOW for row in rows):
        notes.append(
            "A layer pipeline's rate is at its stream ports. "
            "Through its shell, as on a board, each sample takes the whole time."
        )
    converting = conversions_in_words(min(rows, key=cycles_a_run), "the fastest design")
    return notes + [converting] * bool(converting)


def aligned(rows: Sequence[Row], columns: Sequence[str]) -> str:
    lines = [columns, *([cell_text(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    is_text = {c: not rows or (isinstance(rows[0][c], str) and c not in _FIGURES) for c in columns}
    return "\n".join(
        "  ".join(
            cell.ljust(width) if is_text[column] else cell.rjust(width)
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


def table_of(rows: Sequence[Row]) -> "pd.DataFrame":
    """Return a front's rows for pandas. A share is a number even where the part has no capacity."""
    import pandas as pd

    table = pd.DataFrame(rows)
    return table.astype({share: float for share in SHARES if share in table})
