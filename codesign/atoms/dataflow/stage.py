"""A stage: a layer with its folding, and the cycles that each part of its datapath takes.

    window -> choose -> multiply -> reduce -> accumulate -> finish -> collect

In each cycle a stage takes `terms` terms for each of `lanes` channels. So a step takes a cycle for
each *chunk* of the terms, within each *group* of the channels. A stage that does a whole result in
one cycle is *unrolled*: it needs no choosing and no accumulator, and its weights become logic.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codesign.atoms.dataflow.adders import Adders, sum_of
from codesign.atoms.dataflow.layer import ROM_LATENCY, Bounds, Finish, Layer, MeanOfInside
from codesign.atoms.dataflow.unrolled import weighted_sums
from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div, ceil_log2
from codesign.hardware import isa
from codesign.ir.dtypes import signed_bits
from codesign.ir.kernels.quantized import HEADROOM_BITS

CHOICE_BITS = 4  # one cycle has time to choose among so many bits' worth of words
LONGEST_SHIFT = 4  # a longer stretch of a window's register is a RAM
_RESCALED = Bounds(-255 << HEADROOM_BITS, 255 << HEADROOM_BITS)


class Fold(NamedTuple):
    """`per_dsp` is the products in a DSP block, as for an array. With 0 they are made of LUTs."""

    terms: int
    lanes: int
    per_dsp: int = 0

    def __str__(self) -> str:
        return f"{self.terms}x{self.lanes}" + f"/{self.per_dsp}" * bool(self.per_dsp)


@dataclass(frozen=True)
class Stage:
    layer: Layer
    fold: Fold

    @property
    def chunks(self) -> int:
        return int(ceil_div(self.layer.terms, self.fold.terms))

    @property
    def groups(self) -> int:
        return int(ceil_div(self.layer.channels, self.fold.lanes))

    @property
    def cycles(self) -> int:
        """The cycles of a step that computes. Any other takes one."""
        return self.chunks * self.groups

    @property
    def is_unrolled(self) -> bool:
        return self.cycles * self.layer.window.rounds == 1

    @property
    def macs(self) -> int:
        return self.fold.terms * self.fold.lanes * bool(self.layer.macs)

    @cached_property
    def busy(self) -> int:
        """The cycles that it works on each sample."""
        window = self.layer.window
        return window.images * (window.steps + window.outputs * window.rounds * (self.cycles - 1))

    def misfit(self) -> str | None:
        """Return why the layer cannot be folded so, or None if it can."""
        layer, (terms, lanes, per_dsp) = self.layer, self.fold
        if not (1 <= terms <= layer.terms and 1 <= lanes <= layer.channels):
            return f"it has {layer.terms} terms for each of {layer.channels} channels"
        if layer.scaled and terms != layer.terms:
            return "a scaled sum takes both its terms at once"
        if per_dsp not in self.builds:
            return f"its products for each DSP block must be {' or '.join(map(str, self.builds))}"
        return None

    @property
    def builds(self) -> list[int]:
        """The values that `per_dsp` can have. Two products share a block only with an operand."""
        layer = self.layer
        if layer.weights is None or self.is_unrolled:
            return [0]
        if max(map(abs, (*layer.x, *layer.weight_bounds))) > 255:
            return [1]
        return [0, 1, 2] if layer.is_dense and self.fold.lanes > 1 else [0, 1]

    # The operands.

    @property
    def choices(self) -> int:
        """The words of operands among which it chooses. A dense layer's lanes all share theirs."""
        return self.chunks if self.layer.is_dense else self.cycles

    @property
    def operands(self) -> int:
        return self.fold.terms * (1 if self.layer.is_dense else self.fold.lanes)

    @property
    def choice_latency(self) -> int:
        return int(ceil_div(ceil_log2(self.choices), CHOICE_BITS))

    @property
    def operand_latency(self) -> int:
        """The cycles until the operands are ready. Constants from a ROM come no sooner."""
        own = self.choice_latency + self.layer.window.is_padded
        return own if self.is_unrolled else max(own, ROM_LATENCY)

    @cached_property
    def factor_bits(self) -> tuple[int, int]:
        """The signed bits of an activation and of a weight, as its multipliers take them."""
        largest = max(map(abs, self.layer.x))  # a multiplier in LUTs also needs its opposite
        x_bits, w_bits = signed_bits(-largest, largest), signed_bits(*self.layer.weight_bounds)
        # Synthesis would take too small a product out of its DSP block.
        return max(x_bits, isa.OPERAND_BITS if self.fold.per_dsp else 2), max(w_bits, 2)

    def by_group(self, values: Array) -> Array:
        """Return the channels' values by group and lane. Spare lanes repeat the first group's."""
        spare = self.groups * self.fold.lanes - len(values)
        return np.append(values, values[self.fold.lanes - spare :][:spare]).reshape(self.groups, -1)

    def constant_rows(self, finish: Finish) -> list[Array]:
        """Return the ROM of each of a finish's constants. It has a column for each lane, or one."""
        if isinstance(finish, MeanOfInside):
            return [values[:, None] for values in finish.constants]
        return list(map(self.by_group, finish.constants))

    def weight_rows(self) -> Array:
        """Return the weights of each cycle in turn, by term and then by lane."""
        assert self.layer.weights is not None
        (terms, lanes, _), (rounds, *sizes) = self.fold, self.layer.weights.shape
        spare = (0, 0), (0, -sizes[0] % terms), (0, -sizes[1] % lanes)
        tiles = np.pad(self.layer.weights, spare).reshape(rounds, -1, terms, self.groups, lanes)
        return tiles.transpose(0, 3, 1, 2, 4).reshape(-1, terms * lanes)

    # The reduction.

    @property
    def multiplies(self) -> bool:
        return self.layer.weights is not None and not self.is_unrolled

    @property
    def term_latency(self) -> int:
        return 1 + isa.RESCALE_LATENCY if self.layer.scaled else int(self.multiplies)

    @cached_property
    def trees(self) -> list[Adders]:
        """Each lane's adders; or for an unrolled dense layer, one network for all its lanes."""
        layer, (terms, lanes, _) = self.layer, self.fold
        if layer.is_maximum:
            return []
        if layer.weights is not None and self.is_unrolled:
            return weighted_sums(layer)
        bounds = _RESCALED if layer.scaled else layer.x
        if self.multiplies:
            bounds = Bounds.of(np.outer(layer.x, layer.weight_bounds))
        if self.is_unrolled:
            return [sum_of(terms, bounds, 0, start) for start in layer.start.tolist()]
        # A multiplier leaves part of its cycle's work for the next.
        return [sum_of(terms, bounds, int(self.multiplies))] * lanes

    @cached_property
    def tree_latency(self) -> int:
        if self.layer.is_maximum:
            return ceil_log2(self.fold.terms)
        return max(tree.latency for tree in set(self.trees))

    @property
    def partial_latency(self) -> int:
        """The cycles until one cycle's terms are reduced."""
        return self.operand_latency + self.term_latency + self.tree_latency

    @cached_property
    def latency(self) -> int:
        """The cycles from the last of a step until its result goes into the queues."""
        finishing = sum(finish.latency for finish in self.layer.finishes)
        return self.partial_latency + (not self.is_unrolled) + finishing
