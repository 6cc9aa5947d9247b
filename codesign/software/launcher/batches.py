"""Running many samples through a program, as many at a time as memory allows."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .cuda import Memory, is_on_gpu
from .kernels import Array

Program = Callable[[Mapping[str, Any], int], None]


class Port(NamedTuple):
    """An input or an output: the key of its tensor, and one sample's shape and type."""

    key: str
    shape: Sequence[int]
    dtype: str


class Ports(NamedTuple):
    """A model's `inputs` and `outputs` by name, and the most samples of one `batch`.

    An output that no kernel computes is an input, or else a constant.
    """

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    batch: int


class Batches:
    """Runs a program whose arrays are in some memory, which `is_host` if it is NumPy's own."""

    def __init__(
        self,
        ports: Ports,
        program: Program,
        memory: Memory,
        constants: Mapping[str, Array],
        *,
        is_host: bool,
    ) -> None:
        self._ports, self.program, self._memory, self._is_host = ports, program, memory, is_host
        self._constants, self._running = constants, threading.Lock()
        given = {port.key for port in ports.inputs.values()}.union(constants)
        # Where several outputs are one tensor, the kernel writes the last of them.
        self._written = {p.key: name for name, p in ports.outputs.items() if p.key not in given}

    def __call__(self, inputs: Mapping[str, Any], count: int) -> tuple[dict[str, Any], list[float]]:
        """Return the outputs, and the seconds for a sample in each batch.

        All arrays have a leading axis of `count` samples. Outputs stay on an input's GPU.
        """
        ports, memory, times = self._ports, self._memory, []
        stays = not self._is_host and any(map(is_on_gpu, inputs.values()))
        # Where the backend's memory is where the results go, it writes them in their places.
        is_direct = stays or self._is_host
        make = memory.empty if is_direct else np.empty
        outputs = {name: make((count, *p.shape), p.dtype) for name, p in ports.outputs.items()}
        with self._running:
            for first in range(0, count, ports.batch):
                part, began = slice(first, first + ports.batch), time.perf_counter()
                whole = {p.key: memory.upload(inputs[k][part]) for k, p in ports.inputs.items()}
                for key, name in self._written.items():
                    out = outputs[name][part]
                    whole[key] = out if is_direct else memory.empty(out.shape, out.dtype.name)
                self.program(whole, samples := min(ports.batch, count - first))
                for name, port in ports.outputs.items():
                    if not is_direct or self._written.get(port.key) != name:
                        self._copy(outputs[name][part], whole, port.key, stays=stays)
                times.append((time.perf_counter() - began) / samples)
        return outputs, times

    def _copy(self, out: Any, whole: Mapping[str, Any], key: str, *, stays: bool) -> None:
        if key in whole:
            made = whole[key] if stays else self._memory.download(whole[key])
            out[...] = made.reshape(out.shape)
        else:
            constant = self._constants[key].reshape(out.shape[1:])
            out[...] = self._memory.upload(constant) if stays else constant
