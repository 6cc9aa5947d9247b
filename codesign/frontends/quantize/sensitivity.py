"""How much of a quantised model's error each of its roundings causes.

A *site* is a place where the quantiser rounds. The float model is run with just that one rounding
put in, from that place on, and the change in its outputs is measured. Small errors of separate
causes add up in their squares, so those measurements also predict any mix of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.base.progress import progress
from codesign.frontends.quantize.calibrated import Quantiser
from codesign.frontends.quantize.floats import only_moves
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.grids import Grid
from codesign.frontends.quantize.running import Sample
from codesign.ir.kernels.arithmetic import Bias
from codesign.ir.kernels.coding import Decode
from codesign.ir.kernels.layout import Concat

# What is rounded: a product's weights, a tensor for all its readers, or one for its products alone.
WEIGHTS, STORED, FACTOR = "weights", "stored", "factor"

# What NumPy spends on an element and on an operation, in the time of one multiply-accumulate.
_ELEMENT, _OPERATION = 60, 500_000
_MOST_SAMPLES = 64


class Site(NamedTuple):
    """`tensor` is the float model's: the one that is rounded, or the result of those weights."""

    kind: str
    tensor: str


class Sensitivity:
    """The sites of one quantised form. With `factors`, those at which products could read bytes
    while other readers get more bits are measured too."""

    def __init__(self, quantiser: Quantiser, forms: Forms, *, factors: bool = False) -> None:
        self._quantiser, self._forms, self._floats = quantiser, forms, forms.floats
        self._grids = {Site(STORED, tensor): grid for tensor, grid in _rounded(forms)}
        for _, tensor in list(self._grids) if factors else ():
            products = self._floats.products_of(tensor)
            if products and products != self._floats.readers[tensor]:
                grid = forms.grids.calibrated(tensor, "int8", as_factor=True)
                self._grids[Site(FACTOR, tensor)] = grid
        order = {op.result: number for number, op in enumerate(self._floats.ops)}
        sites = [*(Site(WEIGHTS, tensor) for tensor in forms.rounded_weights), *self._grids]
        self.sites = sorted(sites, key=lambda site: order.get(site.tensor, -1))

    @property
    def constants(self) -> list[str]:
        """The constants of the quantised graph that the measurements need."""
        weights = (each for pair in self._forms.rounded_weights.values() for each in pair if each)
        return [*weights, *(grid.step for grid in self._grids.values())]

    @property
    def work_a_sample(self) -> float:
        """About the time of measuring every site on one sample, in multiply-accumulates."""
        floats = self._floats
        varying = [op for op in floats.ops if op.result not in floats.fixed]
        elements = sum(floats.spec(op.result).size for op in varying)
        one_run = floats.workload.macs + _ELEMENT * elements + _OPERATION * len(varying)
        return one_run * (1 + len(self.sites) / 2)

    def label(self, site: Site) -> str:
        """Return the name of the operation that a site belongs to. An input's is its reader's."""
        maker = self._floats.makers.get(site.tensor)
        return (
            maker.label
            if maker
            else next((op.label for op in self._floats.readers[site.tensor]), "")
        )

    def measured(
        self, samples: Sequence[Sample], work: float, *, evenly: bool = False
    ) -> dict[Site, float]:
        """Return the square of each site's relative error, on as many samples as `work` allows.

        Outputs count by their sizes, or else `evenly`, so that a small one matters as a large does.
        """
        model, known = self._floats.workload, self._quantiser.workload(self._forms, self.constants)
        count = int(np.clip(work // self.work_a_sample, 1, min(len(samples), _MOST_SAMPLES)))
        outputs, done = sorted(self._floats.outputs), 0
        noise = {site: np.zeros(len(outputs)) for site in self.sites}
        signal = np.zeros(len(outputs))
        with (
            progress(lambda: f"measuring sensitivity: {done:,} of {count * len(noise):,} runs"),
            np.errstate(all="ignore"),
        ):
            for at in np.linspace(0, len(samples) - 1, count).astype(int):
                exact = model.trace(samples[at])
                signal += [_squares(exact[each]) for each in outputs]
                for site in self.sites:
                    changed = self._run_with(site, exact, known.folded)
                    noise[site] += [_squares(changed.get(k, exact[k]), exact[k]) for k in outputs]
                    done += 1
        sizes = signal * len(outputs) if evenly else np.full(len(outputs), signal.sum())
        return {site: float(np.sum(own / np.where(sizes, sizes, 1))) for site, own in noise.items()}

    def _run_with(
        self, site: Site, exact: Mapping[str, Array], constants: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Return the tensors that one site's rounding changes."""
        floats, changed = self._floats, dict[str, Array]()
        own: dict[tuple[str, int], Array] = {}  # operands, by their reader's result and position
        if site.kind == WEIGHTS:
            weights, bias = self._forms.rounded_weights[site.tensor]
            own[site.tensor, 1] = constants[weights]
            if bias and (after := floats.follower(site.tensor)) and isinstance(after.kernel, Bias):
                own[after.result, 1] = constants[bias]
        else:
            grid = self._grids[site]
            [integers] = grid.encoder.evaluate(exact[site.tensor], constants[grid.step])
            [rounded] = Decode(grid.zero_point).evaluate(integers, constants[grid.step])
            if site.kind == STORED:
                changed[site.tensor] = rounded
            else:
                own = {(op.result, 0): rounded for op in floats.products_of(site.tensor)}
        starts = {result for result, _ in own}
        for op in floats.ops:
            if op.result in starts or not changed.keys().isdisjoint(op.operands):
                operands = (
                    own.get((op.result, position), changed.get(tensor, exact[tensor]))
                    for position, tensor in enumerate(op.operands)
                )
                changed[op.result] = np.asarray(op.kernel.evaluate(*operands)[0])
        return changed


def _squares(values: Array, less: Array | float = 0) -> float:
    difference = values.astype(float) - less
    return float(np.square(difference).sum(where=np.isfinite(difference)))


def _rounded(forms: Forms) -> Iterator[tuple[str, Grid]]:
    """Yield each tensor that the quantiser rounds to a grid of its own choice, with that grid."""
    floats = forms.floats
    for tensor, (_, grid) in forms.coded.items():
        op = floats.makers.get(tensor)
        # What is moved out of a constant is an embedding, and that is rounded.
        is_moved = op and only_moves(op.kernel) and op.operands[0] not in floats.fixed
        is_moved = is_moved or (op and isinstance(op.kernel, Concat | Decode))
        is_kept = is_moved or (op and floats.factor(op)) or grid.dtype == "int32"
        if not (is_kept or tensor in floats.fixed or forms.grids.given(tensor)):
            yield tensor, grid
    for (tensor, grid), integers in forms.encoded.items():
        made = forms.draft.made.get(integers.tensor)
        is_moved = made and isinstance(made.kernel, Concat)
        is_own = tensor in forms.coded or tensor in floats.fixed or forms.grids.given(tensor)
        if not (is_moved or is_own):
            yield tensor, grid
