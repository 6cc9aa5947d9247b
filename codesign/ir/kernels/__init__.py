"""The built-in kernels. Each one's `evaluate` is the definition that every backend must match."""

from codesign.ir.kernels import (
    arithmetic,
    coding,
    constants,
    functions,
    indexed,
    layout,
    quantized,
    rows,
    windows,
)
from codesign.ir.kernels.base import Kernel

_MODULES = arithmetic, coding, constants, functions, indexed, layout, quantized, rows, windows

KERNELS: dict[str, type[Kernel]] = {
    kernel.NAME: kernel
    for module in _MODULES
    for kernel in vars(module).values()
    if isinstance(kernel, type) and issubclass(kernel, Kernel) and hasattr(kernel, "NAME")
}

# Those that plugins have added, by name.
ADDED: dict[str, type[Kernel]] = {}
