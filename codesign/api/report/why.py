"""Why a design takes as long as it does, and what would help, as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from codesign.api.report.table import aligned
from codesign.api.report.units import (
    TITLES,
    Row,
    conversions_in_words,
    percent,
    resources_in_words,
    speed_in_words,
    three_figures,
)
from codesign.search.columns import DATAFLOW, LATENCY, RATE, STYLE
from codesign.search.losses import CAUSES

FLOOR = "the least that these multipliers and this bus allow"
_LEAST_GAIN = 1.005
GROUPS = (
    "Layers that run depth-first take turns, so one of them has most of their cycles. "
    "Each one's own work is its busy_cycles."
)


def headline(row: Row, target: str) -> str:
    takes = f"It takes {resources_in_words(row)}." if row["area"] else "It has no hardware."
    clock = f"{row[LATENCY]:,} cycles at {row['clock_mhz']:g} MHz"
    if row[STYLE] == DATAFLOW:
        clock = f"the time is through its shell: {clock}"
    elif "steady_cycles" in row:
        clock = f"the time and the losses are the first sample's: {clock}"
    name, speed = f"{row['design']} on {target}: {row['atoms']}", speed_in_words(row)
    return f"{name}\n{speed} ({clock}). {takes}\n{conversions_in_words(row)}".rstrip()


def shares_of_latency(row: Row, losses: Mapping[str, int]) -> list[dict[str, Any]]:
    """Return a row for the floor, and one for each cause that loses cycles, the greatest first."""
    causes = sorted(losses.items(), key=lambda pair: -pair[1])
    return [
        {
            "cause": cause.replace("_", " "),
            "cycles": cycles,
            "share": percent(cycles / max(row[LATENCY], 1)),
            "meaning": CAUSES.get(cause, FLOOR),
        }
        for cause, cycles in (("floor", row["floor_cycles"]), *causes)
        if cycles
    ]


def effects(row: Row, changes: Sequence[Row]) -> list[dict[str, Any]]:
    """Return a row for each change, with its effect in words."""

    def effect(change: Row) -> str:
        # A pipeline's rate is its core's own, so only its latency can change.
        is_pipeline = row[STYLE] == DATAFLOW
        gain = row[LATENCY] / max(change[LATENCY], 1) if is_pipeline else change[RATE] / row[RATE]
        if gain < _LEAST_GAIN:
            return "no faster"
        rate = f"{three_figures(change[RATE])} samples a second"
        faster = f"{change[LATENCY]:,} cycles" if is_pipeline else rate
        area = f"{percent(max(change['area'] / row['area'] - 1, 0))} more area"
        fits = "" if change["fits"] else f", but too many {TITLES[change['over']]} for the target"
        return f"{gain:.2f} times as fast: {faster}, for {area}{fits}"

    return [{"change": change["change"], "effect": effect(change)} for change in changes]


def why(row: Row, losses: Mapping[str, int], changes: Sequence[Row]) -> str:
    """Return where a design's cycles go, and what each change to its hardware would do."""
    text = aligned(shares_of_latency(row, losses), ("cause", "cycles", "share", "meaning"))
    if changes:
        text += "\n\n" + aligned(effects(row, changes), ("change", "effect"))
    return text


def floor_advice(row: Row, *, is_bus_bound: bool) -> str:
    """Return how to lower a design's floor, which either the bus or the multipliers set."""
    if not is_bus_bound:
        return (
            "The multipliers set the floor. To lower it, allow more of them, or make them smaller "
            "with narrower weights (--quantize w4a8, for a float model)."
        )
    if row[STYLE] == DATAFLOW or "steady_cycles" in row:
        return "The bus sets the floor."  # its weights are on chip already
    return (
        "The bus sets the floor. To move fewer weights over it, keep them on chip (--resident), "
        "share them between samples (--batch), or narrow them (--quantize w4a8, for a float model)."
    )
