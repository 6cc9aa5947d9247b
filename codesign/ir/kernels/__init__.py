"""The built-in kernels. Each one's `evaluate` is the definition that every backend must match."""

from codesign.ir.kernels import (
    arithmetic,
    coding,
    functions,
    layout,
    quantized,
    rows,
    seeded,
    softmax,
    windows,
)
from codesign.ir.kernels.base import Kernel

KERNELS: dict[str, type[Kernel]] = {
    kernel.NAME: kernel
    for module in (arithmetic, coding, functions, layout, quantized, rows, seeded, softmax, windows)
    for kernel in vars(module).values()
    if isinstance(kernel, type) and issubclass(kernel, Kernel) and hasattr(kernel, "NAME")
}
