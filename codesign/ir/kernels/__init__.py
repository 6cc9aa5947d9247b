"""The built-in kernels. Each one's `evaluate` is the definition that every backend must match."""

from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Concat, Pad, Reshape, Slice, Split, Transpose
from codesign.ir.kernels.quantized import Dequantize, Lookup, Multiply, Quantize, ScaledAdd
from codesign.ir.kernels.softmax import FixedSoftmax, Softmax
from codesign.ir.kernels.windows import Conv, Pool

KERNELS: dict[str, type[Kernel]] = {
    kernel.NAME: kernel
    for kernel in (
        *(Matmul, Bias, Add, Relu, Clamp, Requantize),
        *(ScaledAdd, Multiply, Lookup, Quantize, Dequantize),
        *(Conv, Pool, Softmax, FixedSoftmax),
        *(Reshape, Transpose, Slice, Concat, Pad, Split),
    )
}
