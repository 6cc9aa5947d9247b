"""Upper limits on the front's columns: the user's, and the device's."""

import math
import sys
from collections.abc import Mapping, Sequence
from numbers import Real

from codesign.base.errors import InputError, unknown
from codesign.base.numbers import python_number
from codesign.hardware.fpga.target import Target
from codesign.search.columns import (
    FPS,
    HARDWARE_COLUMNS,
    MAXIMISED,
    RATE,
    SHARES,
    TRADED_COLUMNS,
    figure_in,
    mapping_columns,
)

_USUAL = mapping_columns((), resident=False)


class Budget:
    def __init__(
        self, asked: Mapping[str, float], target: Target, mapped: Sequence[str] = _USUAL
    ) -> None:
        """`mapped` are the front's columns that depend on mappings."""
        columns = [*HARDWARE_COLUMNS, *(column for column in mapped if column not in MAXIMISED)]
        if not isinstance(asked, Mapping):
            raise InputError(
                f"max must map columns to limits, as {{'dsps': 200}} does, not {asked!r}"
            )
        for column, limit in asked.items():
            if column in (RATE, FPS):
                raise InputError(
                    f"max: for at least so many samples a second, limit {FPS} with min"
                )
            if column in SHARES and SHARES[column] not in target.capacity:
                raise InputError(f"max: {target.name} has no capacity, and so no {column}")
            if column not in columns and column not in SHARES:
                raise InputError(f"max: {unknown('column to limit', column, [*columns, *SHARES])}")
            if isinstance(limit, bool) or not isinstance(limit, Real) or not limit >= 0:
                raise InputError(f"max: {column} must be a number, 0 or more, not {limit!r}")
            if column in SHARES and not limit <= 1:
                raise InputError(
                    f"max: {column} is a share from 0 to 1, as 0.5 is for 50%, not {limit!r}"
                )
        self.asked = {
            column: float(min(python_number(limit), sys.float_info.max))
            for column, limit in asked.items()
        }
        for share in self.asked.keys() & SHARES:
            most = self.asked.pop(share) * target.capacity[SHARES[share]]
            self.asked[SHARES[share]] = min(self.asked.get(SHARES[share], math.inf), most)
        self.limits = {
            column: min(self.asked.get(column, math.inf), target.usable.get(column, math.inf))
            for column in columns
            if column in self.asked or column in target.capacity
        }
        self.traded = [column for column in TRADED_COLUMNS if column in self.limits]

    def allows(self, columns: Mapping[str, float]) -> bool:
        """Return whether the columns that are given are within their limits."""
        return all(figure_in(columns, column) <= limit for column, limit in self.limits.items())

    def check_fits(self, columns: Mapping[str, float], what: str) -> None:
        for column, used in columns.items():
            if used > (limit := self.limits.get(column, math.inf)):
                raise InputError(f"{what} has {column}={used:.12g}; the limit is {limit:.12g}")

    def __str__(self) -> str:
        return ", ".join(f"{column}={limit:.12g}" for column, limit in self.asked.items())
