"""A depthwise unit: a multiplier for each channel, and one tap a cycle."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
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
from codesign.base.numbers import ceil_div, is_power_of_two, next_power_of_two
from codesign.base.table import Table
from codesign.hardware.atom import MAX_LANES, OPTIONAL
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields
from codesign.hardware.job import Job
from codesign.hardware.memory import WEIGHTS, Memory, Scratchpads
from codesign.hardware.tiling import Block, Staging
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

# A channel has only a few weights. Without rotators their memory is cheap enough to grow with the
# array's, so that a group can keep those of a wide layer.
_MOST_WEIGHTS, _ARRAY_SHARE = 4096, 8
_WIDTHS = 2, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 72, 96, 128
_WORTH = 0.92  # the share of the cycles that a width must get under
_NARROW = 4  # up to this width, the bus needs wider rotators than the unit does
_USUAL_TAPS = 8  # so one requantiser keeps up with this many multipliers


def _is_channelwise(job: Job) -> bool:
    return job.x.is_image and job.x.axes[-1].size == job.groups == job.n


@dataclass(frozen=True)
class Depthwise(BuiltInArray):
    """`width` channels at once. A layer with fewer takes neighbouring pixels side by side as well,
    if its stride across is 1: their bytes follow each other in the line. It can do so at a stride
    of 2 for layers that have just `strided` channels.

    With `aligned`, each row of weights is padded to whole reads. Their memory then needs none of
    the rotators that take most of its logic.
    """

    KIND = "depthwise"
    FAMILY = "depthwise"
    CHANNELWISE = True

    width: int
    lanes: int
    strided: int = field(default=0, kw_only=True, metadata=OPTIONAL)
    aligned: int = field(default=0, kw_only=True, metadata=OPTIONAL)

    @classmethod
    def parse(cls, table: Table) -> Self:
        width = table.integer("width", 1, cls.longest_side(table), 16)
        lanes = parse_lanes(table, width, usual_lanes(width, _USUAL_TAPS))
        strided = table.integer("strided", 0, MAX_SIDE, 0)
        if 3 * strided > width:
            raise InputError(f"{table.where}: strided = {strided} needs a width of {3 * strided}")
        if (aligned := table.integer("aligned", 0, 1, 0)) and not is_power_of_two(width):
            raise InputError(f"{table.where}: aligned = 1 needs a width that is a power of two")
        if aligned and table.integer("packed_bits", 0, 7, 0):
            raise InputError(f"{table.where}: aligned = 1 cannot be with packed_bits")
        return cls(width, lanes, strided=strided, aligned=aligned, **cls.options(table))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        return [cls(2**power, usual_lanes(2**power, _USUAL_TAPS)) for power in range(2, 8)]

    @classmethod
    def shaped_for(cls, jobs: Mapping[Job, float]) -> list[Self]:
        """Return each width that is clearly faster than those below it, with the requantisers that
        keep up with it."""
        own = {job: times for job, times in jobs.items() if _is_channelwise(job)}
        taps, found, fewest = min((job.k for job in own), default=_USUAL_TAPS), [], math.inf
        for width in _WIDTHS:
            lanes = min(next_power_of_two(ceil_div(width, taps)), width & -width, MAX_LANES)
            atom = cls(width, lanes).equipped_for(list(own))
            cycles = sum(n * atom.cycles(job, *job.extents, 1, True) for job, n in own.items())
            if cycles < _WORTH * fewest or is_power_of_two(width):
                found.append(
                    cls(width, lanes, aligned=int(is_power_of_two(width) and width > _NARROW))
                )
                fewest = min(fewest, cycles)
        return found

    @classmethod
    def rules(cls) -> list[Rule]:
        return [window_rule("depthwise-direct", cls.FAMILY, "depthwise"), *super().rules()]

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        """Return it ready for the thin layers with a stride of 2 that have the most pixels."""
        pixels, equipped = Counter[int](), super().equipped_for(jobs)
        for job in filter(equipped.accepts, jobs):
            if job.x.pixel_axes[1].step == 2 and 3 * job.n <= self.width:
                pixels[job.n] += job.m
        return replace(equipped, strided=max(pixels, key=pixels.__getitem__, default=0))

    def sized_for(self, products: Sequence[Job]) -> Self:
        # Its weights are too few for unpacking them to pay.
        return replace(super().sized_for(list(filter(_is_channelwise, products))), packed_bits=0)

    def accepts(self, job: Job) -> bool:
        return _is_channelwise(job) and super().accepts(job)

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

    def memories(self, sizes: Scratchpads) -> list[Memory]:
        return [
            memory._replace(entry=(32,)) if self.aligned and memory.holds == WEIGHTS else memory
            for memory in super().memories(sizes)
        ]

    def weight_memory(self, offered: Any) -> Any:
        most = np.maximum(_MOST_WEIGHTS, self.aligned * offered // _ARRAY_SHARE)
        return np.minimum(offered, most)

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        cols = n * self.repeats(job, m, n)
        return k, cols + self.aligned * (-cols % self.width)

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        repeated = np.tile(weights, self.repeats(job, len(block.m), len(block.n)))
        _, cols = self.weight_shape(job, *block.sizes)
        return np.pad(repeated, ((0, 0), (0, cols - repeated.shape[1])))

    def takes_any_weights(self, job: Job) -> bool:
        return False

    def resources(self) -> PartCounts:
        return multiplier_parts(self.width, self.per_dsp, *self.factor_bits)

    def multiply(self, m: Any, inputs: TileInputs) -> list[Any]:
        from codesign.atoms.product.products import pairwise

        return pairwise(m, inputs.x, inputs.w, self.per_dsp)
