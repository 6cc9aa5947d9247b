"""A depthwise unit: a multiplier for each channel, and one tap a cycle."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from codesign.atoms.product import parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.product.timing import Trips
from codesign.base.arrays import Array
from codesign.base.table import Table
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Staging
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

_MOST_WEIGHTS = 4096  # a channel has only a few
_USUAL_TAPS = 8  # so one requantiser keeps up with this many multipliers


@dataclass(frozen=True)
class Depthwise(BuiltInArray):
    """`width` channels at once. A layer with fewer takes neighbouring pixels side by side as well,
    if its stride across is 1: their bytes follow each other in the line."""

    KIND = "depthwise"
    FAMILY = "depthwise"
    CHANNELWISE = True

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
        channelwise = job.x.is_image and job.x.axes[-1].size == job.groups == job.n
        return channelwise and super().accepts(job)

    @property
    def tile(self) -> tuple[int, int]:
        return 1, self.width

    @property
    def latency(self) -> int:
        return 1

    def usual(self) -> dict[str, int]:
        return {"lanes": usual_lanes(self.width, _USUAL_TAPS)}

    def repeats(self, job: Job, m: Any, n: Any) -> Any:
        if not job.x.is_image or (across := job.x.pixel_axes[1]).step > 1:
            return 1
        most_pixels = np.where(n == job.n, np.maximum(self.width // job.n, 1), 1)
        return np.gcd(across.positions(m), most_pixels)

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        fields = super().instruction(job, block, staging, 1) | {"run": 1}
        fold = int(self.repeats(job, len(block.m), len(block.n)))
        fields |= {name: fields[name] // fold for name in ("m", "width")}
        return fields | {name: fields[name] * fold for name in ("n", "across", "out_stride")}

    def _trips(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Trips:
        fold = self.repeats(job, m, n)
        return Trips(m=m // fold, batch=1, taps=k, run=1, n=n * fold)

    def weight_memory(self, offered: Any) -> Any:
        return np.minimum(offered, _MOST_WEIGHTS)

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        return k, n * self.repeats(job, m, n)

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        return np.tile(weights, self.repeats(job, len(block.m), len(block.n)))

    def takes_any_weights(self, job: Job) -> bool:
        return False

    def resources(self) -> PartCounts:
        return multiplier_parts(self.width, self.per_dsp, self.operand_bits)

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.product.products import pairwise

        return pairwise(m, inputs.x, inputs.w, self.per_dsp)
