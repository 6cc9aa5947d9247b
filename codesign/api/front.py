"""The result of an exploration."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from codesign.api.design import Design, read_design
from codesign.api.design_file import FOLDER, Reader, files_needed
from codesign.api.report.table import csv_bytes, knee_of, short_table, table_of
from codesign.api.report.units import TIME, TITLES, cycles_a_run
from codesign.base.errors import InputError, check_choice, located, unknown
from codesign.base.files import PathLike, as_path, json_bytes, read_json, write_files
from codesign.base.memory import uncollected
from codesign.base.progress import notice
from codesign.base.table import Table, brief, check_format
from codesign.hardware.fpga.resources import RESOURCES
from codesign.search.columns import (
    ENERGY,
    FPS,
    RATE,
    STREAM_COLUMNS,
    USUAL_OBJECTIVES,
    checked_objectives,
    later_last,
    on_front,
    with_stream_columns,
)

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = 2
INDEX_FILE = "front.json"
_SUMMARY = ("hardware_sets", "enodes", "stop_reason", "front_proved", "quantization_error")
_MOST_RETIMED = 500  # steps of a design for which the report says what would help
_MEASURED = ("verified", "simulated_cycles", "mismatches", *(f"synth_{name}" for name in RESOURCES))


class Front:
    """Designs by rising area. `cd.explore` and `cd.load_front` make one."""

    def __init__(
        self,
        title: str,
        designs: Sequence[Design],
        summary: Mapping[str, Any],
        objectives: Sequence[str] = USUAL_OBJECTIVES,
        measured: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._title, self._summary = title, dict(summary)
        self._objectives, self._measured = tuple(objectives), dict(measured or {})
        ordered = sorted(designs, key=lambda d: (d.figures["area"], d.figures["latency_cycles"]))
        self._designs = {design.id: design for design in ordered}
        rows = with_stream_columns([design.figures for design in self])
        self._rows = [
            _in_order(row | {"on_front": on} | dict(self._measured.get(row["design"], {})))
            for row, on in zip(rows, on_front(rows, objectives), strict=True)
        ]

    def _with(self, measured: Mapping[str, Mapping[str, Any]]) -> "Front":
        return Front(self._title, list(self), self._summary, self._objectives, measured)

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each design, with the columns of `front.csv`."""
        return table_of(self._rows)

    @property
    def summary(self) -> dict[str, Any]:
        """How the search went: `hardware_sets`, `enodes`, `stop_reason` and `front_proved`; and
        `quantization_error`, where a float workload was quantised and that was measured."""
        return {"designs": len(self), **self._summary}

    def plot(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        ax: Any = None,
        label: str | None = None,
    ) -> "Figure":
        """Return a Matplotlib figure: by default, of time against each share of the part.

        Given columns for `x` or `y`, or some axes, it draws one plain curve under the `label`. So
        several fronts can be laid over each other.
        """
        from codesign.api.report.plot import plot_columns, plot_front

        target = self.smallest()._target
        if x is None and y is None and ax is None and label is None:
            return plot_front(self._rows, self._title, self._objectives, target)
        if ax is not None and not hasattr(ax, "plot"):
            raise InputError(f"ax must be Matplotlib axes, such as figure.axes[0], not {ax!r}")
        if ax is not None:  # axes that a front is on already say which columns they have
            drawn = {title: column for column, title in TITLES.items()}
            x, y = x or drawn.get(ax.get_xlabel()), y or drawn.get(ax.get_ylabel())
        columns = RATE if x == FPS else x or "area", RATE if y == FPS else y or TIME
        numeric = [c for c in self._rows[0] if any(type(r[c]) in (int, float) for r in self._rows)]
        for column in columns:
            check_choice("column", column, numeric)
        return plot_columns(self._rows, columns, target, ax, str(label or self._title))

    def knee(self) -> Design:
        """Return the design that gives the most samples a second for its area.

        Below it, more hardware repays itself in full. If none has hardware, it is all software.
        """
        return self._designs[(knee_of(self._rows) or self._rows[0])["design"]]

    def fastest(self) -> Design:
        """Return the design of least latency; with resident weights, in the steady state."""
        return self._designs[min(self._rows, key=cycles_a_run)["design"]]

    def smallest(self) -> Design:
        """Return the first row's design, which is all software unless a budget rules that out."""
        return next(iter(self))

    @uncollected()
    def save(self, folder: PathLike) -> list[Path]:
        """Write the table, plot, report, designs and workloads. Nothing is deleted."""
        from codesign.api.report.page import Entry, page
        from codesign.api.report.plot import png_bytes

        for design in self:
            design._check_edits()  # it would be written under a name that hides the edit
        root = as_path(folder)
        index = {"title": self._title, "designs": list(self._designs), "summary": self._summary}
        more: dict[str, Any] = {"measured": self._measured} if self._measured else {}
        more |= {"objectives": self._objectives} if self._objectives != USUAL_OBJECTIVES else {}
        entries, notable = [], (self.fastest(), self.knee())
        for row, design in zip(self._rows, self, strict=True):
            names = (each.name for each in design._mappings)
            timings = dict(zip(names, design._timings, strict=True))
            is_short = sum(len(each.plan.steps) for each in design._mappings) <= _MOST_RETIMED
            changes = design._changes if is_short and design in notable else None
            entries.append(Entry(row, timings, design._target, design.losses, changes))
        return write_files(
            files_needed([each for design in self for each in design._mappings], root)
            | {root / FOLDER / f"{design.id}.json": design._file for design in self}
            | {root / "front.png": png_bytes(self.plot())}
            | {root / "report.html": page(self._title, self.summary, self._objectives, entries)}
            | {root / INDEX_FILE: json_bytes({"format": FORMAT if more else 1, **index, **more})}
            | {root / "front.csv": csv_bytes(self._rows)}
        )

    @overload
    def __getitem__(self, design: str | int) -> Design: ...

    @overload
    def __getitem__(self, design: slice) -> list[Design]: ...

    def __getitem__(self, design: str | int | slice) -> Design | list[Design]:
        """Return the design with that id or in that row of the table, or a list for a slice."""
        if isinstance(design, str):
            if design not in self._designs:
                raise UnknownDesign(unknown("design", design, self._designs))
            return self._designs[design]
        try:
            return list(self)[design]
        except IndexError:
            raise UnknownDesign(f"the front has {len(self)} designs, so no row {design}") from None
        except TypeError:
            raise UnknownDesign(
                f"a front takes a design's id, a row's number or a slice, not {brief(design)}"
            ) from None

    def __contains__(self, design: object) -> bool:
        return (design.id if isinstance(design, Design) else design) in self._designs

    def __iter__(self) -> Iterator[Design]:
        return iter(self._designs.values())

    def __len__(self) -> int:
        return len(self._designs)

    def __repr__(self) -> str:
        return short_table(self._rows, self._objectives)

    def _repr_html_(self) -> str:
        from codesign.api.report.plot import front_html

        return front_html(self._rows, self._objectives, self.summary, self.plot())


