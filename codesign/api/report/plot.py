"""The front as a picture, and as a notebook's cell."""

import io
import textwrap
import warnings
from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from codesign.api.report.axes import draw_capacity, formatter, set_axis, values_of
from codesign.api.report.table import (
    cell_text,
    digest_of,
    footnotes,
    knee_of,
    plane,
    spread,
    what_was_shown,
)
from codesign.api.report.units import (
    FRACTIONS,
    TIME,
    TITLES,
    Row,
    resources_in_words,
    speed_in_words,
)
from codesign.hardware.fpga.target import Target
from codesign.search.columns import ACCURACY, DATAFLOW, ERROR, LATENCY, RATE, SHARES, STYLE

_MOST_LABELS, _NAME_WIDTH = 6, 150
_FRONT, _MARKED, _MUTED, _PIPELINE = "#1f5fa8", "#c2410c", "#777777", "#15803d"
_MEASURES = ACCURACY, ERROR
_WIDTH, _PLOT_HEIGHT, _LABEL_HEIGHT = 11, 5, 0.36  # inches
# Where a point's number may go, best first: an offset in points, and the text's alignment.
_LABEL_PLACES = [
    ((across, up), side)
    for up in (5, -13, 17, -25)
    for across, side in ((4, "left"), (-4, "right"))
]


class _FrontFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Return the picture for a notebook, whether or not pyplot has been set up."""
        return png_bytes(self)


def plot_front(
    rows: Sequence[Row], title: str, objectives: Sequence[str], target: Target
) -> Figure:
    """Return the usual picture: time against each share of the part, with a few designs named.

    With no part it is against area; and a front of other objectives is drawn in those.
    """
    costs = [column for column in objectives if column not in _MEASURES]
    shares = [column for column in SHARES if rows[0][column] is not None]
    is_usual = costs in (["area", LATENCY], ["area", RATE])
    speed = RATE if RATE in costs else TIME
    planes = [(x, speed) for x in shares or ["area"]] if is_usual else [plane(objectives)]
    shade = objectives[1] if len(objectives) > 2 and not is_usual else None

    front = [row for row in rows if row["on_front"] and (row["area"] or not is_usual)]
    named, knee = spread(front, _MOST_LABELS, objectives, keep=knee_of(rows)), knee_of(rows)
    height = _PLOT_HEIGHT + _LABEL_HEIGHT * len(named)
    figure = _FrontFigure(figsize=(_WIDTH, height), dpi=110)
    bottom = (_LABEL_HEIGHT * len(named) + 0.65) / height
    figure.subplots_adjust(left=0.08, right=0.92, top=1 - 0.5 / height, bottom=bottom, wspace=0.07)
    panels = figure.subplots(1, len(planes), sharey=True, squeeze=False)[0]
    for axes, columns in zip(panels, planes, strict=True):
        _draw(axes, rows, columns, target, shade=shade, is_curve=columns[0] == "area" and is_usual)
        _number(axes, named, knee, columns)
        axes.label_outer()
    if planes[0][1] == TIME and all(abs(r[RATE] * r[TIME] / 1e6 - 1) < 0.01 for r in rows):
        _add_rates(panels[-1])
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend(loc="best", fontsize=8, framealpha=0.85, edgecolor="none")
    shortened = title if len(title) < 110 else f"...{title[-106:]}"
    figure.text(0.08, 1 - 0.3 / height, shortened, fontsize=12, parse_math=False)
    _name(figure, named, knee)
    return figure


def plot_columns(
    rows: Sequence[Row], columns: tuple[str, str], target: Target, axes: Any, label: str
) -> Figure:
    """Draw a front in two columns, on some axes or on new ones, and return their figure."""
    if axes is None:
        axes = _FrontFigure(figsize=(7.5, 5), dpi=110, layout="constrained").add_subplot()
    is_at_zero = columns[0] not in FRACTIONS  # a logarithmic axis has no place for no hardware
    front = [row for row in rows if row["on_front"] and (row["area"] or not is_at_zero)] or rows
    x, y = (values_of(front, column) for column in columns)
    style = "o-" if np.all(np.diff(x) >= 0) else "o"
    axes.plot(x, y, style, drawstyle="steps-post", markersize=3.5, label=label.replace("$", r"\$"))
    _set_axes(axes, columns, target)
    axes.legend(fontsize=8, frameon=False)
    figure: Figure = axes.figure
    return figure


def _draw(
    axes: Any,
    rows: Sequence[Row],
    columns: tuple[str, str],
    target: Target,
    *,
    shade: str | None,
    is_curve: bool,
) -> None:
    """Draw all designs. A third objective gives their `shade`, and else their precision does."""
    is_against_speed = columns[1] in (TIME, RATE) and columns[0] in ("area", *SHARES)
    front = [row for row in rows if row["on_front"] and (row["area"] or not is_against_speed)]
    if others := [row for row in rows if not row["on_front"]]:
        axes.scatter(*_points(others, columns), s=12, color="#bbbbbb", label="dominated")
    if shade:
        norm = None if shade in FRACTIONS else SymLogNorm(1)
        dots = axes.scatter(*_points(front, columns), s=16, c=values_of(front, shade), norm=norm)
        title = TITLES.get(shade, shade)
        axes.figure.colorbar(dots, label=title, format=formatter(shade), pad=0.02, fraction=0.04)
    else:
        groups = _by_precision(front)
        colours = (
            colormaps["viridis"](np.linspace(0, 0.85, len(groups))) if groups[1:] else [_FRONT]
        )
        for (name, own), colour in zip(groups, colours, strict=False):
            style = {"color": colour, "markersize": 3, "label": name, "drawstyle": "steps-post"}
            axes.plot(*_points(own, columns), "o-" if is_curve else "o", **style)
    if pipelines := [row for row in front if row[STYLE] == DATAFLOW]:
        square = {"marker": "s", "s": 42, "facecolors": "none", "edgecolors": _PIPELINE}
        axes.scatter(*_points(pipelines, columns), label="layer pipeline", **square)
    for row in (row for row in rows if is_against_speed and not row["area"]):
        [speed] = values_of([row], columns[1])
        axes.axhline(speed, color=_MUTED, linestyle="--", linewidth=1, label="all software")
        axes.update_datalim([(1e4 if columns[0] == "area" else 0, speed)], updatex=not front)
    _set_axes(axes, columns, target)


def _set_axes(axes: Any, columns: tuple[str, str], target: Target) -> None:
    for name, column in zip("xy", columns, strict=True):
        draw_capacity(axes, name, column, target)
        set_axis(axes, name, column)
    axes.grid(visible=True, alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _add_rates(axes: Any) -> None:
    """Give an axis of time a twin, of the samples a second that each time allows."""
    twin, times = axes.twinx(), axes.get_ylim()
    twin.update_datalim([(0, 1e6 / time) for time in times], updatex=False)
    set_axis(twin, "y", RATE)
    twin.set_ylim(1e6 / times[0], 1e6 / times[1])
    twin.spines[["top", "left"]].set_visible(False)


def _by_precision(front: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Return each precision's designs under a name for the legend, from the least error up."""
    groups = defaultdict[tuple[float, str], list[Row]](list)
    for row in front:
        groups[row.get(ERROR, 0), row.get("precision", "")].append(row)
    if len(groups) < 2:
        return [("front", own) for own in groups.values()]
    return [(f"{_measures(own[0])}: {key[1]}", own) for key, own in sorted(groups.items())]


