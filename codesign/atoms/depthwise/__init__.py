"""A depthwise unit: a multiplier for each channel, and one tap a cycle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from codesign.atoms.product import MAX_SIDE, parse_lanes, usual_lanes
from codesign.atoms.product.area import multiplier_parts
from codesign.atoms.product.built_in import BuiltInArray
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.product.timing import Trips
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware.atom import OPTIONAL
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
    if its stride across is 1: their bytes follow each other in the line. It can do so at a stride
    of 2 for layers that have just `strided` channels."""

    KIND = "depthwise"
    FAMILY = "depthwise"
    CHANNELWISE = True

    width: int
    lanes: int
    strided: int = field(default=0, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def parse(cls, table: Table) -> Self:
        width = table.integer("width", 1, cls.longest_side(table), 16)
        lanes = parse_lanes(table, width, usual_lanes(width, _USUAL_TAPS))
        strided = table.integer("strided", 0, MAX_SIDE, 0)
        if 3 * strided > width:
            raise InputError(f"{table.where}: strided = {strided} needs a width of {3 * strided}")
        return cls(width, lanes, strided=strided, **cls.options(table))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(2**power, usual_lanes(2**power, _USUAL_TAPS)) for power in range(2, 8)]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [window_rule("depthwise-direct", cls.FAMILY, "depthwise"), *super().rules()]

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        """Return it ready for the thin layers with a stride of 2 that have the most pixels."""
        pixels = Counter[int]()
        for job in filter(super().equipped_for(jobs).accepts, jobs):
            if job.x.pixel_axes[1].step == 2 and 3 * job.n <= self.width:
                pixels[job.n] += job.m
        return replace(
            super().equipped_for(jobs), strided=max(pixels, key=pixels.__getitem__, default=0)
        )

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
        if not job.x.is_image or (across := job.x.pixel_axes[1]).step > 2:
            return 1
        pixels = np.maximum(self.width // job.n, 1)
        if across.step == 2:
            pixels = np.where(self.strided == job.n, (pixels + 1) // 2, 1)
        return np.gcd(across.positions(m), np.where(n == job.n, pixels, 1))

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        fields = super().instruction(job, block, staging, 1) | {"run": 1}
        fold = int(self.repeats(job, len(block.m), len(block.n)))
        if fold > 1 and job.x.pixel_axes[1].step == 2:
            fields["strided"] = 1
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
