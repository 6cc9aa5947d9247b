"""The forms of a workload that an exploration searches, with what is measured of each."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from codesign.api.accuracy import CALIBRATION, SEEDED, VALIDATION, Limits, Measured, columns_of
from codesign.api.datasets import Dataset, run_quickly
from codesign.base.errors import InputError, located
from codesign.base.progress import notice
from codesign.frontends.quantize.calibrated import Quantiser, digest_of, floats_to_quantize
from codesign.frontends.quantize.errors import (
    MOST_COMPARED,
    Comparison,
    Error,
    Results,
    describe_error,
    notice_destroyed,
    share_right,
)
from codesign.frontends.quantize.indexed import quantized_einsum
from codesign.frontends.quantize.mixed import PROBE, Ladder, Rung
from codesign.frontends.quantize.not_finite import check_calibration
from codesign.frontends.quantize.precision import MIXED, NONE, Precision
from codesign.frontends.quantize.running import Sample, unbatched
from codesign.frontends.quantize.sensitivity import Sensitivity, Site
from codesign.ir.parent import SEEDED_SAMPLES
from codesign.ir.samples import seeded_samples
from codesign.ir.widths import precision_summary
from codesign.ir.workload import Workload

# A model within these is run at once to find its error, though nobody gave samples.
_QUICK_MACS, _QUICK_BYTES = 2**27, 2**26
_LARGE_ERROR = 0.1
_MOST_SHARED = 0.1  # of the samples to validate on, that may have calibrated it too
# The work to spend on sensitivity, in multiply-accumulates: for the shares of one precision's
# error, beyond which there are none; and for choosing among precisions.
_WORK_FOR_SHARES, _MOST_WORK_FOR_SHARES, _WORK_FOR_MIXING = 2e10, 1e12, 2e11
# A mixed search takes so many rungs, from just above the least error up to one that few accept.
_RUNGS, _FINEST, _COARSEST = 4, 1.25, 0.3
_SURPRISE = 2  # times the predicted error of the first rung, from which the very top is tried too
_BISECTIONS = 2  # more rungs, between the last that meets a limit and the first that does not
_UNIFORM_WEIGHTS = 8, 4  # hardware for one width is cheaper than the ladder can know


class Variant(NamedTuple):
    """A form of the workload for hardware, with its figures where those were measured."""

    workload: Workload
    error: Error | None = None
    measured: Measured | None = None


class Variants:
    """Quantises one workload as `quantize` says. `found` has its forms, by rising error.

    If it `measures`, each has the figures for its columns, and `original` has the model's own.
    """

    def __init__(
        self,
        workload: Workload,
        quantize: str,
        data: Dataset,
        *,
        measures: bool = False,
        limits: Limits | None = None,
    ) -> None:
        self._model, self._data, self._measures = workload, data, measures
        self._limits, self._quantiser = limits or Limits(), None
        is_indexed = workload.defaults or any(call.kernel.TAKES_SPARSE for call in workload.calls)
        floats = None if is_indexed or quantize == NONE else floats_to_quantize(workload)
        if floats and data.calibration:
            with located(data.place):
                check_calibration(workload, data.calibration)
        if floats:
            self._model = floats.workload
            self._quantiser = Quantiser(floats, data.calibration, run_quickly)
        if self._quantiser and quantize == MIXED:
            found = self._mixed(self._quantiser)
        elif self._quantiser:
            found = self._uniform(self._quantiser, quantize)
        else:
            found = self._indexed(quantize) if is_indexed and quantize != NONE else []
        if not found and (data.calibration or quantize not in (NONE, "int8")):
            unused = "the calibration samples are" if data.calibration else f"{quantize} is"
            notice(f"{workload.name}: nothing is quantised, so {unused} not used")
        self.found = found or [Variant(workload, None, self.original)]

    @cached_property
    def original(self) -> Measured | None:
        if not self._measures:
            return None
        return Measured(0.0, self._accuracy(self._comparison.wanted), self._basis)

    def _accuracy(self, results: Results) -> float | None:
        labels = self._data.labels
        return None if labels is None else share_right(results, labels, self._data.classes)

    @cached_property
    def _basis(self) -> str:
        data = self._data
        if not data.calibration:
            return VALIDATION if data.validation else SEEDED
        seen = set(map(digest_of, unbatched(data.calibration, data.batch)))
        shared = [digest_of(sample) in seen for sample in self._comparison.samples]
        return CALIBRATION if np.mean(shared) > _MOST_SHARED else VALIDATION

    @cached_property
    def _samples(self) -> list[Sample]:
        """The samples on which errors are measured."""
        data, count = self._data, 1 if self._model.defaults else 2
        if data.validation:
            return list(data.validation)
        given = data.calibration or seeded_samples(self._model.inputs, count, seed=0)
        return list(islice(given, MOST_COMPARED))

    @cached_property
    def _comparison(self) -> Comparison:
        data, known = self._data, self._quantiser and self._quantiser.outputs
        if known and data.calibration and data.validation:
            pairs = zip(
                data.calibration.stacked.values(), data.validation.stacked.values(), strict=True
            )
            known = known if all(np.array_equal(*pair) for pair in pairs) else None
        wanted = known[: len(self._samples)] if known else None
        count = data.counts[1] or data.counts[0] or None
        return Comparison(self._model, self._samples, run_quickly, wanted, data.batch, count)

    def _variant(self, workload: Workload, shares: Mapping[str, float]) -> Variant:
        """Return a quantised form with its error, and with its columns if those are wanted."""
        results = self._comparison.results(workload)
        error = self._comparison.error(workload, results)
        if not self._measures:
            return Variant(workload, error)
        if error is None:
            raise InputError(
                f"{workload.name}: no sample gives finite results to measure an error on"
            )
        total, accuracy = sum(shares.values()) or 1, self._accuracy(results)
        parts = [(label, round(share / total, 4)) for label, share in shares.items()]
        return Variant(
            workload, error, Measured(error["relative_rms"], accuracy, self._basis, parts)
        )

    def _indexed(self, quantize: str) -> list[Variant]:
        """Index notation has no weights and activations, but one type for all its tensors."""
        types = ["int16", "int8"] if quantize == MIXED else [Precision.parse(quantize).activations]
        if quantize not in (MIXED, *types):
            raise InputError(
                f"{self._model.name}: index notation takes int8 or int16, not {quantize}"
            )
        model, given = self._model, self._data.calibration
        forms = (
            quantized_einsum(model, t, given or seeded_samples(model.inputs, 1)) for t in types
        )
        found = [self._variant(form, {}) for form in forms if form]
        for variant, dtype in zip(found, types, strict=False):
            self._report(variant, dtype)
        return found

    def _uniform(self, quantiser: Quantiser, name: str) -> list[Variant]:
        forms, shares = quantiser.forms(Precision.parse(name)), dict[str, float]()
        if not forms.coded:
            return []
        if self._measures:
            sites = Sensitivity(quantiser, forms)
            if sites.work_a_sample <= _MOST_WORK_FOR_SHARES:
                shares = _by_label(sites, sites.measured(self._samples, _WORK_FOR_SHARES))
            else:
                notice(f"{self._model.name}: it is too long to measure each operation's error")
        workload = quantiser.workload(forms)
        workload = quantiser.with_samples(workload, whole=True, batch=self._data.batch)
        is_cheap = self._data.calibration or _is_quick(self._model)
        variant = (
            self._variant(workload, shares) if self._measures or is_cheap else Variant(workload)
        )
        # A model that has widths of its own keeps those, whatever was asked for.
        self._report(variant, precision_summary(workload) if quantiser.floats.has_levels else name)
        if not (self._measures or is_cheap):
            notice("`run` and `verify` report the error that this makes")
        return [variant]

    def _report(self, variant: Variant, name: str) -> None:
        notice(f"{self._model.name}: quantised to {name} for hardware, {self._calibrated_on}")
        if error := variant.error:
            notice(describe_error(error))
            notice_destroyed(self._model.name, error)
            if error["relative_rms"] > _LARGE_ERROR and not name.endswith("16"):
                notice("that is a large error; more samples or --quantize mixed may lower it")

    @property
    def _calibrated_on(self) -> str:
        if count := self._data.counts[0]:
            return f"calibrated on {count:,} sample{'s' * (count != 1)}"
        if self._model.defaults:
            return "calibrated on its default inputs"
        return f"calibrated on {SEEDED_SAMPLES} seeded random samples; real data needs --calibrate"

    def _mixed(self, quantiser: Quantiser) -> list[Variant]:
        """Return a few rungs of the ladder, and the usual uniform precisions, as measured."""
        floats, forms = quantiser.floats, quantiser.forms(PROBE)
        varying = floats.workload.graph.tensors.keys() - floats.fixed
        quantiser.observe(t for t in sorted(varying) if floats.spec(t).dtype == "float32")
        sites = Sensitivity(quantiser, forms, factors=True)
        # The choice is made on other samples than those that will judge it, where there are any.
        samples = list(self._data.calibration or self._samples)
        ladder = Ladder(forms, sites.measured(samples, _WORK_FOR_MIXING, evenly=True))
        tried: list[tuple[Rung, Variant]] = []

        def passes(rung: Rung) -> bool:
            same = (variant for known, variant in tried if known.precision == rung.precision)
            if (variant := next(same, None)) is None:
                workload = quantiser.workload(quantiser.forms(rung.precision))
                workload = quantiser.with_samples(workload, whole=False, batch=self._data.batch)
                variant = self._variant(workload, _by_label(sites, rung.errors))
                tried.append((rung, variant))
            return self._allows(variant)

        least, most = (max(error, 1e-6) for error in ladder.errors)
        targets = np.geomspace(_FINEST * least, max(min(most, _COARSEST), 2 * least), _RUNGS)
        good, bad = least, math.inf
        for target in targets:
            if not passes(ladder.within(target)):
                bad = target
                break
            good = target
        # The prediction misses what saturates only on other samples, which more bits can hold.
        if bad == targets[0] or _error_of(tried[0][1]) > _SURPRISE * tried[0][0].error:
            passes(ladder.within(0))
        for _ in range(_BISECTIONS if bad < math.inf else 0):
            middle = math.sqrt(good * bad)
            good, bad = (middle, bad) if passes(ladder.within(middle)) else (good, middle)
        for rung in map(ladder.uniform, _UNIFORM_WEIGHTS):
            if rung.error < 2 * bad:
                passes(rung)
        found = sorted((variant for _, variant in tried), key=_error_of)
        notice(f"{self._model.name}: the precisions tried, {self._calibrated_on}:")
        for variant in found:
            notice(f"  {precision_summary(variant.workload)}: {_in_words(variant)}")
        found = [variant for variant in found if self._allows(variant)] or found[:1]
        for variant in (variant for variant in found if variant.error):
            named = f"{self._model.name}, as {precision_summary(variant.workload)}"
            notice_destroyed(named, variant.error or {}, "limit the error with --max")
        return found

    def _allows(self, variant: Variant) -> bool:
        return self._limits.allows(columns_of([variant.measured] if variant.measured else []))


def _error_of(variant: Variant) -> float:
    return variant.measured.error if variant.measured else 0


def _in_words(variant: Variant) -> str:
    _, error, measured = variant
    assert error is not None and measured is not None
    outputs = ", ".join(f"{name!r} {rms:.2%}" for name, rms in error["outputs"].items())
    each = f" ({outputs})" * (len(error["outputs"]) > 1)
    right = "" if measured.accuracy is None else f", accuracy {measured.accuracy:.2%}"
    return f"error {measured.error:.2%}{each}{right}, on the {measured.basis}"


def _by_label(sites: Sensitivity, errors: Mapping[Site, float]) -> dict[str, float]:
    found = dict.fromkeys(map(sites.label, sites.sites), 0.0)
    for site, error in errors.items():
        found[sites.label(site)] += error
    return found


def _is_quick(workload: Workload) -> bool:
    size = sum(workload.spec(tensor).bytes for tensor in workload.graph.tensors)
    return not workload.folded.deferred and workload.macs <= _QUICK_MACS and size <= _QUICK_BYTES
