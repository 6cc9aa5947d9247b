"""Running nests as CUDA kernels on a device, which keeps the constants and all between."""

from collections.abc import Mapping, Sequence
from typing import Any

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div
from codesign.gpu.codegen import Function
from codesign.gpu.devices import Device, Entry, Launch
from codesign.gpu.staging import PACKING_THREADS
from codesign.ir.kernels.base import require
from codesign.software.nest import Nest
from codesign.software.walk import linked

_MOST_BLOCKS = 2**31 - 1


def entries(functions: Sequence[Function], names: Sequence[str]) -> dict[str, Entry]:
    found = {}
    for function, name in zip(functions, names, strict=True):
        packs = "w" in function.tiles
        found[name] = Entry(len(function.statement.inputs) + 2 + packs, bool(function.tiles))
        found |= {f"{name}_pack": Entry(3, False)} if packs else {}
    return found


class GpuProgram:
    """Compiles, and copies and packs the constants, once."""

    def __init__(
        self, nests: Sequence[Nest], constants: Mapping[str, Array], device: Device
    ) -> None:
        functions = list(map(Function, nests))
        source, names = linked(function.source for function in functions)
        device.load(source, entries(functions, names))
        self._device, self._functions = device, list(zip(functions, names, strict=True))
        fixed = {each.id for nest in nests for each in nest.statement.inputs if each.fixed}
        self._kept: dict[Any, Any] = {key: device.upload(constants[key]) for key in sorted(fixed)}
        self._samples, self._between = 0, dict[Any, Any]()
        device.run([self._pack(f, name, 1, self._kept) for f, name in self._packing(fixed=True)])

    def _packing(self, *, fixed: bool) -> list[tuple[Function, str]]:
        return [
            (f, n) for f, n in self._functions if "w" in f.tiles and f.statement.w.fixed == fixed
        ]

    def _pack(self, function: Function, name: str, samples: int, arrays: dict[Any, Any]) -> Launch:
        statement, tile = function.statement, function.tiles["w"]
        size = samples * statement.weight_sets * statement.n * tile.packed_depth
        if function not in arrays:
            arrays[function] = self._device.empty((size,), tile.dtype)
        count, pair = size // tile.chunk, (arrays[statement.w.id], arrays[function])
        return Launch(
            f"{name}_pack", int(ceil_div(count, PACKING_THREADS)), PACKING_THREADS, pair, count
        )

    def prepare(self, samples: int) -> None:
        if samples != self._samples:
            self._samples, self._between = samples, {}

    def __call__(self, whole: Mapping[str, Any], samples: int) -> None:
        """`whole` has the inputs, and room for the outputs, on the device by tensor id."""
        self.prepare(samples)
        arrays, launches = {**self._kept, **self._between, **whole}, []
        for function, name in self._functions:
            statement, packs = function.statement, "w" in function.tiles
            if (result := statement.result).id not in arrays:
                arrays[result.id] = self._device.empty(
                    (samples * result.spec.size,), result.spec.dtype
                )
            if packs and not statement.w.fixed:
                launches.append(self._pack(function, name, samples, arrays))
            keys = (*(each.id for each in statement.inputs), result.id, *[function] * packs)
            blocks = function.blocks(samples)
            require(
                blocks <= _MOST_BLOCKS,
                f"{statement.name}: {blocks:,} blocks are more than a grid has",
            )
            given = tuple(arrays[key] for key in keys)
            launches.append(Launch(name, blocks, function.threads, given, samples * statement.m))
        self._between = {k: a for k, a in arrays.items() if k not in self._kept and k not in whole}
        self._device.run(launches)
