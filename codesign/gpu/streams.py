"""The parts of a statement, each on a thread of a GPU."""

from collections.abc import Sequence
from typing import Any

from codesign.base.numbers import ceil_div
from codesign.gpu.devices import Device, Signature
from codesign.software.launcher.cuda import KernelCall
from codesign.software.streams.kernel import Parts, helpers

THREADS = 128
_MOST_PARTS = 2**20


def source(parts: Parts) -> str:
    arrays = "".join(f"{type}* {name}, " for name, type in parts.parameters.items())
    kernel = (
        f'extern "C" __global__ void run({arrays}wide parts) {{\n'
        "  const wide part = (wide)blockIdx.x * blockDim.x + threadIdx.x;\n"
        f"  if (part < parts) run_part({', '.join(parts.parameters)}, part);\n}}\n"
    )
    return helpers() + parts.source(simd=False) + kernel


class GpuParts:
    def __init__(self, parts: Parts, device: Device) -> None:
        device.load(source(parts), {"run": Signature(len(parts.parameters) + 1, False)})
        self._device = device

    def most_parts(self, steps: float, *, own_memory: bool) -> int:
        return _MOST_PARTS

    def __call__(self, arrays: Sequence[Any], count: int) -> None:
        blocks = ceil_div(count, THREADS)
        self._device.run([KernelCall("run", blocks, THREADS, tuple(arrays), count)])
