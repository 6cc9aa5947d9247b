"""A depthwise unit: a multiplier for each channel, and one tap a cycle."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from codesign.atoms.product import ProductAtom, parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.timing import Grid
from codesign.base.arrays import Array
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields, Widths
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Staging
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

_MOST_WEIGHTS = 4096  # a channel has only a few
_USUAL_TAPS = 8  # so one requantiser keeps up with this many multipliers


@dataclass(frozen=True)
class Depthwise(ProductAtom):
    """`width` channels at once. A layer with fewer takes neighbouring pixels side by side as well,
    if its stride across is 1: their bytes follow each other in the line."""

    KIND = "depthwise"
    FAMILY = "depthwise"

    width: int
    lanes: int

    @classmethod
    def parse(cls, table: Table) -> Self:
        width = table.integer("width", 1, cls.longest_side(table), 16)
        lanes = parse_lanes(table, width, usual_lanes(width, _USUAL_TAPS))
        return cls(width, lanes, **cls.options(table))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(2**power, usual_lanes(2**power, _USUAL_TAPS)) for power in range(2, 8)]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [window_rule("depthwise-direct", cls.FAMILY, "depthwise"), *super().rules()]

    def accepts(self, job: Job) -> bool:
        channelwise = job.window is not None and job.window.channels == job.groups == job.n
        return channelwise and super().accepts(job)

    @cached_property
    def grid(self) -> Grid:
        return Grid(rows=1, cols=self.width, lanes=self.lanes, depth=1, latency=1)

    @property
    def reads(self) -> Mapping[str, int]:
        return {**super().reads, "activations": self.width * self.bits // 8}

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.width, _USUAL_TAPS)}

    def repeats(self, job: Job, m: Any, n: Any) -> Any:
        if job.window is None or job.window.across.stride > 1:
            return 1
        room = np.where(n == job.n, np.maximum(self.width // job.n, 1), 1)
        return np.gcd(job.window.shape_of(m)[1], room)

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        fields = super().instruction(job, block, staging, 1) | {"run": 1}
        fold = int(self.repeats(job, len(block.m), len(block.n)))
        fields |= {name: fields[name] // fold for name in ("m", "width")}
        return fields | {name: fields[name] * fold for name in ("n", "across", "out_stride")}

    def _loops(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> dict[str, Any]:
        fold = self.repeats(job, m, n)
        return {"m": m // fold, "batch": 1, "taps": k, "run": 1, "n": n * fold}

    def weight_memory(self, offered: Any) -> Any:
        return np.minimum(offered, _MOST_WEIGHTS)

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        return k, n * self.repeats(job, m, n)

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        return np.tile(weights, self.repeats(job, len(block.m), len(block.n)))

    def takes_any_weights(self, job: Job) -> bool:
        return False

    def _array_parts(self) -> PartCounts:
        return multiplier_parts(self.width, self.per_dsp, self.operand_bits)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.depthwise.engine import DepthwiseEngine

        return DepthwiseEngine(self, widths)
