"""What the processor beside the accelerator takes for its work."""

from dataclasses import dataclass
from typing import Any

from codesign.base.table import Table
from codesign.ir.kernels import ADDED, KERNELS
from codesign.ir.kernels.rows import Rowwise

PLAIN_COSTS = ("mac_cycles", "element_cycles", "exp_cycles")

# The kinds of work in the driver's loops, beside the elements of each kernel. The plain costs cover
# the overheads, so those cost nothing more unless a target says so.
PRODUCTS = ("mac", "depthwise_mac", "float_mac")
OVERHEADS = (
    *("call", "row", "result", "block", "tap", "run", "step", "weight_zero_point"),
    *("line", "weight_line", "conflict", "pool_average", "float_pool_average"),
)


def kinds_of_work() -> list[str]:
    """Return every kind of work that may have a cost."""
    kernels = KERNELS | ADDED
    rows = (f"{name}_row" for name, kind in kernels.items() if issubclass(kind, Rowwise))
    own = [name.removeprefix("cd:") for name in (*kernels, *rows, "pool_max", "pool_sum")]
    return [*PRODUCTS, *OVERHEADS, "exponential", *own, *(f"float_{name}" for name in own)]


@dataclass(frozen=True)
class Host:
    """All costs are in cycles of the accelerator's clock.

    `costs` are for the kinds of work that schedule/host_work.py counts in the driver's loops, on a
    direct-mapped data cache of `cache_bytes`. Work that has none takes the plain costs.
    """

    mac_cycles: float
    element_cycles: float
    exp_cycles: float
    start_cycles: float
    cache_bytes: int = 0
    costs: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, table: Table) -> "Host":
        costs = table.table("costs", kinds_of_work(), {})
        mac, element, exp, start = (
            table.number(key, 0, 10**6) for key in (*PLAIN_COSTS, "start_cycles")
        )
        fitted = tuple((kind, costs.number(kind, 0, 10**6)) for kind in sorted(costs.data))
        return cls(mac, element, exp, start, table.integer("cache_bytes", 0, 2**30, 0), fitted)

    def cost_of(self, kind: str) -> float:
        if kind in (costs := dict(self.costs)):
            return costs[kind]
        if kind in OVERHEADS or kind.endswith("_row"):
            return 0
        if kind == "exponential":
            return self.exp_cycles
        return self.mac_cycles if kind in PRODUCTS else self.element_cycles

    def to_json(self) -> dict[str, Any]:
        found = {key: getattr(self, key) for key in (*PLAIN_COSTS, "start_cycles")}
        fitted = {"cache_bytes": self.cache_bytes, "costs": dict(self.costs)}
        return found | {key: value for key, value in fitted.items() if value}