def _in_order(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with the first columns in their places, and all others after `on_front`."""
    first = [*takewhile(ENERGY.__ne__, row), "atoms", "on_front"]
    return later_last(dict.fromkeys(first) | row)


class UnknownDesign(InputError, LookupError):
    """The front has no design of that name."""


@uncollected()
def load_front(folder: PathLike) -> Front:
    """Read a folder that `explore` or `Front.save` wrote."""
    root = as_path(folder)
    where = str(root / INDEX_FILE)
    document = read_json(root / INDEX_FILE)
    check_format(document, where, FORMAT)
    keys = ["format", "title", "designs", "summary", "objectives", "measured"]
    index = Table(document, where, keys)
    names = index.items("designs")
    if not names or not all(isinstance(name, str) and name.isalnum() for name in names):
        raise index.wrong("designs", "a list of the names of designs")

    reader = Reader()
    designs = [read_design(reader, root / FOLDER / f"{name}.json") for name in names]
    if reader.stale:
        notice(f"{root} is from another generator; its cycles and areas are worked out anew")
    if len({frozenset(design.figures.keys() - STREAM_COLUMNS) for design in designs}) > 1:
        raise InputError(f"{where}: its designs are not all for the same workloads")
    workloads, resident = list(designs[0].workloads), designs[0]._mappings[0].plan.resident
    with located(where):
        given = index.value("objectives", USUAL_OBJECTIVES)
        objectives = checked_objectives(given, workloads, resident)
        for column in (
            column for column in objectives if column not in (*designs[0].figures, *STREAM_COLUMNS)
        ):
            raise InputError(f"objectives: its designs have no column {column}")
    stored, measured = index.table("measured", names, {}), {}
    for name, design in zip(names, designs, strict=True) if stored.data else ():
        own = stored.table(name, _MEASURED)
        for column, value in own.data.items():
            if not isinstance(value, int | float):
                raise own.wrong(column, "a number")
        measured[design.id] = own.data
    if len(set(map(tuple, measured.values()))) > 1:
        raise index.wrong("measured", "the same columns for every design")
    summary = index.table("summary", _SUMMARY)
    if not isinstance(summary.value("front_proved", False), bool):
        raise summary.wrong("front_proved", "true or false")
    return Front(index.text("title"), designs, summary.data, objectives, measured)
