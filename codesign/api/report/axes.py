"""A Matplotlib axis for one of a front's columns: its scale, its ticks, and the part's capacity."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.ticker import EngFormatter, Formatter, FuncFormatter, LogLocator, PercentFormatter

from codesign.api.report.units import FRACTIONS, TIME, TITLES, Row, duration
from codesign.hardware.fpga.target import Target
from codesign.search.columns import LATENCY, SHARES, figure_in

_CAPACITY = "#b91c1c"
_LEAST_TIME = 1e-3  # microseconds; a workload with nothing to do still needs a place on the axis


def values_of(rows: Sequence[Row], column: str) -> list[float]:
    least = {LATENCY: 1, TIME: _LEAST_TIME}.get(column, 0)
    return [max(figure_in(row, column), least) for row in rows]


def formatter(column: str) -> Formatter:
    if column in FRACTIONS:
        return PercentFormatter(1)
    return FuncFormatter(lambda time, _: duration(time)) if column == TIME else EngFormatter(sep="")


def set_axis(axes: Any, name: str, column: str) -> None:
    """Make the axis "x" or "y" suit a column, and all that has been drawn on it so far."""
    axis, set_scale = getattr(axes, f"{name}axis"), getattr(axes, f"set_{name}scale")
    low, high = getattr(axes.dataLim, f"interval{name}")
    if column in SHARES:
        getattr(axes, f"set_{name}lim")(-0.03, max(high, 1) + 0.08)
    elif column not in FRACTIONS and low > 0:
        set_scale("log")
        if high < 1.01 * low:  # one value alone would get an axis with no length
            getattr(axes, f"set_{name}lim")(low / 2, high * 2)
        steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(LogLocator(subs=steps, numticks=20))
    elif column not in FRACTIONS:
        least = min(getattr(axes.dataLim, f"minpos{name}"), max(high, 1))
        set_scale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.6)
    axis.minorticks_off()
    axis.set_major_formatter(formatter(column))
    axis.set_label_text(TITLES.get(column, column))


def draw_capacity(axes: Any, name: str, column: str, target: Target) -> None:
    """Draw a line at all that the part has of a resource, and one at what a design may take."""
    resource = SHARES.get(column, column)
    if not (capacity := target.capacity.get(resource)):
        return
    line, unit = axes.axvline if name == "x" else axes.axhline, capacity if column in SHARES else 1
    # Fronts that share their axes need the legend to say this only once.
    known = axes.get_legend_handles_labels()[1]
    for count, style, label in (
        (capacity, "-", "the whole part"),
        (target.usable[resource], ":", "the most for a design"),
    ):
        if style == "-" or count < capacity:
            own = {"linestyle": style, "label": None if label in known else label}
            line(count / unit, color=_CAPACITY, linewidth=1, **own)
