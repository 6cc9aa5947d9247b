"""Running a schedule's CUDA C on a device."""

from collections.abc import Callable, Mapping

import numpy as np

from codesign.base.arrays import Array
from codesign.gpu.codegen import MAX_GRID, CudaProgram, generate
from codesign.gpu.devices import Device
from codesign.schedule.plan import Plan

_BATCH_BYTES = 2**28


class Runner:
    """Compiles, and copies the constants over, once."""

    def __init__(self, plan: Plan, open_device: Callable[[CudaProgram], Device]) -> None:
        self._plan = plan
        self._program = generate(plan)
        self._device = open_device(self._program)
        mapping = plan.mapping
        read = {tensor for step in plan.steps for tensor in step.operands}
        self._constants = {t: self._device.upload(mapping.folded[t]) for t in read & mapping.fixed}
        self._results = {t: mapping.spec(t) for step in plan.steps for t in step.results}
        sample_bytes = sum(s.bytes for s in (*self._results.values(), *mapping.inputs.values()))
        self.batch = max(1, min(MAX_GRID, _BATCH_BYTES // max(1, sample_bytes)))

    def __call__(self, inputs: Mapping[str, Array], count: int) -> dict[str, Array]:
        """Outputs by name, for `count` samples along the first axis: `batch` at most."""
        device, plan = self._device, self._plan
        buffers = self._constants | {
            key: device.upload(inputs[name]) for name, key in plan.inputs.items()
        }
        for tensor, spec in self._results.items():
            buffers[tensor] = device.allocate((count, *spec.shape), spec.dtype)
        for launch in self._program.launches:
            device.launch(launch.name, launch.grid(count), [buffers[t] for t in launch.tensors])

        def output(tensor: str) -> Array:
            if tensor in plan.mapping.fixed:
                return np.stack([plan.mapping.folded[tensor]] * count)
            return device.download(buffers[tensor])

        shapes = {name: (count, *spec.shape) for name, spec in plan.mapping.outputs.items()}
        return {name: output(tensor).reshape(shapes[name]) for name, tensor in plan.outputs.items()}
