"""A float workload made ready for hardware, at any precision, from one calibration."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from codesign.base.arrays import Array
from codesign.frontends.quantize.floats import Floats
from codesign.frontends.quantize.forms import Forms
from codesign.frontends.quantize.integers import in_integers, pays_in_integers
from codesign.frontends.quantize.precision import Precision
from codesign.frontends.quantize.running import (
    Runner,
    Sample,
    in_numpy,
    unbatched,
    with_outputs,
    with_progress,
)
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.parent import Calibration, observed_tensors
from codesign.ir.samples import Samples
from codesign.ir.workload import Workload

# The keys under which a quantised workload keeps its calibration samples, or just their digests.
_SAMPLES, _DIGESTS = "samples:", "sample_digests"


def floats_to_quantize(workload: Workload) -> Floats | None:
    """Return a workload's simplest form, if it has float work that hardware could take."""
    floating = (c for c in workload.calls if c.specs and c.specs[0].dtype == "float32")
    if workload.inherited or all(map(workload.is_fixed, floating)):
        return None
    floats = Floats(simplified(workload, to_quantize=True))
    varying = (op for op in floats.ops if op.result not in floats.fixed)
    real = (op for op in varying if floats.spec(op.result).dtype == "float32")
    return floats if any(pays_in_integers(floats, op) for op in real) else None


class Quantiser:
    """Makes integer forms of one float model.

    Given `samples` are calibrated on at once. Without them, seeded ones are used when values are
    first needed. `outputs` are the model's own for the given samples, once those have been run.
    """

    def __init__(self, floats: Floats, samples: Samples | None, run: Runner = in_numpy) -> None:
        self.floats, self._samples, self._run = floats, samples, run
        self._seen: Calibration | None = None
        self.outputs: list[Mapping[str, Array]] | None = None

    def forms(self, precision: Precision) -> Forms:
        return in_integers(self.floats, precision)

    def observe(self, tensors: Iterable[str]) -> None:
        """Calibrate those tensors. Later forms may use no others."""
        if self._samples is None or self._seen:
            return
        tensors, samples = list(dict.fromkeys(tensors)), list(self._samples)
        model, self.outputs = self.floats.workload, (outputs := list[Mapping[str, Array]]())
        observing = with_outputs(model, tensors)
        names = {key: name for name, key in observing.output_ids.items()}

        def traces() -> Iterator[dict[str, Array]]:
            results = with_progress("calibrating", self._run, observing, samples)
            for sample, own in zip(samples, results, strict=True):
                outputs.append({name: np.array(own[name]) for name in model.output_ids})
                given = model.values_with(sample)
                yield {t: (own[names[t]] if t in names else given[t])[None] for t in tensors}

        self._seen = Calibration(tensors, traces())

    def workload(self, forms: Forms, kept: Iterable[str] = ()) -> Workload:
        """Return the graph of those forms, with its ranges and with any constants to be `kept`."""
        result = forms.draft.finish_pruned(self.floats.workload.name, kept)
        self.observe(observed_tensors(keys := result.inherited.values()))
        return _with_data(result, self._seen.constants(keys)) if self._seen else result

    def with_samples(self, workload: Workload, *, whole: bool, batch: int = 1) -> Workload:
        """Return a workload that holds the calibration samples, or else only knows them again."""
        if self._samples is None:
            return workload
        arrays = enumerate(self._samples.stacked.values())
        data = {f"{_SAMPLES}{number}": each for number, each in arrays if whole}
        if not whole or batch > 1:
            known = {*map(digest_of, (*self._samples, *unbatched(self._samples, batch)))}
            data[_DIGESTS] = np.array(sorted(known), np.int64)
        return _with_data(workload, data)


def _with_data(workload: Workload, data: Mapping[str, Array]) -> Workload:
    return Workload(workload.name, workload.graph, {**workload.data, **data}, workload.parent)


def digest_of(sample: Sample) -> int:
    found = hashlib.blake2b(digest_size=7)
    for array in sample.values():
        found.update(np.ascontiguousarray(array).data)
    return int.from_bytes(found.digest())


def calibration_digests(workload: Workload) -> set[int]:
    """Return the `digest_of` each sample on which a quantised workload was calibrated."""
    if _DIGESTS in workload.data:
        return set(workload.data[_DIGESTS].ravel().tolist())
    keys = [f"{_SAMPLES}{number}" for number in range(len(workload.input_ids))]
    if not keys or not workload.data.keys() >= set(keys):
        return set()
    samples = zip(*(np.atleast_1d(workload.data[key]) for key in keys), strict=False)
    return {digest_of(dict(zip(keys, each, strict=True))) for each in samples}
