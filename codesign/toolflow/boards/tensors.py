"""A bundle's inputs and outputs as NumPy arrays, by their places in its program.json.

A board's project has a copy of this file, so it imports nothing of codesign's.
"""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np


class Tensors:
    def __init__(self, bundle: Path) -> None:
        program = json.loads((bundle / "program.json").read_text(encoding="utf-8"))
        self._inputs, self._outputs = program["inputs"], program["outputs"]
        for name, tensor in (*self._inputs.items(), *self._outputs.items()):
            if "arrays" in tensor:
                raise ValueError(
                    f"{name!r} is compressed, so it needs the C driver's own interface"
                )

    def run(
        self,
        inputs: Any,
        write: Callable[[int, bytes], object],
        compute: Callable[[], object],
        read: Callable[[int, int], bytes],
    ) -> Any:
        """Write each sample into the memory image, compute, and read its outputs.

        `inputs` is an array, or a mapping of arrays by name. Each has its tensor's shape, or that
        with an axis of samples in front. The outputs are an array if there is one, and otherwise a
        dictionary. They have an axis of samples if the inputs do.
        """
        stacks, is_stacked = self._stacks(inputs)
        found: dict[str, list[Any]] = {name: [] for name in self._outputs}
        for sample in zip(*stacks.values(), strict=True) if stacks else [()]:
            for name, values in zip(stacks, sample, strict=True):
                write(self._inputs[name]["offset"], values.tobytes())
            compute()
            for name, tensor in self._outputs.items():
                dtype, shape = np.dtype(tensor["dtype"]), tensor["shape"]
                content = read(tensor["offset"], dtype.itemsize * math.prod(shape))
                found[name].append(np.frombuffer(content, dtype).reshape(shape))
        outputs = {k: np.stack(own) if is_stacked else own[0].copy() for k, own in found.items()}
        return outputs if len(outputs) > 1 else outputs.popitem()[1]

    def _stacks(self, inputs: Any) -> tuple[dict[str, Any], bool]:
        """Return each input with an axis of samples, and whether they came with one."""
        named = (
            inputs if isinstance(inputs, Mapping) else dict.fromkeys([*self._inputs][:1], inputs)
        )
        if named.keys() != self._inputs.keys():
            raise ValueError(f"the inputs must be {list(self._inputs)}, by name")
        stacks, counts = {}, set()
        for name, tensor in self._inputs.items():
            given, shape = np.asarray(named[name]), tuple(tensor["shape"])
            if not given.size or shape not in (given.shape, given.shape[1:]):
                raise ValueError(f"{name!r} has the shape {given.shape}, not {shape} or a stack")
            values = given.astype(tensor["dtype"])
            if values.dtype.kind != "f" and not np.array_equal(values, given):
                raise ValueError(f"{name!r} has values that {tensor['dtype']} cannot hold")
            stacks[name] = values.reshape(-1, *shape)
            counts.add(None if given.shape == shape else len(given))
        if len(counts) > 1:
            raise ValueError("the inputs have different numbers of samples")
        return stacks, any(counts)


def load_inputs(path: Path) -> Any:
    loaded = np.load(path, allow_pickle=False)
    return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def save_outputs(path: Path, outputs: Any) -> None:
    if isinstance(outputs, Mapping):
        np.savez(path, **outputs)
    else:
        np.save(path, outputs)
