"""Running nests as CUDA kernels on a device, which keeps the constants and all between."""

from collections.abc import Mapping, Sequence
from typing import Any

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div
from codesign.gpu.codegen import Function
from codesign.gpu.devices import Device, KernelCall, Signature
from codesign.gpu.staging import PACKING_THREADS
from codesign.software.nest import Nest
from codesign.software.walk import linked

_MOST_BLOCKS = 2**31 - 1


class GpuProgram:
    """Nests that are compiled, and whose constants are copied and packed, once."""

    def __init__(self, nests: Sequence[Nest], fixed: Mapping[str, Array], device: Device) -> None:
        functions = list(map(Function, nests))
        texts, names = linked(function.source for function in functions)
        source = "\n".join(texts)
        self._device, self._functions = device, list(zip(functions, names, strict=True))
        kernels = {}
        for function, name in self._functions:
            arguments = len(function.statement.inputs) + 2 + ("w" in function.tiles)
            kernels[name] = Signature(arguments, bool(function.tiles))
            if "w" in function.tiles:
                kernels[f"{name}_pack"] = Signature(3, False)
        device.load(source, kernels)
        read = {each.id for nest in nests for each in nest.statement.inputs if each.fixed}
        self._kept: dict[Any, Any] = {key: device.upload(fixed[key]) for key in sorted(read)}
        self._samples, self._between = 0, dict[Any, Any]()
        packing = ((f, n) for f, n in self._functions if "w" in f.tiles and f.statement.w.fixed)
        device.run([self._pack(function, name, 1, self._kept) for function, name in packing])

    def _pack(self, function: Function, name: str, sets: int, arrays: dict[Any, Any]) -> KernelCall:
        """Return the call that packs the weights of `sets` samples into `arrays[function]`."""
        statement, tile = function.statement, function.tiles["w"]
        size = sets * statement.weight_sets * statement.n * tile.packed_depth
        if function not in arrays:
            arrays[function] = self._device.empty((size,), tile.dtype)
        count, pair = size // tile.chunk, (arrays[statement.w.id], arrays[function])
        blocks = ceil_div(count, PACKING_THREADS)
        return KernelCall(f"{name}_pack", blocks, PACKING_THREADS, pair, count)

    def prepare(self, samples: int) -> None:
        if samples != self._samples:
            self._samples, self._between = samples, {}

    def __call__(self, whole: Mapping[str, Any], samples: int) -> None:
        """Run the nests. `whole` has the inputs and the outputs' arrays on the device, by id."""
        self.prepare(samples)
        arrays, calls = {**self._kept, **self._between, **whole}, []
        for function, name in self._functions:
            statement, packs = function.statement, "w" in function.tiles
            result, spec, _ = statement.result
            if result not in arrays:
                arrays[result] = self._device.empty((samples * spec.size,), spec.dtype)
            if packs and not statement.w.fixed:
                calls.append(self._pack(function, name, samples, arrays))
            keys = (*(each.id for each in statement.inputs), result, *[function] * packs)
            if (blocks := function.blocks(samples)) > _MOST_BLOCKS:
                raise InputError(f"{statement.name}: {blocks:,} blocks are more than a grid has")
            given = tuple(arrays[key] for key in keys)
            calls.append(KernelCall(name, blocks, function.threads, given, samples * statement.m))
        self._between = {k: a for k, a in arrays.items() if k not in self._kept and k not in whole}
        self._device.run(calls)
