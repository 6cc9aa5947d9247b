"""The resources of some part counts on one family.

Memories, multipliers and delay lines are counted exactly. Each named part costs the LUTs and
flip-flops that calibration has learned for it.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

from codesign.base.errors import InputError
from codesign.base.files import read_toml
from codesign.base.table import Table
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import Delay, Guessed, PartCounts, Product, Ram
from codesign.hardware.fpga.resources import Resources

PartCosts: TypeAlias = Mapping[str, Resources]

FOLDER = Path(__file__).with_name("parts")


def itemise(part_counts: PartCounts, family: Family) -> tuple[Resources, dict[str, float]]:
    """Return what is counted exactly, and how many there are of each named part."""
    exact, named = [Resources()], defaultdict[str, float](int)
    for part, count in part_counts.counts.items():
        if isinstance(part, Ram):
            cells, multiplexers = family.ram(part)
            exact.append(cells * count)
            if multiplexers:
                named["ram_multiplexer"] += multiplexers * count
        elif isinstance(part, Delay):
            exact.append(family.delay(part.cycles) * count)
        elif isinstance(part, Product):
            exact.append(Resources(dsps=family.dsps(part.wider, part.narrower) * count))
        else:
            named[part] += count
    return Resources.total(exact), dict(named)


class AreaModel:
    """`own` costs take the place of those that ship for the family."""

    def __init__(self, family: Family, own: PartCosts) -> None:
        self.family, self.costs = family, {**shipped_costs(family), **own}
        self.price = lru_cache(maxsize=2**16)(self._price)

    def _price(self, part_counts: PartCounts) -> Resources:
        exact, named = itemise(part_counts, self.family)
        costs: PartCosts = {name: name.cost for name in named if isinstance(name, Guessed)}
        costs = {**costs, **self.costs} if costs else self.costs
        if missing := named.keys() - costs.keys():
            raise InputError(
                f"the {self.family.name} area model has no cost for {', '.join(sorted(missing))}; "
                "`codesigner calibrate` writes a target file that has"
            )
        luts = sum((costs[name].luts * count for name, count in named.items()), exact.luts)
        ffs = sum((costs[name].ffs * count for name, count in named.items()), exact.ffs)
        return Resources(luts, ffs, exact.dsps, exact.brams)


@cache
def shipped_costs(family: Family) -> PartCosts:
    path = FOLDER / f"{family.name}.toml"
    return parse_costs(read_toml(path)["parts"], f"{path}: parts")


def parse_costs(data: Any, where: str) -> PartCosts:
    parts = Table(data, where, data if isinstance(data, dict) else ())
    tables = {name: parts.table(name, ("luts", "ffs")) for name in parts.data}
    return {
        name: Resources(table.number("luts", 0, 10**7), table.number("ffs", 0, 10**7))
        for name, table in tables.items()
    }


def costs_json(costs: PartCosts) -> dict[str, dict[str, float]]:
    return {name: {"luts": cost.luts, "ffs": cost.ffs} for name, cost in sorted(costs.items())}
