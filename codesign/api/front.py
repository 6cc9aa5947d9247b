"""The result of an exploration."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codesign.api.design import FOLDER, Design, read_design
from codesign.api.stored_workload import StoredWorkload, stored_files
from codesign.base.errors import InputError, unknown
from codesign.base.files import PathLike, as_path, json_bytes, read_json, write_files
from codesign.base.progress import notice
from codesign.base.table import Table, check_format
from codesign.extract.pareto import undominated
from codesign.report.table import csv_bytes, short_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = 1
INDEX_FILE = "front.json"
_SUMMARY = ("hardware_sets", "enodes", "stop_reason", "front_proved", "quantization_error")


class Front:
    """Designs by rising area. `cd.explore` and `cd.load_front` make one."""

    def __init__(self, title: str, designs: Sequence[Design], summary: Mapping[str, Any]) -> None:
        self._title, self._summary = title, dict(summary)
        ordered = sorted(designs, key=lambda d: (d.figures["area"], d.figures["latency_cycles"]))
        self._designs = {design.id: design for design in ordered}
        rows = [design.figures for design in self]
        self._rows = [
            row | {"on_front": on} for row, on in zip(rows, undominated(rows), strict=True)
        ]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each design, with the columns of `front.csv`."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    @property
    def summary(self) -> dict[str, Any]:
        """How the search went: `hardware_sets`, `enodes`, `stop_reason` and `front_proved`; and
        `quantization_error`, where a float workload was quantised and that was measured."""
        return {"designs": len(self), **self._summary}

    def plot(self) -> "Figure":
        from codesign.report.plot import plot_front

        return plot_front(self._rows, self._title)

    def fastest(self) -> Design:
        return min(self, key=lambda design: design.figures["latency_cycles"])

    def smallest(self) -> Design:
        """The first row: the all-software design, unless a budget rules that out."""
        return next(iter(self))

    def save(self, folder: PathLike) -> list[Path]:
        """Write the table, the plot, the designs and their workload. Nothing is deleted."""
        from codesign.report.plot import png_bytes

        root = as_path(folder)
        index = {"format": FORMAT, "title": self._title, "designs": list(self._designs)}
        return write_files(
            stored_files((design._source for design in self), root)
            | {root / FOLDER / f"{design.id}.json": design._file for design in self}
            | {root / "front.png": png_bytes(self.plot())}
            | {root / INDEX_FILE: json_bytes(index | {"summary": self._summary})}
            | {root / "front.csv": csv_bytes(self._rows)}
        )

    def __getitem__(self, design: str) -> Design:
        if design not in self._designs:
            raise UnknownDesign(unknown("design", design, self._designs))
        return self._designs[design]

    def __contains__(self, design: object) -> bool:
        return (design.id if isinstance(design, Design) else design) in self._designs

    def __iter__(self) -> Iterator[Design]:
        return iter(self._designs.values())

    def __len__(self) -> int:
        return len(self._designs)

    def __repr__(self) -> str:
        return short_table(self._rows)


class UnknownDesign(InputError, LookupError):
    """The front has no design of that name."""


def load_front(folder: PathLike) -> Front:
    """Read a folder that `explore` or `Front.save` wrote."""
    root = as_path(folder)
    where = str(root / INDEX_FILE)
    document = read_json(root / INDEX_FILE)
    check_format(document, where, FORMAT)
    index = Table(document, where, ["format", "title", "designs", "summary"])
    names = index.items("designs")
    if not names or not all(isinstance(name, str) and name.isalnum() for name in names):
        raise index.wrong("designs", "a list of the names of designs")

    read_once = cache(lambda parent, name: StoredWorkload.read(parent, name, where))
    designs, stale = [], False
    for name in names:
        design, other = read_design(root / FOLDER / f"{name}.json", lambda p, n, _: read_once(p, n))
        designs.append(design)
        stale |= other
    if stale:
        notice(f"{root} is from another generator; its cycles and areas are worked out anew")
    summary = index.table("summary", _SUMMARY)
    return Front(index.text("title"), designs, summary.data)
