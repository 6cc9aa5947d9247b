"""How far quantising moves a model's results, measured by running its integers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.progress import notice
from codesign.frontends.quantize.calibrated import calibration_digests, digest_of
from codesign.frontends.quantize.not_finite import spoilt_product
from codesign.frontends.quantize.running import Runner, Sample, in_numpy, unbatched, with_progress
from codesign.ir.sparse.tensor import values_of
from codesign.ir.workload import Workload

MOST_COMPARED = 64  # samples, unless they are given for validation
DESTROYED = 0.5  # the relative error from which an output is of no use
_TRACED_MACS = 2**31  # up to so many in all, every sample is searched for NaN and infinity

Error: TypeAlias = dict[str, Any]
Results: TypeAlias = Sequence[Mapping[str, Array]]


class Comparison:
    """The float model's results for some samples, with which its integer forms are compared.

    What no integers could match is left out, with a notice: samples in which the float model
    multiplies NaN or infinity, and outputs that are not finite.
    """

    def __init__(
        self,
        model: Workload,
        samples: Sequence[Sample],
        run: Runner = in_numpy,
        wanted: Results | None = None,
        batch: int = 1,
        count: int | None = None,
    ) -> None:
        """`wanted` are the model's results, if those are known already.

        Each of the `samples` may be a `batch` of the user's. Then only the first `count` are real.
        """
        self._batches, self._run, self._batch, self._count = samples, run, batch, count
        wanted = wanted or list(with_progress("running the model", run, model, samples))
        self.samples, self.wanted = self._apart(samples), self._apart(wanted)
        # A large model is traced only where its results show that something is wrong.
        is_small, self._spoilt = model.macs * len(samples) <= _TRACED_MACS, dict[int, str]()
        for number, (sample, own) in enumerate(zip(samples, wanted, strict=True)):
            arrays = map(values_of, (*sample.values(), *own.values()))
            is_suspect = is_small or any(map(not_finite, arrays))
            if is_suspect and (fault := spoilt_product(model, model.trace(sample))):
                first = number * batch
                where = f"sample {first}" if batch == 1 else f"the batch from sample {first}"
                self._spoilt |= dict.fromkeys(
                    range(first, first + batch), f"{where}, in which {fault}"
                )

    def _apart(self, batches: Iterable[Sample]) -> list[Sample]:
        return unbatched(batches, self._batch)[: self._count]

    def results(self, workload: Workload) -> Results:
        return self._apart(
            with_progress("running the integers", self._run, workload, self._batches)
        )

    def error(self, workload: Workload, results: Results) -> Error | None:
        """Return the figures of docs/quantization.md, or None if nothing can be compared."""
        noise, signal, faults = Counter[str](), Counter[str](), list(self._spoilt.values())
        worst = agreed = rows = 0.0
        counted = [number for number in range(len(results)) if number not in self._spoilt]
        for number in counted:
            for name, wanted in self.wanted[number].items():
                pair = results[number][name], wanted
                ours, exact = (np.atleast_1d(values_of(each)).astype(float) for each in pair)
                finite = np.isfinite(exact) & np.isfinite(ours)
                for whose, each in (("float", exact), ("quantised", ours)):
                    if found := not_finite(np.where(ours == exact, 0, each)):
                        place = f"the output {name!r} of sample {number}"
                        faults.append(f"the {whose} model's {found} in {place}")
                if not finite.any():
                    continue
                tops = (np.where(finite, each, -np.inf).argmax(axis=-1) for each in (ours, exact))
                alike = np.equal(*tops)
                ours, exact = ours[finite], exact[finite]
                worst = max(worst, abs(ours - exact).max())
                noise[name] += np.sum((ours - exact) ** 2)
                signal[name] += np.sum(exact**2)
                agreed, rows = agreed + np.sum(alike), rows + np.size(alike)
        if faults:
            others = f"; and {len(faults) - 1:,} more like it" * (len(faults) > 1)
            notice(f"{workload.name}: the quantisation error leaves out {faults[0]}{others}")
            if not rows:
                return None
        digests = calibration_digests(workload)
        seen = sum(digest_of(self.samples[number]) in digests for number in counted if digests)
        return {
            "samples": len(counted),
            "max_abs": _short(worst),
            "relative_rms": _relative(noise.total(), signal.total()),
            **({} if workload.defaults else {"same_top": _short(agreed / rows)}),
            "calibration_samples": seen,
            "outputs": {name: _relative(noise[name], signal[name]) for name in noise},
        }


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _relative(noise: float, signal: float) -> float:
    return _short((noise / (signal or 1)) ** 0.5)


def share_right(results: Results, labels: Array, classes: int) -> float:
    """Return the share of the first output's rows of scores that are greatest at their label."""
    scores = np.stack([next(iter(outputs.values())) for outputs in results]).reshape(-1, classes)
    return round(float(np.mean(scores.argmax(axis=1) == labels)), 6)


def describe_error(error: Error) -> str:
    count, seen = error["samples"], error["calibration_samples"]
    samples = f"{count:,} sample{'s' * (count != 1)}"
    if seen:
        which = "that calibrated it" if seen == count else f"of which {seen:,} calibrated it"
        samples = f"{samples} {which}, so others will do worse"
    words = [f"{error['relative_rms']:.2%} RMS error, at most {error['max_abs']:.3g}"]
    if "same_top" in error:
        words.append(f"the top answer is the same in {error['same_top']:.1%} of rows")
    if len(outputs := error["outputs"]) > 1:
        words.append("by output, " + ", ".join(f"{n!r} {rms:.2%}" for n, rms in outputs.items()))
    return f"against the float model on {samples}: {'; '.join(words)}"


def notice_destroyed(
    name: str, error: Error, remedy: str = "try --quantize mixed or w8a16"
) -> None:
    for output, rms in error["outputs"].items():
        if rms >= DESTROYED:
            notice(
                f"{name}: quantising destroys the output {output!r}, whose error is {rms:.0%} of "
                f"its size; {remedy}, or --calibrate on more typical samples"
            )
