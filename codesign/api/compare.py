"""Two designs of one workload, layer by layer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from codesign.api.design import Design, load_design
from codesign.base.errors import InputError
from codesign.base.files import PathLike
from codesign.schedule.steps import VIEW
from codesign.search.figures import weighted

if TYPE_CHECKING:
    import pandas as pd


def compare(a: Design | PathLike, b: Design | PathLike) -> "pd.DataFrame":
    """Return a row for each of the model's layers, with its units and cycles in each design.

    Each column of cycles adds up to its design's latency, in which each of several workloads
    counts by its weight.
    """
    import pandas as pd

    designs = [each if isinstance(each, Design) else load_design(each) for each in (a, b)]
    return pd.DataFrame(map(flattened, compared(designs)))


def compared(designs: Sequence[Design]) -> list[dict[str, Any]]:
    """Return the rows, with a list of `units` and of `cycles` that has an entry for each design.

    A design may take several operations for one layer, and those add up. It may also fuse a layer
    into another, and then has no cycles of its own for that.
    """
    first, second = designs
    if _models(first) != _models(second):
        names = (" and ".join(map(_described, _models(design))) for design in designs)
        raise InputError(
            f"{first.id} and {second.id} are not designs of one workload: "
            "one is for {}, and the other for {}".format(*names)
        )
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    order: list[tuple[str, str]] = []
    for side, design in enumerate(designs):
        place = 0  # a layer that only this design has goes after the one before it
        weights = {each.name: each.weight for each in design._mappings}
        for own in design._layers():
            if (key := (own.get("workload", ""), own["layer"])) not in rows:
                named = {"workload": key[0]} if key[0] else {}
                rows[key] = named | {"operation": key[1], "cycles": [0, 0], "units": [[], []]}
                order.insert(place, key)
            place = order.index(key) + 1 if side else len(order)
            rows[key]["cycles"][side] += weighted([(weights.get(key[0], 1), own["cycles"])])
            rows[key]["units"][side].append(own["unit"])
    return [rows[key] | {"units": list(map(_joined, rows[key]["units"]))} for key in order]


def _joined(units: Sequence[str]) -> str:
    """Return the units that work on one layer. A view does no work, so it is named only alone."""
    return "+".join(dict.fromkeys([unit for unit in units if unit != VIEW] or units))


def flattened(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row with a column for each design's unit, and for each one's cycles."""
    names = {key: value for key, value in row.items() if key not in ("cycles", "units")}
    (unit_a, unit_b), (a, b) = row["units"], row["cycles"]
    return names | {"unit_a": unit_a, "unit_b": unit_b, "cycles_a": a, "cycles_b": b}


class _Model(NamedTuple):
    name: str
    inputs: dict[str, Any]
    outputs: object
    macs: int


def _described(model: _Model) -> str:
    inputs = ", ".join(f"{name!r} of {spec}" for name, spec in model.inputs.items())
    return f"{model.name or 'a model'} with {inputs or 'no input'} and {model.macs:,} MACs"


def _models(design: Design) -> list[_Model]:
    """Return what two designs share if they are for the same models, at whatever precision."""
    models = (
        (each.name, each.source.workload.parent or each.source.workload)
        for each in design._mappings
    )
    return [_Model(name, dict(model.inputs), model.outputs, model.macs) for name, model in models]
