"""A front's figures in the words and units that people read."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from codesign.search.columns import (
    ACCURACY,
    DATAFLOW,
    ENERGY,
    ERROR,
    LATENCY,
    RATE,
    SHARES,
    STREAM_COLUMNS,
    STYLE,
)

Row: TypeAlias = Mapping[str, Any]

TIME = "latency_us"
RESOURCE_NAMES = {"luts": "LUTs", "dsps": "DSPs", "brams": "block RAMs"}
FRACTIONS = (*SHARES, ACCURACY, ERROR, "utilization")  # these are shown as percentages
TITLES = {
    "area": "area (LUT equivalents)",
    TIME: "time for a sample",
    RATE: "samples a second",
    LATENCY: "latency (cycles)",
    **{share: f"share of the part's {RESOURCE_NAMES[name]}" for share, name in SHARES.items()},
    **RESOURCE_NAMES,
    "ffs": "flip-flops",
    "macs": "multipliers",
    "sram_bytes": "scratchpads (bytes)",
    "dram_bytes": "over the bus (bytes)",
    "floor_cycles": "floor (cycles)",
    ENERGY: "energy, estimated (microjoules)",
    STREAM_COLUMNS[0]: "latency at the streams (cycles)",
    STREAM_COLUMNS[1]: "between samples (cycles)",
}


def three_figures(value: float) -> str:
    """Return a number to three significant figures, or whole if it has more, with no exponent."""
    return (
        f"{value:,.0f}" if value >= 99.95 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")
    )


def duration(microseconds: float) -> str:
    """Return a time in the unit that suits it, as in "1.25 ms"."""
    for unit, size in (("s", 1e6), ("ms", 1e3), ("us", 1)):
        if microseconds >= size * 0.9995:
            return f"{three_figures(microseconds / size)} {unit}"
    return f"{three_figures(microseconds * 1e3)} ns"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def resources_in_words(row: Row) -> str:
    """Return what a design takes: of the part, where that has a capacity."""
    return ", ".join(
        f"{row[name]:,.12g} {RESOURCE_NAMES[name]}"
        if row[share] is None
        else f"{percent(row[share])} of the {RESOURCE_NAMES[name]}"
        for share, name in SHARES.items()
    )


def speed_in_words(row: Row) -> str:
    """Return a design's time and its rate. At a pipeline's stream ports, samples overlap."""
    where = " at its streams" if row[STYLE] == DATAFLOW else ""
    return f"{duration(row[TIME])}, {three_figures(row[RATE])} samples a second{where}"


def cycles_a_run(row: Row) -> int:
    """Return a design's latency, or that of its later runs if its weights stay resident."""
    return int(row.get("steady_cycles", row[LATENCY]))


def rate_with_conversions(row: Row) -> float:
    """Return the samples a second that the driver gives, with the host's conversions counted."""
    cycles = cycles_a_run(row)
    between = row.get(STREAM_COLUMNS[1]) or cycles  # the cycles that its usual rate stands for
    return float(row[RATE] * between / max(cycles + row["convert_cycles"], 1))


def conversions_in_words(row: Row, subject: str = "it") -> str:
    """Return what converting a design's floats adds to its time, or "" if that is under 1%."""
    if row["convert_cycles"] < 0.01 * max(row[LATENCY], 1):
        return ""
    time = duration(row["convert_cycles"] / row["clock_mhz"])
    return (
        f"The host takes another {time} to convert float inputs and outputs. "
        f"With that, {subject} gives {three_figures(rate_with_conversions(row))} samples a second."
    )
