"""Quantising a float workload for an exploration, and saying what that did."""

import os
from pathlib import Path

from codesign.base.errors import located
from codesign.base.files import PathLike, as_path
from codesign.base.progress import notice
from codesign.frontends.einsum import as_input
from codesign.frontends.quantize.calibrated import describe_error, quantization_error, quantized
from codesign.frontends.quantize.not_finite import check_calibration
from codesign.frontends.tensor_files import FROSTT, MATRIX_MARKET
from codesign.ir.parent import SEEDED_SAMPLES
from codesign.ir.samples import Inputs, Samples, only_input, read_samples, seeded_samples
from codesign.ir.workload import Workload

# A model within these is run at once to find its error, though nobody gave samples.
_QUICK_MACS, _QUICK_BYTES = 2**27, 2**26
_LARGE_ERROR = 0.1


def for_hardware(
    workload: Workload, dtype: str, calibrate: Inputs | PathLike
) -> tuple[Workload, dict[str, float] | None]:
    """Return the workload to explore, and its error against the float one if that is known."""
    place = "the calibration samples"
    if isinstance(calibrate, str | os.PathLike):
        place, calibrate = str(calibrate), _read(as_path(calibrate), workload)
    samples = None if calibrate is None else Samples.of(calibrate, workload.inputs)
    if dtype == "none" or (result := quantized(workload, dtype, samples)) is None:
        if samples:
            notice(
                f"{workload.name}: nothing is quantised, so the calibration samples are not used"
            )
        return workload, None
    if samples:
        with located(place):
            check_calibration(workload, samples)
    error = None
    if is_measured := bool(samples or workload.defaults or _is_quick(workload)):
        seeded = seeded_samples(workload.inputs, 1 if workload.defaults else 2, seed=0)
        error = quantization_error(result, samples or seeded)
    basis = f"{SEEDED_SAMPLES} seeded random samples; real data needs --calibrate"
    basis = "its default inputs" if workload.defaults else basis
    basis = f"{samples.count:,} sample{'s' * (samples.count != 1)}" if samples else basis
    notice(f"{workload.name}: quantised to {dtype} for hardware, calibrated on {basis}")
    if error:
        notice(describe_error(error))
    elif not is_measured:
        notice("`run` and `verify` report the error that this makes")
    if error and error["relative_rms"] > _LARGE_ERROR and dtype == "int8":
        notice("that is a large error; more samples or --quantize int16 may lower it")
    return result, error


def _read(path: Path, workload: Workload) -> Inputs:
    if path.suffix.lower() not in (MATRIX_MARKET, FROSTT):
        return read_samples(path, workload.inputs)
    with located(str(path)):
        name = only_input(workload.inputs, compressed=True)
    return {name: as_input(str(path), name, workload.inputs[name])}


def _is_quick(workload: Workload) -> bool:
    size = sum(workload.spec(tensor).bytes for tensor in workload.graph.tensors)
    return not workload.folded.deferred and workload.macs <= _QUICK_MACS and size <= _QUICK_BYTES
