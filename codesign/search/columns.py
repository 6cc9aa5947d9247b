"""The front's numeric columns, and which rows beat which on some of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError, unknown

ENERGY = "energy_uj_estimate"
LATENCY = "latency_cycles"
RATE, FPS = "samples_per_second", "fps"  # the second is another name for the first
STEADY = ("steady_cycles", RATE)  # the search has these only with resident weights
SHARES = {"lut_share": "luts", "dsp_share": "dsps", "bram_share": "brams"}  # of the part

HARDWARE_COLUMNS = ("area", "macs", "luts", "ffs", "dsps", "brams", "sram_bytes")
LATENCY_COLUMNS = (LATENCY, "latency_us")
# The fastest mapping may be worse in these than a slower one.
TRADED_COLUMNS = ("accel_cycles", "host_cycles", "host_macs", "dram_bytes", ENERGY)
# The search knows all others only roughly.
EXACT_COLUMNS = (*HARDWARE_COLUMNS, "host_cycles", "host_macs")
# These are measured by running a workload's own numbers, so no hardware or mapping changes them.
ERROR, ACCURACY, MEASURED_ON = "error", "accuracy", "measured_on"
MAXIMISED = ("utilization", RATE, ACCURACY)

STYLE, SOFTWARE, ENGINE, DATAFLOW, ANY = "style", "software", "engine", "dataflow", "any"
STREAM_COLUMNS = "stream_latency_cycles", "stream_interval_cycles"  # only a layer pipeline has them

# Programs may know the older columns by their positions, so these follow all of those.
LATER_COLUMNS = (
    "convert_cycles",
    "precision",
    STYLE,
    ERROR,
    ACCURACY,
    MEASURED_ON,
    *STREAM_COLUMNS,
    RATE,
    *SHARES,
    "floor_cycles",
)

_LATER_PLACES = {column: place for place, column in enumerate(LATER_COLUMNS, 1)}

USUAL_OBJECTIVES = ("area", LATENCY)


def later_last(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row with its `LATER_COLUMNS` at the end.

    With resident weights the rate is one of the older columns.
    """
    places = _LATER_PLACES | ({RATE: 0} if STEADY[0] in row else {})
    return {c: row[c] for c in sorted(row, key=lambda c: places.get(c, 0))}


def with_stream_columns(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rows, all of which have the `STREAM_COLUMNS` if any has, though perhaps empty."""
    if not any(STREAM_COLUMNS[0] in row for row in rows):
        return rows
    return [row | {column: row.get(column) for column in STREAM_COLUMNS} for row in rows]


def own_latency(workload: str) -> str:
    return f"{LATENCY}_{workload}"


def mapping_columns(names: Sequence[str], resident: bool) -> list[str]:
    """Return the columns that depend on more than the hardware, for workloads of these names."""
    own = map(own_latency, names) if len(names) > 1 else ()
    return [*LATENCY_COLUMNS, *TRADED_COLUMNS, "utilization", *own, *STEADY * resident]


def checked_objectives(given: Any, names: Sequence[str], resident: bool) -> tuple[str, ...]:
    if given is None:
        return ("area", RATE) if resident else USUAL_OBJECTIVES
    listed = [word.strip() for word in given.split(",")] if isinstance(given, str) else given
    if not isinstance(listed, Sequence) or not listed:
        raise InputError(
            f"objectives must list columns, as 'dsps,latency_cycles' does, not {given!r}"
        )
    known = [*HARDWARE_COLUMNS, *mapping_columns(names, resident), ERROR, ACCURACY, *STREAM_COLUMNS]
    # A share of the part ranks designs as its count does.
    same_as = {FPS: RATE, **SHARES}
    listed = [
        same_as.get(column, column) if isinstance(column, str) else column for column in listed
    ]
    for column in listed:
        if column == STEADY[0] and not resident:
            raise InputError(f"objectives: there is a column {column} only with resident weights")
        if column not in known and column != RATE:
            raise InputError(f"objectives: {unknown('column', column, [*known, *same_as])}")
    return tuple(dict.fromkeys(listed))


def figure_in(row: Mapping[str, Any], column: str) -> Any:
    """Return a row's value in a column, or 0 if it has none.

    A design with no stream ports takes one sample after another, so its latency stands for theirs.
    """
    if column in STREAM_COLUMNS:
        return row.get(column) or row.get(LATENCY, 0)
    return row.get(column, 0)


def signed(row: Mapping[str, Any], objectives: Sequence[str]) -> list[Any]:
    """Return a row's objectives, with their signs such that less is better in each."""
    return [-row[c] if c in MAXIMISED else figure_in(row, c) for c in objectives]


def undominated(points: Array) -> Array:
    """Return which rows no other beats. Of equal rows, only the first counts."""
    on_front, left = np.zeros(len(points), bool), np.lexsort(points.T[::-1])
    while len(left):
        on_front[left[0]] = True
        left = left[np.any(points[left] < points[left[0]], axis=1)]
    return on_front


def on_front(rows: Sequence[Mapping[str, Any]], objectives: Sequence[str]) -> list[bool]:
    """Return which rows are on the front. They come by rising area, so the smallest wins a tie."""
    points = np.array([signed(row, objectives) for row in rows], float)
    return list(map(bool, undominated(points.reshape(len(rows), len(objectives)))))
