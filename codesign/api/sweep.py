"""Fronts for several targets, bus widths and batch sizes, as one table."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np

from codesign.api.arguments import Arguments, Several
from codesign.api.report.table import table_of
from codesign.api.searches import Searches
from codesign.api.workers import workers_for
from codesign.base.errors import InputError, unknown
from codesign.base.files import PathLike
from codesign.base.memory import uncollected
from codesign.base.progress import notice, once_each
from codesign.base.table import brief
from codesign.base.workers import Task
from codesign.search.columns import later_last, with_stream_columns
from codesign.search.pareto import OverBudget

if TYPE_CHECKING:
    import pandas as pd

MAX_POINTS = 1000
# A sweep takes the options of a search, but for those that it varies or that fix the hardware.
_VARIED = ("target", "hardware", "bus", "batch")
OPTIONS = [name for name in Arguments.__init__.__kwdefaults__ or () if name not in _VARIED]


def sweep(
    workload: Several,
    *,
    targets: Sequence[PathLike] | None = None,
    buses: Sequence[int] | None = None,
    batches: Sequence[int] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Return a row for each design of each front, led by its `target`, `bus` and `batch`.

    The other options are those of `explore`. Given those three, that makes the same designs.
    """
    return table_of(sweep_rows(workload, (targets, buses, batches), jobs, scheduler, options))


def sweep_rows(
    workload: Several,
    axes: Sequence[Any],
    jobs: int | None,
    scheduler: str | None,
    options: dict[str, Any],
) -> list[dict[str, Any]]:
    for name in options.keys() - OPTIONS:
        raise InputError(f"sweep: {unknown('option', name, OPTIONS)}")
    values = list(map(_listed, ("targets", "buses", "batches"), axes))
    if (count := math.prod(map(len, values))) > MAX_POINTS:
        raise InputError(f"a sweep of {count:,} fronts is over the limit of {MAX_POINTS:,}")
    with workers_for(jobs, scheduler) as workers, once_each():
        points = list(product(*values))
        with uncollected():
            asked = [
                Arguments(workload, target=t, bus=bus, batch=n, **options) for t, bus, n in points
            ]
        tasks = [Task(("front", each.searches.key), _rows, (each.searches,)) for each in asked]
        found = workers.run("sweeping", tasks)
    rows: list[dict[str, Any]] = []
    for arguments, (_, _, batch), result in zip(asked, points, found, strict=True):
        target = arguments.target
        place = {"target": target.name, "bus": target.bus.bytes, "batch": batch or 1}
        rows += (place | row for row in result["rows"])
        if result["shortfall"]:
            notice(f"bus {place['bus']}, batch {place['batch']}: {result['shortfall']}")
    if not rows:
        raise InputError(found[0]["shortfall"])
    return with_stream_columns(rows)


def _listed(name: str, values: Any) -> list[Any]:
    if values is None:
        return [None]
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    if not is_list or not (listed := list(islice(values, MAX_POINTS + 1))):
        raise InputError(f"sweep: {name} must be a list that is not empty, not {brief(values)}")
    plain = [value.item() if isinstance(value, np.generic) else value for value in listed]
    return [value for position, value in enumerate(plain) if value not in plain[:position]]


@uncollected()
def _rows(searches: Searches) -> dict[str, Any]:
    try:
        front = searches.front()
    except OverBudget as error:
        return {"rows": [], "shortfall": str(error)}
    proved = {"front_proved": front.summary["front_proved"]}
    return {"rows": [later_last(row | proved) for row in front._rows], "shortfall": ""}
