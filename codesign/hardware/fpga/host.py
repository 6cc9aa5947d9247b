"""What the processor beside the accelerator takes for its work."""

from dataclasses import dataclass
from typing import Any

from codesign.base.table import Table

PLAIN_COSTS = ("mac_cycles", "element_cycles", "exp_cycles")


@dataclass(frozen=True)
class Host:
    """All costs are in cycles of the accelerator's clock.

    `costs` are for the kinds of work that schedule/host_work.py counts in the driver's loops, on a
    direct-mapped data cache of `cache_bytes`. Work that has none takes the three plain costs.
    """

    mac_cycles: float
    element_cycles: float
    exp_cycles: float
    start_cycles: float
    cache_bytes: int = 0
    costs: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, table: Table) -> "Host":
        given = table.value("costs", {})
        costs = table.table("costs", given if isinstance(given, dict) else (), {})
        mac, element, exp, start = (
            table.number(key, 0, 10**6) for key in (*PLAIN_COSTS, "start_cycles")
        )
        fitted = tuple((kind, costs.number(kind, 0, 10**6)) for kind in sorted(costs.data))
        return cls(mac, element, exp, start, table.integer("cache_bytes", 0, 2**30, 0), fitted)

    def to_json(self) -> dict[str, Any]:
        found = {key: getattr(self, key) for key in (*PLAIN_COSTS, "start_cycles")}
        fitted = {"cache_bytes": self.cache_bytes, "costs": dict(self.costs)}
        return found | {key: value for key, value in fitted.items() if value}