def _measures(row: Row) -> str:
    return ", ".join(f"{column} {row[column]:.1%}" for column in _MEASURES if column in row)


def _points(rows: Sequence[Row], columns: Sequence[str]) -> list[list[float]]:
    return [values_of(rows, column) for column in columns]


def _number(axes: Any, rows: Sequence[Row], knee: Row | None, columns: Sequence[str]) -> None:
    """Put numbers at some points, clear of each other. Their names go below the plot."""
    axes.scatter(*_points(rows, columns), s=30, color=_MARKED, zorder=3)
    mark = {"color": _MARKED, "weight": "bold", "fontsize": 9, "textcoords": "offset points"}
    taken: list[Bbox] = []
    for number, (row, *point) in enumerate(zip(rows, *_points(rows, columns), strict=True), 1):
        text = f"{number} knee" if row is knee else str(number)
        label = axes.annotate(text, tuple(point), (0, 0), **mark)
        for offset, side in _LABEL_PLACES:
            label.set(position=offset, horizontalalignment=side)
            if not (box := label.get_window_extent()).count_overlaps(taken):
                break
        taken.append(box)


def _name(figure: Figure, rows: Sequence[Row], knee: Row | None) -> None:
    line = _LABEL_HEIGHT / figure.get_figheight()
    for number, row in enumerate(rows, 1):
        top = (len(rows) - number + 1.15) * line
        facts = [speed_in_words(row), resources_in_words(row), _measures(row)]
        facts += ["the knee: the most samples a second for its area"] * (row is knee)
        figure.text(0.03, top, str(number), color=_MARKED, weight="bold", va="top", fontsize=9)
        figure.text(0.05, top, "; ".join(filter(None, facts)), va="top", fontsize=8.5)
        name = textwrap.shorten(f"{row['design']}: {row['atoms'].replace('+', ' + ')}", _NAME_WIDTH)
        figure.text(
            0.05, top - 0.45 * line, name, va="top", fontsize=7.5, color=_MUTED, parse_math=False
        )


def png_bytes(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a file's name may be in any script
        figure.savefig(stream, format="png", metadata={"Software": None})
    return stream.getvalue()


def front_html(
    rows: Sequence[Row], objectives: Sequence[str], summary: Mapping[str, Any], plot: Figure
) -> str:
    shown, columns = digest_of(rows, objectives)
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    cells = ("".join(f"<td>{escape(cell_text(row[c]))}</td>" for c in columns) for row in shown)
    return (
        f'<img alt="the front" src="data:image/png;base64,{b64encode(png_bytes(plot)).decode()}">'
        f"<table><thead><tr>{head}</tr></thead><tbody><tr>{'</tr><tr>'.join(cells)}</tr></tbody>"
        f"</table><p>{len(shown)} of {len(rows)} designs; <code>table</code> has them all. "
        f"{escape(' '.join([*footnotes(rows), what_was_shown(summary)]))}</p>"
    )
