"""Running many samples on a real accelerator, with the host's work overlapped."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codesign.api.backends import MAX_THREADS
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.frontends.quantize.not_finite import notice_encoded_inputs
from codesign.ir.kernels.base import require
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.ir.sparse.tensor import Sparse, SparseSpec, unpacked
from codesign.schedule.checked import checked_program
from codesign.schedule.plan import Plan
from codesign.schedule.program import HostCall, Stored
from codesign.schedule.scheduler import Launch
from codesign.software.launcher.tasks import TaskId, execute


def drive(
    plan: Plan,
    inputs: Inputs,
    start: Callable[[Any, int, int], object],
    allocate: Callable[[int], Any] | None,
    threads: int,
) -> Outputs:
    threads = Table({"threads": threads}, "drive", ["threads"]).integer("threads", 1, MAX_THREADS)
    samples = Samples.of(inputs, plan.mapping.inputs)
    notice_encoded_inputs(plan.mapping, inputs)
    for name, array in samples.stacked.items():
        if array.dtype == object and len(set(array)) > 1:
            raise InputError(f"a memory image holds {name}, so give one for all samples")
    plan = plan.for_sample(samples.sample(0))
    phases = _Phases(plan, samples, start, allocate or (lambda size: np.empty(size, np.uint8)))
    execute(phases, threads)
    return samples.shaped(phases.outputs)


class _Phases:
    """A task is (sample, phase). Before the first phase the sample gets an image, and after the
    last it hands that on, so the weights are written once for each sample in flight."""

    def __init__(
        self,
        plan: Plan,
        samples: Samples,
        start: Callable[[Any, int, int], object],
        allocate: Callable[[int], Any],
    ) -> None:
        self._program = program = checked_program(plan)
        self._contents = np.frombuffer(program.image.contents, np.uint8)
        self._samples, self._start, self._allocate = samples, start, allocate
        self._preload = program.preload
        self._phases = dict(enumerate(program.phases, 1))
        self._images: dict[int, Any] = {}
        self._spare: list[Any] = []
        self.outputs = {
            name: np.empty(samples.count, object)
            if isinstance(spec, SparseSpec)
            else np.empty((samples.count, *spec.shape), spec.dtype)
            for name, (_, spec) in program.outputs.items()
        }

    def sources(self) -> Iterator[TaskId]:
        return ((sample, 0) for sample in range(self._samples.count))

    def successors(self, task: TaskId) -> list[TaskId]:
        return [(task[0], task[1] + 1)] if task[1] <= len(self._phases) else []

    def predecessors(self, task: TaskId) -> int:
        return 1

    def is_exclusive(self, task: TaskId) -> bool:
        return isinstance(self._phases.get(task[1]), Launch)

    def run(self, task: TaskId) -> None:
        sample, phase = task[0], self._phases.get(task[1])
        if not task[1]:
            self._images[sample] = image = self._image()
            for name, stored in self._program.inputs.items():
                _view(image, stored)[...] = self._samples.stacked[name][sample]
            return
        image = self._images[sample]
        if isinstance(phase, Launch):
            if preload := self._preload:
                self._start(image, preload.entry, preload.entry_bytes)
                self._preload = None
            self._start(image, phase.entry, phase.entry_bytes)
        elif isinstance(phase, HostCall):
            with np.errstate(all="ignore"):
                results = phase.kernel.evaluate(*(_view(image, each) for each in phase.operands))
            for (offset, spec), result in zip(phase.results, results, strict=True):
                np.frombuffer(image, np.uint8, spec.bytes, offset)[:] = memoryview(result.tobytes())
        else:
            for name, stored in self._program.outputs.items():
                self.outputs[name][sample] = _view(image, stored)
            self._spare.append(self._images.pop(sample))

    def _image(self) -> Any:
        try:
            return self._spare.pop()
        except IndexError:
            image = self._allocate(len(self._contents))
        buffer = np.frombuffer(image, np.uint8)
        fits = len(buffer) >= len(self._contents) and buffer.flags.writeable
        require(fits, f"allocate must give a writable buffer of {len(self._contents):,} bytes")
        buffer[: len(self._contents)] = self._contents
        return image


def _view(image: Any, stored: Stored) -> Any:
    """Return a tensor in the image. A compressed one has the program's pattern."""
    tensor = unpacked(image, spec := stored.spec, stored.offset)
    return Sparse(spec.pattern, tensor.values) if isinstance(spec, SparseSpec) else tensor
