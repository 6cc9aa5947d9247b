"""The front as a picture, and as a notebook's cell."""

import io
import math
import textwrap
import warnings
from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from codesign.api.report.table import Row, cell_text, digest_of, plane, spread, what_was_shown
from codesign.search.columns import ACCURACY, DATAFLOW, ERROR, LATENCY, STYLE, USUAL_OBJECTIVES

_MOST_LABELS = 7
_NAME_WIDTH, _LINE = 54, 0.027  # characters, and a share of the height
_FRONT, _MARKED, _MUTED, _PIPELINE = "#1f5fa8", "#c2410c", "#777777", "#15803d"
_SHARES = ACCURACY, ERROR
_short = partial(EngFormatter, sep="")  # writes 2000 as 2k


class _FrontFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Return the picture for a notebook, whether or not pyplot has been set up."""
        return png_bytes(self)


def plot_front(rows: Sequence[Row], title: str, objectives: Sequence[str]) -> Figure:
    figure = _FrontFigure(figsize=(10.5, 5.8), dpi=110)
    figure.subplots_adjust(left=0.08, right=0.62, top=0.91, bottom=0.11)
    axes = figure.add_subplot()
    costs = tuple(column for column in objectives if column not in _SHARES)
    (_curve if costs == USUAL_OBJECTIVES else _cloud)(figure, axes, rows, objectives)
    axes.set_title(
        title if len(title) < 90 else f"...{title[-86:]}", loc="left", y=1, parse_math=False
    )
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _cloud(figure: Figure, axes: Any, rows: Sequence[Row], objectives: Sequence[str]) -> None:
    """Draw the first objective against the last, with one between them as the colour."""
    columns, front = plane(objectives), [row for row in rows if row["on_front"]]
    others = [row for row in rows if not row["on_front"]]
    axes.scatter(*_points(others, columns), s=12, color="#bbbbbb")
    shades = _points(front, objectives[1:2])[0] if len(objectives) > 2 else None
    is_share = bool(shades) and objectives[1] in _SHARES
    norm = SymLogNorm(1) if shades and not is_share else None
    dots = axes.scatter(*_points(front, columns), s=16, c=shades or _FRONT, norm=norm)
    if shades:
        ticks = PercentFormatter(1) if is_share else _short()
        figure.colorbar(dots, label=objectives[1], format=ticks, pad=0.02, fraction=0.04)
        figure.subplots_adjust(right=0.58)
    for name, values, column in zip("xy", _points(rows, columns), columns, strict=True):
        axis, set_scale = getattr(axes, f"{name}axis"), getattr(axes, f"set_{name}scale")
        axis.set_label_text(column)
        if column in _SHARES:
            axis.set_major_formatter(PercentFormatter(1))
            continue
        if min(values) > 0:
            set_scale("log")
        else:
            least = min((value for value in values if value > 0), default=1)
            set_scale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.3)
        axis.set_major_formatter(_short())
        axis.set_minor_formatter(_short() if max(values) < 6 * min(values) else NullFormatter())
    if _mark_pipelines(axes, front, columns):
        axes.legend(frameon=False, fontsize=9)
    _label(figure, axes, spread(front, _MOST_LABELS, objectives), columns)


def _curve(figure: Figure, axes: Any, rows: Sequence[Row], objectives: Sequence[str]) -> None:
    axes.set(xscale="log", yscale="log")
    front = [row for row in rows if row["on_front"] and row["area"]]
    others = [row for row in rows if not row["on_front"]]
    if others:
        axes.scatter(*_points(others), s=12, color="#bbbbbb", label="dominated")
    curves = _by_precision(front)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(curves))) if curves[1:] else [_FRONT]
    for (name, own), colour in zip(curves, colours, strict=False):
        axes.step(*_points(own), "o-", where="post", color=colour, markersize=3, label=name)
    _mark_pipelines(axes, front, USUAL_OBJECTIVES)
    if not front:
        axes.set_xlim(1e3, 1e5)
    # A logarithmic axis has no place for an area of 0.
    for latency in (max(row["latency_cycles"], 1) for row in rows if not row["area"]):
        axes.axhline(
            latency, color=_MUTED, linestyle="--", linewidth=1, label="all software (area 0)"
        )
    latencies = _points(rows)[1]
    axes.set_ylim(min(latencies) / 1.4, max(latencies) * 1.4)
    _label(figure, axes, spread(front, _MOST_LABELS, objectives), USUAL_OBJECTIVES)

    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        steps = (1,) if high > 1000 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(LogLocator(subs=steps, numticks=20))
        axis.set_major_formatter(_short())
    axes.minorticks_off()
    axes.set_xlabel("area (LUT equivalents, modelled)")
    axes.set_ylabel("latency (cycles a sample)")
    if curves[1:]:
        axes.legend(loc="upper right", framealpha=1, edgecolor="none", fontsize=8)
    else:
        axes.legend(loc="lower left", frameon=False, fontsize=9)


def _mark_pipelines(axes: Any, front: Sequence[Row], columns: Sequence[str]) -> bool:
    """Draw a square round each layer pipeline, and return whether there are any."""
    if own := [row for row in front if row.get(STYLE) == DATAFLOW]:
        square = {"marker": "s", "s": 42, "facecolors": "none", "edgecolors": _PIPELINE}
        axes.scatter(*_points(own, columns), label="layer pipeline", **square)
    return bool(own)


def _by_precision(front: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Return each precision's designs under a name for the legend, from the least error up."""
    groups = defaultdict[tuple[float, str], list[Row]](list)
    for row in front:
        groups[row.get(ERROR, 0), row.get("precision", "")].append(row)
    if len(groups) < 2:
        return [("front", own) for own in groups.values()]
    return [(f"{_shares(own[0])}: {key[1]}", own) for key, own in sorted(groups.items())]


def _shares(row: Row) -> str:
    return ", ".join(f"{column} {row[column]:.1%}" for column in _SHARES if column in row)


def _points(rows: Sequence[Row], columns: Sequence[str] = USUAL_OBJECTIVES) -> list[list[float]]:
    return [
        [max(row[LATENCY] if row[c] is None else row[c], c == LATENCY) for row in rows]
        for c in columns
    ]


def _label(figure: Figure, axes: Any, rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Put numbers at the points, and the names beside the plot, where they cannot collide."""
    axes.scatter(*_points(rows, columns), s=34, color=_MARKED, zorder=3)
    top = 0.92
    for number, (row, *point) in enumerate(zip(rows, *_points(rows, columns), strict=True), 1):
        mark = {"color": _MARKED, "weight": "bold"}
        axes.annotate(str(number), tuple(point), (4, 6), textcoords="offset points", **mark)
        figure.text(0.645, top, str(number), mark, va="top", fontsize=9)
        for line in textwrap.wrap(row["atoms"].replace("+", " +").replace(",", ", "), _NAME_WIDTH):
            figure.text(0.665, top, line.replace(", ", ","), va="top", fontsize=8.5)
            top -= _LINE
        size = f"{row['latency_cycles']:,} cycles, {row['sram_bytes'] / 1024:g} KiB"
        size += f", {ACCURACY} {row[ACCURACY]:.1%}" if ACCURACY in row else ""
        figure.text(0.665, top, f"{row['design']}: {size}", va="top", fontsize=8, color=_MUTED)
        top -= 1.4 * _LINE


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
        f"{what_was_shown(summary)}</p>"
    )
