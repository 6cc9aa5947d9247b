"""A float workload made ready for hardware, and how far that moves its results."""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.progress import notice, progress
from codesign.frontends.quantize.floats import Floats
from codesign.frontends.quantize.indexed import quantized_einsum
from codesign.frontends.quantize.integers import in_integers, pays_in_integers
from codesign.frontends.quantize.not_finite import spoilt_product
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.parent import calibrate
from codesign.ir.samples import Samples, seeded_samples
from codesign.ir.sparse.tensor import values_of
from codesign.ir.workload import Workload

TYPES = ("int8", "int16")
MOST_COMPARED = 64  # samples


def quantized(workload: Workload, dtype: str, samples: Samples | None) -> Workload | None:
    """Return the workload in integers, or None if it has no float work that hardware could take.

    Given `samples` are calibrated on at once, and kept in its data. Without them, seeded ones are
    used when values are first needed.
    """
    if workload.defaults or any(call.kernel.TAKES_SPARSE for call in workload.calls):
        return quantized_einsum(workload, dtype, samples or seeded_samples(workload.inputs, 1))
    floating = (c for c in workload.calls if c.specs and c.specs[0].dtype == "float32")
    if workload.inherited or not any(not workload.is_fixed(call) for call in floating):
        return None
    floats = Floats(simplified(workload, to_quantize=True))
    varying = (op for op in floats.ops if op.result not in floats.fixed)
    if not any(
        floats.spec(op.result).dtype == "float32" and pays_in_integers(floats, op) for op in varying
    ):
        return None
    result = in_integers(floats.workload, dtype)
    if not result.inherited:
        return None
    if samples is None:
        return result
    kept = {f"samples:{number}": array for number, array in enumerate(samples.stacked.values())}
    ranges = calibrate(result.inherited.values(), map(floats.workload.trace, samples))
    return Workload(result.name, result.graph, {**result.data, **ranges, **kept}, result.parent)


def quantization_error(
    workload: Workload, samples: Iterable[Mapping[str, Array]]
) -> dict[str, float] | None:
    """Compare with the float model on the first samples. Return the greatest difference, the RMS of
    the differences over that of the values, and the share of rows whose greatest is unchanged.

    What no integers could match is left out, with a notice: samples in which the float model
    multiplies NaN or infinity, and outputs that are not finite. If nothing is left, return None.
    """
    if (model := workload.parent) is None:
        return None
    worst = noise = signal = agreed = rows = 0.0
    count, faults = 0, list[str]()
    with progress("comparing with the float model"):
        for number, sample in enumerate(islice(samples, MOST_COMPARED)):
            values = model.trace(sample)
            if fault := spoilt_product(model, values):
                faults.append(f"sample {number}, in which {fault}")
                continue
            count += 1
            got = workload.named_outputs(workload.trace(sample))
            wanted = model.named_outputs(values)
            for name in wanted:
                ours, exact = (
                    np.atleast_1d(values_of(each[name])).astype(float) for each in (got, wanted)
                )
                finite = np.isfinite(exact) & np.isfinite(ours)
                for whose, each in (("float", exact), ("quantised", ours)):
                    if found := not_finite(np.where(ours == exact, 0, each)):
                        faults.append(
                            f"the {whose} model's {found} in the output {name!r} of sample {number}"
                        )
                if not finite.any():
                    continue
                tops = (np.where(finite, each, -np.inf).argmax(axis=-1) for each in (ours, exact))
                alike = np.equal(*tops)
                ours, exact = ours[finite], exact[finite]
                worst = max(worst, abs(ours - exact).max())
                noise, signal = noise + np.sum((ours - exact) ** 2), signal + np.sum(exact**2)
                agreed, rows = agreed + np.sum(alike), rows + np.size(alike)
    if faults:
        others = f"; and {len(faults) - 1:,} more like it" * (len(faults) > 1)
        notice(f"{workload.name}: the quantisation error leaves out {faults[0]}{others}")
        if not rows:
            return None
    figures = {
        "max_abs": worst,
        "relative_rms": (noise / (signal or 1)) ** 0.5,
    }
    figures |= {} if workload.defaults else {"same_top": agreed / rows}
    return {"samples": count, **{name: float(f"{size:.4g}") for name, size in figures.items()}}


def describe_error(error: Mapping[str, float]) -> str:
    return (
        f"against the float model on {error['samples']:,} sample{'s' * (error['samples'] != 1)}: "
        f"{error['relative_rms']:.2%} RMS error, at most {error['max_abs']:.3g}"
    ) + (
        f"; the top answer is the same in {error['same_top']:.1%} of rows"
        if "same_top" in error
        else ""
    )
