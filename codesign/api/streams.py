"""Running a plan that has index notation in it, step by step, as compiled streams."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from codesign.api.backends import Backend, Cpu, Cuda
from codesign.api.loops import Run, Schedule, schedule_of
from codesign.base.errors import InputError, located
from codesign.base.numbers import ceil_div
from codesign.gpu import streams as on_gpu
from codesign.gpu.codegen import header
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.indexed import Einsum, Indexed
from codesign.ir.samples import Inputs, Samples
from codesign.ir.sparse.convert import shaped, stored
from codesign.ir.sparse.nests import nest_lines
from codesign.ir.sparse.tensor import (
    MAX_STORED,
    Format,
    Level,
    Pattern,
    Sparse,
    SparseSpec,
    format_of,
)
from codesign.schedule.plan import Plan
from codesign.schedule.steps import Step
from codesign.search.on_cpu import software_plan
from codesign.software.cpu import streams as on_cpu
from codesign.software.launcher.cuda import Memory, is_on_gpu
from codesign.software.launcher.kernels import HostMemory
from codesign.software.nest import Nest
from codesign.software.streams.kernel import Parts

_MOST_PRIVATE = 2**24  # elements of all the parts' own copies or workspaces
_MUCH_FULLER = 16
_WORTH_A_COPY = 2  # reads of each element, for an operand to be transposed first


def has_streams(plan: Plan) -> bool:
    return any(isinstance(step.kernel, Indexed) for step in plan.steps)


class StreamSchedule(Schedule):
    """Its loops follow from its expression and its formats, so it has no nests to change."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._plan, self._backend, self._nests = plan, backend, ()
        self._device: Memory | None = None
        self._fuller: dict[tuple[int, ...], StreamSchedule] = {}
        self._statements = {
            s.operation: _Statement(s.kernel, s.specs, backend)
            for s in plan.steps
            if isinstance(s.kernel, Einsum)
        }

    @property
    def source(self) -> str:
        return "\n".join(each.source for each in self._statements.values())

    def __str__(self) -> str:
        kernels = (step.kernel for step in self._plan.steps if isinstance(step.kernel, Einsum))
        return "".join(f"{line}\n" for kernel in kernels for line in nest_lines(kernel.nest))

    def _files(self) -> dict[str, bytes]:
        raise InputError(
            f"{self._plan.mapping.name}: index notation cannot be exported, since its kernels "
            "follow from the patterns of the tensors that it is given"
        )

    def _nest(self, operation: str) -> Nest:
        raise InputError(
            "the loops of index notation follow from its formats; no step changes them"
        )

    @cached_property
    def _calls(self) -> list[Callable[..., Sequence[Any]]]:
        self._plan.mapping.check_sizes()
        return list(map(self._call, self._plan.steps))

    def _call(self, step: Step) -> Callable[..., Sequence[Any]]:
        if statement := self._statements.get(step.operation):
            return statement.compiled()
        if isinstance(step.kernel, Indexed):
            return _Remembering(partial(_on_host, step.kernel))
        draft = Draft()
        fixed, names = self._plan.mapping.folded, [f"x{i}" for i in range(len(step.specs))]
        operands = [
            draft.constant(fixed[key].reshape(spec.shape))
            if key in fixed
            else draft.input(name, spec)
            for name, key, spec in zip(names, step.operands, step.specs, strict=True)
        ]
        for position, result in enumerate(draft.apply(step.kernel, operands, step.name)):
            draft.output(f"y{position}", result)
        alone = schedule_of(Plan(draft.finish(step.name), None), self._backend)

        def run(*values: Any) -> list[Any]:
            given = {k: v for k, v in zip(names, values, strict=True) if k in draft.ports["input"]}
            return list(made.values()) if isinstance(made := alone.run(given), dict) else [made]

        return run

    @cached_property
    def _specs(self) -> tuple[dict[str, Spec], dict[str, Spec]]:
        return self._plan.mapping.inputs, self._plan.mapping.outputs

    @cached_property
    def _statements_give_all(self) -> bool:
        """Whether no output is an input, a constant or another, which a user might write over."""
        made = {s.results[0] for s in self._plan.steps if s.operation in self._statements}
        return len(made.intersection(self._plan.outputs.values())) == len(self._plan.outputs)

    @cached_property
    def _entries(self) -> dict[str, int]:
        """The number of entries in each default input, for which the loops were chosen."""
        specs = self._specs[0].items()
        return {k: int(s.pattern.expected[-1]) for k, s in specs if isinstance(s, SparseSpec)}

    def _suited(self, sample: Mapping[str, Any]) -> "StreamSchedule":
        """Return a schedule for a sample. Loops for a sparser matrix may take quadratic time."""
        growth = tuple(
            int(math.log((len(sample[name].values) + 1) / (entries + 1), _MUCH_FULLER))
            for name, entries in self._entries.items()
        )
        if max(growth, default=0) < 1:
            return self
        if growth not in self._fuller:
            plan = software_plan(self._plan.untagged.for_sample(sample))
            self._fuller[growth] = StreamSchedule(plan, self._backend)
        return self._fuller[growth]

    def _placed(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Return the tensors with all the dense ones on the GPU."""
        assert isinstance(self._backend, Cuda)
        device = self._device = self._device or self._backend.device()
        return {k: t if isinstance(t, Sparse) else device.upload(t) for k, t in tensors.items()}

    def _timed(self, inputs: Inputs) -> Run:
        samples = Samples.of(inputs, self._specs[0], self._backend.array)
        results, times, fresh = [], [], True
        for sample in samples:
            own = self._suited(sample)
            plan, calls, fresh = own._plan, own._calls, fresh and own._statements_give_all
            began, values = time.perf_counter(), plan.mapping.values_with(sample)
            for step, call in zip(plan.steps, calls, strict=True):
                operands = map(shaped, map(values.__getitem__, step.operands), step.specs)
                with located(f"{plan.mapping.name}: {step.name}"), np.errstate(all="ignore"):
                    values.update(zip(step.results, call(*operands), strict=True))
            made = {k: shaped(values[key], self._specs[1][k]) for k, key in plan.outputs.items()}
            results.append(self._placed(made) if any(map(is_on_gpu, sample.values())) else made)
            times.append(time.perf_counter() - began)
        outputs = samples.gather(results, fresh=fresh)
        return Run(outputs, self.backend, samples.count, statistics.median(times))


def _on_host(kernel: Kernel, tensor: Any) -> Any:
    return kernel.evaluate(tensor.get() if is_on_gpu(tensor) else tensor)


class _Remembering:
    """A compressed tensor never changes, so what was made of the last one serves again."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make = make
        self._last: tuple[Any, Any] = None, None

    def __call__(self, tensor: Any) -> Any:
        if not isinstance(tensor, Sparse):
            return self._make(tensor)
        if (last := self._last)[0] is not tensor:
            self._last = last = tensor, self._make(tensor)
        return last[1]


class _Statement:
    def __init__(self, kernel: Einsum, specs: Sequence[Spec], backend: Backend) -> None:
        self._kernel, self._backend = kernel, backend
        self._sizes, self._steps = kernel.sizes(specs), kernel.work(specs).steps
        [self._result] = kernel.infer(*specs)
        self._formats = [self._layout(name, spec) for name, spec in kernel.named(specs).items()]
        shape, axes = self._result.shape, kernel.result_format.axes
        self._row = shape[axes[-1]] if axes else 1
        dtypes, short = [spec.dtype for spec in specs], self._row <= _MOST_PRIVATE
        self._parts = Parts(kernel, self._formats, dtypes, self._result.dtype, short_rows=short)
        self._rows = math.prod(shape) // self._row
        if self._parts.by_rows and self._rows > MAX_STORED:
            stores = f"as {kernel.result_format} it stores {self._rows:,} rows"
            raise InputError(f"{stores}; the limit is {MAX_STORED:,}")

    def _layout(self, name: str, spec: Spec) -> Format:
        """Return an operand's format. A dense one that is read often takes the loops' order."""
        (access, path), *others = (p for p in self._kernel.nest.paths() if p[0].tensor == name)
        format = format_of(spec)
        if isinstance(spec, SparseSpec) or others or self._steps < _WORTH_A_COPY * spec.size:
            return format
        axes = sorted(format.axes, key=lambda axis: path.index(access.indices[axis]))
        return format if axes[-1:] == [*format.axes[-1:]] else Format(format.levels, tuple(axes))

    @property
    def source(self) -> str:
        if isinstance(self._backend, Cpu):
            return on_cpu.source(self._parts, self._backend.compiler.lanes)
        return header(emulated=False) + on_gpu.source(self._parts)

    def compiled(self) -> Callable[..., Sequence[Any]]:
        backend, parts = self._backend, self._parts
        self._call: on_cpu.CpuParts | on_gpu.GpuParts
        self._memory: Memory
        if isinstance(backend, Cpu):
            self._memory = HostMemory()
            self._call = on_cpu.CpuParts(parts, backend.compiler, backend.threads)
        else:
            self._memory = device = backend.device()
            self._call = on_gpu.GpuParts(parts, device)
        own = self._result.size if parts.copies else self._row * parts.workspace
        most = self._call.most_parts(self._steps, own_memory=bool(own))
        # Clearing and adding up the parts' own memory must not outweigh the work.
        most = min(most, int(min(_MOST_PRIVATE, 4 * self._steps) // own)) if own else most
        extent = self._sizes.get(parts.outer or "", 1)
        length = int(ceil_div(extent, max(most, 1)))
        self._count = int(ceil_div(extent, length))
        self._counts = np.zeros(self._count, np.int64)
        sizes = [*map(self._sizes.__getitem__, parts.indices), length]
        self._numbers = self._memory.upload(np.array(sizes, np.int64))
        self._uploads = [_Remembering(partial(self._upload, format)) for format in self._formats]
        return self._run

    def _upload(self, format: Format, tensor: Any) -> list[Any]:
        if isinstance(tensor, Sparse):
            return list(map(self._memory.upload, tensor.arrays.values()))
        return [self._memory.upload(tensor.transpose(format.axes))]

    def _run(self, *operands: Any) -> list[Any]:
        memory, parts, count, dtype = self._memory, self._parts, self._count, self._result.dtype
        pairs = zip(self._uploads, operands, strict=True)
        given, shape = [*(a for up, x in pairs for a in up(x)), self._numbers], self._result.shape
        if not parts.listed:
            out = memory.empty((count if parts.copies else 1, math.prod(shape)), dtype)
            self._call([*given, out], count)
            copies = out if any(map(is_on_gpu, operands)) else memory.download(out)
            return [(copies.sum(axis=0, dtype=dtype) if len(copies) > 1 else copies).reshape(shape)]

        types = ("int32", "int32", dtype) if parts.workspace else ()
        workspace = [memory.empty((count * self._row,), each) for each in types]
        # The last counts mostly hold again, and then one pass does.
        counts, counted = self._counts, memory.empty((count,), "int64")
        while True:
            starts = np.concatenate([[0], np.cumsum(counts)])
            if (total := int(starts[-1])) > MAX_STORED:
                raise InputError(f"its result has {total:,} terms; the limit is {MAX_STORED:,}")
            lists = [memory.empty((total,), t) for t in (dtype, *["int32"] * parts.listed_levels)]
            lists += [
                memory.upload(np.zeros(self._rows + 1, np.int32)) for _ in range(parts.by_rows)
            ]
            results = [lists[0], memory.upload(starts), counted, *lists[1:]]
            self._call([*given, *results, *workspace], count)
            if np.array_equal(counts, counts := memory.download(counted).copy()):
                break
        self._counts, format = counts, self._kernel.result_format
        values, *levels = map(memory.download, lists)
        if parts.by_rows:
            last = Level(np.maximum.accumulate(levels[1]), levels[0])  # an empty row has no end
            return [Sparse(Pattern(shape, format, {len(shape) - 1: last}), values)]
        return [stored(shape, format, [levels[depth] for depth in np.argsort(format.axes)], values)]
