"""The samples and labels that an exploration is given, and running a workload over them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from codesign.api.run import compiled, is_compiled
from codesign.base.arrays import Array, as_array, read_arrays
from codesign.base.errors import InputError, located
from codesign.base.files import as_path
from codesign.base.numbers import round_up
from codesign.frontends.einsum import as_input
from codesign.frontends.quantize.errors import MOST_COMPARED, Comparison, Error
from codesign.frontends.quantize.not_finite import check_calibration
from codesign.frontends.quantize.running import Sample, in_numpy
from codesign.frontends.tensor_files import FROSTT, MATRIX_MARKET
from codesign.ir.samples import Samples, only_input, read_samples
from codesign.ir.workload import Workload
from codesign.search.on_cpu import software_plan

# Compiling takes seconds. NumPy does about so many multiply-accumulates meanwhile, and spends as
# long on each operation and each element as on so many of those.
_WORTH_COMPILING, _OPERATION, _ELEMENT = 2**34, 500_000, 500
_CHUNK_BYTES = 2**27  # of the results of the samples that run together


class Dataset(NamedTuple):
    """One workload's samples, each in whole batches. `counts` are of the user's own, in both.

    `labels` has a class for each row of scores that the samples to validate on give.
    """

    calibration: Samples | None = None
    validation: Samples | None = None
    labels: Array | None = None
    batch: int = 1
    place: str = "the calibration samples"  # as messages name those
    counts: tuple[int, int] = (0, 0)
    classes: int = 0

    @classmethod
    def read(
        cls, workload: Workload, calibrate: Any, validate: Any, labels: Any, batch: int = 1
    ) -> "Dataset":
        """Each is arrays, a file or None, and is for the workload with no batch."""
        place = str(calibrate) if _is_file(calibrate) else "the calibration samples"
        calibration = _samples(calibrate, workload, place)
        validation = _samples(validate, workload, "the validation samples")
        classes = 0
        if labels is not None:
            if validation is None:
                raise InputError("labels are those of the samples to validate on; give those too")
            given = read_arrays(as_path(labels)) if _is_file(labels) else labels
            with located(str(labels) if _is_file(labels) else "labels"):
                labels, classes = _labels(given, validation.count, workload)
        if calibration and batch > 1:
            with located(place):  # here, while the samples still have the user's numbers
                check_calibration(workload, calibration)
        counts = calibration.count if calibration else 0, validation.count if validation else 0
        batches = _batched(calibration, batch), _batched(validation, batch)
        return cls(*batches, labels, batch, place, counts, classes)


def _is_file(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _samples(given: Any, workload: Workload, place: str) -> Samples | None:
    if given is None:
        return None
    if not _is_file(given):
        with located(place):
            return Samples.of(given, workload.inputs)
    if (path := as_path(given)).suffix.lower() not in (MATRIX_MARKET, FROSTT):
        return Samples.of(read_samples(path, workload.inputs), workload.inputs)
    with located(str(path)):
        name = only_input(workload.inputs, compressed=True)
    return Samples.of({name: as_input(str(path), name, workload.inputs[name])}, workload.inputs)


def _labels(given: Any, count: int, workload: Workload) -> tuple[Array, int]:
    """Return the class of each row of scores, and the number of classes.

    The scores lie along the first output's last axis that is longer than 1.
    """
    if isinstance(given, dict):
        if len(given) != 1:
            raise InputError(f"it must hold one array of classes, not {len(given)}")
        [given] = given.values()
    labels, (name, spec) = as_array(given), next(iter(workload.outputs.items()))
    classes = next((size for size in reversed(spec.shape[1:] or spec.shape) if size > 1), 0)
    if workload.defaults or not classes:
        raise InputError(f"the first output, {name!r}, is {spec}, and so no score for each class")
    rows = count * (each := spec.size // classes)
    if (
        labels.dtype.kind in "biuf"
        and labels.size == rows * classes
        and labels.shape[-1] == classes
    ):
        marks = labels.reshape(rows, classes)
        is_one_hot = np.array_equal(marks, marks.argmax(axis=1)[:, None] == np.arange(classes))
        labels = marks.argmax(axis=1) if is_one_hot else labels
    if labels.dtype.kind not in "biuf" or labels.size != rows:
        wanted = f"{count:,} samples" + f" of {each:,} rows" * (each > 1)
        found = f"{labels.dtype.name}{list(labels.shape)}"
        raise InputError(f"it must have the number of a class for each of {wanted}, not {found}")
    labels = labels.ravel()
    for at in np.flatnonzero(~np.isin(labels, np.arange(min(classes, 2**24))))[:1]:
        raise InputError(
            f"sample {at // each} has the class {labels[at]}, but the output {name!r} "
            f"has the classes 0 to {classes - 1:,}"
        )
    return labels.astype(np.int64), classes


def _batched(samples: Samples | None, batch: int) -> Samples | None:
    """Return the samples in batches, repeated from the first until they fill the last."""
    if samples is None or batch == 1:
        return samples
    taken = np.arange(round_up(samples.count, batch)) % samples.count
    stacked = {
        name: x[taken].reshape(-1, batch * x.shape[1], *x.shape[2:])
        for name, x in samples.stacked.items()
    }
    return Samples(stacked, len(taken) // batch, batched=True)


def run_quickly(workload: Workload, samples: Sequence[Sample]) -> Iterator[Mapping[str, Array]]:
    """Yield each sample's outputs: from a compiled backend, unless NumPy would be done sooner."""
    varying = [call for call in workload.calls if not workload.is_fixed(call)]
    elements = sum(workload.spec(call.results[0].tensor).size for call in varying)
    work = len(samples) * (workload.macs + _OPERATION * len(varying) + _ELEMENT * elements)
    is_dense = not workload.defaults
    if not (work >= _WORTH_COMPILING and is_dense and is_compiled(plan := software_plan(workload))):
        yield from in_numpy(workload, samples)
        return
    schedule = compiled(plan, "auto")
    count = max(_CHUNK_BYTES // sum(spec.bytes for spec in workload.outputs.values()), 1)
    for first in range(0, len(samples), count):
        chunk = samples[first : first + count]
        outputs = schedule._timed({k: np.stack([s[k] for s in chunk]) for k in chunk[0]}).outputs
        named = outputs if isinstance(outputs, dict) else dict.fromkeys(workload.outputs, outputs)
        yield from ({name: named[name][at, ...] for name in named} for at in range(len(chunk)))


def quantization_error(workload: Workload, samples: Iterable[Sample]) -> Error | None:
    """Compare a quantised workload with its float model on the first samples, if it has one."""
    if workload.parent is None:
        return None
    comparison = Comparison(workload.parent, list(islice(samples, MOST_COMPARED)), run_quickly)
    return comparison.error(workload, comparison.results(workload))
