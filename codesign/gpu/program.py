"""Some nests as the launcher takes them: their CUDA C, a table of kernels, and the constants."""

import math
from collections.abc import Mapping, Sequence

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.gpu.codegen import Function, header
from codesign.gpu.devices import Device, Signature
from codesign.software.launcher.cuda import CudaKernel, GpuProgram
from codesign.software.nest import BLOCKS, Nest
from codesign.software.walk import constants_of, linked

_MOST_BLOCKS = 2**31 - 1


class CudaCode:
    """The CUDA C of some nests. `fixed` has the values of their constant tensors."""

    def __init__(self, nests: Sequence[Nest], fixed: Mapping[str, Array]) -> None:
        self._nests, self._fixed, self._functions = nests, fixed, list(map(Function, nests))
        self._texts, self._names = linked(function.source for function in self._functions)

    @property
    def source(self) -> str:
        return header(emulated=False) + "\n".join(self._texts)

    @property
    def kernels(self) -> list[CudaKernel]:
        return list(map(_row, self._functions, self._names))

    @property
    def constants(self) -> dict[str, Array]:
        return constants_of(self._nests, self._fixed)

    def program(self, device: Device) -> GpuProgram:
        kernels, signatures = self.kernels, {}
        for kernel, function in zip(kernels, self._functions, strict=True):
            signatures[kernel.function] = Signature(len(kernel.arrays) + 1, bool(function.tiles))
            if kernel.packs:
                signatures[f"{kernel.function}_pack"] = Signature(3, False)
        device.load("\n".join(self._texts), signatures)
        return GpuProgram(kernels, self.constants, device)


def _row(function: Function, name: str) -> CudaKernel:
    statement, nest, result = function.statement, function.nest, function.statement.result
    arrays, packs = [each.id for each in (*statement.inputs, result)], None
    if tile := function.tiles.get("w"):
        arrays.append(packed := f"weights of {result.id}")
        size = statement.weight_sets * statement.n * tile.packed_depth
        packs = statement.w.id, packed, tile.dtype, size
    trips = {loop: nest.trips(loop) for loop in nest.loops if loop.mark == BLOCKS}
    steps = [loop.step for loop, count in trips.items() if count is None]
    grid = function.threads, math.prod(filter(None, trips.values())), statement.batch or 0, steps
    row = CudaKernel(
        name, arrays, result.id, result.spec.dtype, statement.m, statement.n, *grid, packs
    )
    # A batch of several samples has far too few elements to pass this.
    if (blocks := row.grid(1)) > _MOST_BLOCKS:
        raise InputError(f"{statement.name}: {blocks:,} blocks are more than a grid has")
    return row
