"""NaN and infinity in the samples of a model that is quantised.

Integers hold neither. An infinity is harmless in a mask, a pad or a bound, where saturating it has
the same effect, so it counts as a fault only once it reaches a product.
"""

from collections.abc import Mapping

import numpy as np

from codesign.base.arrays import Array, not_finite
from codesign.base.progress import notice
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.coding import Encode, EncodeInput
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.indexed import Einsum, Recode
from codesign.ir.kernels.quantized import Quantize
from codesign.ir.kernels.rows import Normalize
from codesign.ir.kernels.windows import Conv
from codesign.ir.samples import BadSamples, Inputs, Samples
from codesign.ir.sparse.tensor import values_of
from codesign.ir.workload import Workload


def check_calibration(model: Workload, samples: Samples) -> None:
    """Refuse samples that have a NaN, or an infinity that the float `model` goes on to multiply."""
    for number, sample in enumerate(samples):
        for name, tensor in sample.items():
            if not (found := not_finite(values_of(tensor))):
                continue
            nan = not_finite(values_of(tensor), allow_infinity=True)
            if nan or spoilt_product(model, model.trace(sample)):
                raise BadSamples(
                    f"sample {number} of the input {name!r} has {nan or found}; "
                    "no scale can be calibrated on that"
                )


def spoilt_product(model: Workload, values: Mapping[str, Array]) -> str | None:
    """Say where a NaN or an infinity arose that spoils a product or a norm, or return None.

    `values` is the trace of one sample through the float `model`.
    """

    def fault(tensor: str) -> str | None:
        return not_finite(values_of(values[tensor]))

    calls = [call for call in model.calls if not model.is_fixed(call)]
    products = (
        call for call in calls if isinstance(call.kernel, Matmul | Conv | Normalize | Einsum)
    )
    tensor = next(filter(fault, (call.results[0].tensor for call in products)), None)
    if tensor is None:
        return None
    makers = {write.tensor: call for call in calls for write in call.results}
    while maker := makers.pop(tensor, None):
        operands = (read.tensor for read in maker.operands if read.tensor not in model.fixed)
        if (earlier := next(filter(fault, operands), None)) is None:
            return f"{maker.operation.name} gives {fault(tensor)}"
        tensor = earlier
    names = {key: name for name, key in model.input_ids.items()}
    return f"the input {names.get(tensor, tensor)!r} has {fault(tensor)}"


def notice_encoded_inputs(mapping: Workload, inputs: Inputs) -> None:
    """Give a notice of a NaN or an infinity in float inputs that `mapping` turns into integers.

    Only NumPy arrays are searched, so that inputs on a GPU are not waited for.
    """
    named = inputs if isinstance(inputs, Mapping) else {"": inputs}
    for name, array in named.items():
        found = isinstance(array, np.ndarray) and not_finite(array)
        if found and any(map(_encodes, mapping.calls)):
            notice(
                f"{mapping.name}: the input{f' {name!r}' * bool(name)} has {found}; quantised "
                "operations saturate an infinity, and take NaN as an ordinary number"
            )


def _encodes(call: Call) -> bool:
    stages = (stage for stage, _ in share_operands(call.kernel, call.operands))
    return any(
        isinstance(stage, Encode | EncodeInput | Quantize)
        or (isinstance(stage, Recode) and stage.dtype != "float32")
        for stage in stages
    )
