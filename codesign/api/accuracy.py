"""A design's measured error and accuracy: as columns, as limits, and in its file."""

import math
from collections.abc import Container, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from codesign.base.errors import InputError, unknown
from codesign.base.table import Table, brief
from codesign.search.columns import ACCURACY, ERROR, FPS, MEASURED_ON, RATE
from codesign.search.layers import joined_layers

VALIDATION, CALIBRATION, SEEDED = "validation samples", "calibration samples", "seeded samples"
_BASES = VALIDATION, CALIBRATION, SEEDED  # from the most telling to the least


class Measured(NamedTuple):
    """What running one workload's own numbers showed, and on which samples.

    `shares` has each operation's share of the squared error, by name and in running order.
    """

    error: float
    accuracy: float | None
    basis: str
    shares: Sequence[tuple[str, float]] = ()

    @classmethod
    def parse(cls, data: Any, where: str) -> "Measured":
        table = Table(data, where, [ERROR, ACCURACY, MEASURED_ON, "shares"])
        accuracy = table.number(ACCURACY, 0, 1) if ACCURACY in table.data else None
        if (basis := table.text(MEASURED_ON)) not in _BASES:
            raise table.wrong(MEASURED_ON, " or ".join(map(repr, _BASES)))
        shares = table.items("shares")
        if not all(isinstance(p, list) and list(map(type, p)) == [str, float] for p in shares):
            raise table.wrong("shares", "a list of names, each with a share")
        error = table.number(ERROR, 0, math.inf)
        return cls(float(error), accuracy, basis, [(name, share) for name, share in shares])

    def to_json(self) -> dict[str, Any]:
        return columns_of([self]) | {"shares": list(map(list, self.shares))}


def columns_of(measured: Sequence[Measured]) -> dict[str, Any]:
    """Return the columns of a design, which are those of its worst workload."""
    if not measured:
        return {}
    accuracies = [float(each.accuracy) for each in measured if each.accuracy is not None]
    return {
        ERROR: max(each.error for each in measured),
        **({ACCURACY: min(accuracies)} if accuracies else {}),
        MEASURED_ON: max((each.basis for each in measured), key=_BASES.index),
    }


def least_rate(least: Mapping[str, Any] | None) -> float:
    """Return the samples a second that the limits given as `min` ask for, or 0."""
    rates = {name: limit for name, limit in (least or {}).items() if name in (RATE, FPS)}
    table = Table(rates, "min", rates)
    return max((float(table.number(name, 0, math.inf)) for name in rates), default=0)


def shares_by_row(
    names: Sequence[str], shares: Sequence[tuple[str, float]], known: Container[str]
) -> list[float]:
    """Return the share of the error for each of a design's operations, given their names.

    `known` has the names of the model's layers. One that was fused or merged into another has no
    row, and counts to the one before it.
    """
    rows = {part: row for row, name in enumerate(names) for part in joined_layers(name, known)}
    rows |= {name: row for row, name in enumerate(names)}
    found, row = [0.0] * len(names), 0
    for label, share in shares if names else ():
        found[row := rows.get(label, row)] += share
    return [round(share, 4) for share in found]


class Limits(NamedTuple):
    """The most error and the least accuracy that a design may have."""

    error: float = math.inf
    accuracy: float = 0

    @classmethod
    def of(cls, most: Any, least: Any) -> "Limits":
        """Return those among the limits that are given as `max` and as `min`."""
        if not isinstance(least := {} if least is None else least, Mapping):
            example = "as {'accuracy': 0.9} does"
            raise InputError(f"min must map columns to limits, {example}, not {brief(least)}")
        most = most if isinstance(most, Mapping) else {}
        if ACCURACY in most or ERROR in least:
            raise InputError(f"limit {ERROR} with max, and {ACCURACY} with min")
        for column in least.keys() - {ACCURACY, RATE, FPS}:
            raise InputError(f"min: {unknown('column to limit', column, [ACCURACY, RATE, FPS])}")
        found = cls(most.get(ERROR, math.inf), least.get(ACCURACY, 0))
        for name, limit, top in (
            (f"max: {ERROR}", found.error, math.inf),
            (f"min: {ACCURACY}", found.accuracy, 1),
        ):
            if isinstance(limit, bool) or not isinstance(limit, Real) or not 0 <= limit <= top:
                wanted = "a share from 0 to 1" if top == 1 else "a number, 0 or more"
                raise InputError(f"{name} must be {wanted}, not {limit!r}")
        return cls(*map(float, found))

    def allows(self, columns: Mapping[str, Any]) -> bool:
        is_exact = columns.get(ERROR, 0) <= self.error
        return bool(is_exact and columns.get(ACCURACY, 1) >= self.accuracy)

    def __str__(self) -> str:
        asked = [f"{ERROR} at most {self.error:g}"] * (self.error < math.inf)
        return " and ".join(
            asked + [f"{ACCURACY} at least {self.accuracy:g}"] * bool(self.accuracy)
        )
