"""A software schedule: a tree of loops that can be reshaped, printed, compiled and run."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from codesign.api.backends import Backend, tuned_choice
from codesign.api.export import model_files, write_export
from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice, located, unknown
from codesign.base.files import PathLike, as_path
from codesign.base.overwrites import protecting_inputs
from codesign.frontends.quantize.not_finite import notice_encoded_inputs
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import require
from codesign.ir.samples import Inputs, Outputs, Samples
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep
from codesign.software.ccode.elements import NO_C
from codesign.software.cpu.nests import samples_together
from codesign.software.dependences import check_nest
from codesign.software.fusion import Fusion
from codesign.software.launcher.batches import Batches, Port, Ports
from codesign.software.nest import BINDINGS, UNROLLED, VECTOR, Nest
from codesign.software.statements import Statement

_BATCH_BYTES = 2**28  # of all the tensors of the samples that run together


class Run(NamedTuple):
    outputs: Outputs
    backend: str
    samples: int
    seconds: float  # the median for a sample, once compiled


class Schedule:
    """`cd.loops` makes one. Each step gives a new schedule, or raises `BrokenDependence`.

    A step names any operation of the nest that it changes, as printing the schedule shows them.
    """

    def __init__(self, plan: Plan, fusion: Fusion, backend: Backend, nests: Sequence[Nest]) -> None:
        self._plan, self._fusion, self._backend, self._nests = plan, fusion, backend, tuple(nests)

    @property
    def backend(self) -> str:
        return self._backend.name

    @property
    def nests(self) -> dict[str, list[str]]:
        """The loops of each nest, outermost first, by its first operation."""
        return {nest.statement.name: [loop.name for loop in nest.loops] for nest in self._nests}

    def split(self, operation: str, loop: str, size: int) -> "Schedule":
        """Split a loop into `loop + "o"` around `loop + "i"`, which has at most `size` trips."""
        return self._changed(operation, lambda nest: nest.split(loop, size))

    def reorder(self, operation: str, *loops: str) -> "Schedule":
        """Those loops take each other's places, so that they come in this order."""
        return self._changed(operation, lambda nest: nest.reordered(*loops))

    def stage(self, operation: str, operand: str, loop: str) -> "Schedule":
        """In each trip of `loop`, copy what it reads of a product's "x" or "w" to local memory."""
        return self._changed(operation, lambda nest: nest.staged(operand, loop))

    def unroll(self, operation: str, loop: str) -> "Schedule":
        return self._changed(operation, lambda nest: nest.marked(loop, UNROLLED))

    def vectorize(self, operation: str, loop: str) -> "Schedule":
        return self._changed(operation, lambda nest: nest.marked(loop, VECTOR))

    def bind(self, operation: str, loop: str, to: str) -> "Schedule":
        """Run its trips at once, on "threads"; or on a GPU's "blocks" or "warps"."""
        check_choice("binding", to, BINDINGS)
        return self._changed(operation, lambda nest: nest.marked(loop, to))

    def fuse(self, producer: str, consumer: str) -> "Schedule":
        """Do the consumer at each point of the producer, whose result is then never stored."""
        first, second = self._nest(producer), self._nest(consumer)
        require(first is not second, f"{producer} and {consumer} are in one nest already")
        joined = self._fusion.joined(first.statement, second.statement)
        nest = (second if second.statement.head else first).around(joined)
        return self._with([nest if n is second else n for n in self._nests if n is not first])

    def separate(self, operation: str) -> "Schedule":
        """Give each operation of its nest a nest of its own. The first keeps the loops."""
        whole = self._nest(operation)
        first, *others = (Statement((op,)) for op in whole.statement.ops)
        stored = {nest.statement.result.id for nest in self._nests}
        views = [Statement((op,)) for op in whole.statement.views if op.result.id not in stored]
        apart = [*map(Nest.plain, views), whole.around(first), *map(Nest.plain, others)]
        return self._with([each for n in self._nests for each in (apart if n is whole else [n])])

    def reset(self, operation: str) -> "Schedule":
        """Put the operation's nest back to one plain loop for each axis."""
        return self._changed(operation, lambda nest: Nest.plain(nest.statement))

    @property
    def source(self) -> str:
        """Its C, or its CUDA C."""
        return self._backend.code(self._nests, self._plan.mapping.folded).source

    def run(self, inputs: Inputs = None) -> Outputs:
        """Return the outputs, compiling once. They stay on the GPU if the inputs are there."""
        notice_encoded_inputs(self._plan.mapping, inputs)
        return self._timed(inputs).outputs

    @protecting_inputs()
    def export(self, folder: PathLike) -> list[Path]:
        """Write its source, its weights and a `model.py` that runs it with nothing of ours."""
        return write_export(as_path(folder), self._files())

    def _files(self) -> dict[str, bytes]:
        mapping = self._plan.mapping
        for statement in (nest.statement for nest in self._nests if nest.statement.needs_python):
            raise InputError(f"{statement.name}: {NO_C.format(statement.kernels)}")
        mapping.check_sizes()
        code = self._backend.code(self._nests, mapping.folded)
        return model_files(code, self._ports, self._constant_outputs)

    def __str__(self) -> str:
        return "".join(f"{line}\n" for nest in self._nests for line in nest.lines())

    def __repr__(self) -> str:
        name = self._plan.mapping.name
        return f"<Schedule of {name} for {self.backend}: {len(self._nests)} nests>"

    def _nest(self, operation: str) -> Nest:
        for nest in self._nests:
            if any(op.name == operation for op in nest.statement.ops):
                return nest
        for nest in self._nests:  # a view has no nest of its own if all its readers read through it
            if any(op.name == operation for op in nest.statement.views):
                return nest
        names = (op.name for op in self._fusion.ops)
        raise InputError(unknown("operation", operation, names)[:2000])

    def _with(self, nests: Sequence[Nest]) -> "Schedule":
        return Schedule(self._plan, self._fusion, self._backend, nests)

    def _changed(self, operation: str, change: Callable[[Nest], Nest]) -> "Schedule":
        old = self._nest(operation)
        with located(operation):
            check_nest(new := change(old))
        return self._with([new if nest is old else nest for nest in self._nests])

    @cached_property
    def _input_specs(self) -> Mapping[str, Spec]:
        return self._plan.mapping.inputs

    @cached_property
    def _ports(self) -> Ports:
        plan, given = self._plan, self._input_specs
        made = (nest.statement.result.spec for nest in self._nests)
        size = sum(spec.bytes for spec in (*made, *given.values()))
        inputs, outputs = (
            {name: Port(keys[name], spec.shape, spec.dtype) for name, spec in specs.items()}
            for keys, specs in ((plan.inputs, given), (plan.outputs, plan.mapping.outputs))
        )
        return Ports(inputs, outputs, max(_BATCH_BYTES // max(size, 1), 1))

    @property
    def _constant_outputs(self) -> dict[str, Array]:
        mapping = self._plan.mapping
        return {k: mapping.folded[k] for k in self._plan.outputs.values() if k in mapping.fixed}

    @cached_property
    def _batches(self) -> Batches:
        self._plan.mapping.check_sizes()
        compiled = self._backend.compile(self._nests, self._plan.mapping.folded)
        return Batches(
            self._ports, *compiled, self._constant_outputs, is_host=self.backend == "cpu"
        )

    def _timed(self, inputs: Inputs) -> Run:
        samples = Samples.of(inputs, self._input_specs, self._backend.array)
        outputs, times = self._batches(samples.stacked, samples.count)
        return Run(samples.shaped(outputs), self.backend, samples.count, statistics.median(times))


def schedule_of(plan: Plan, backend: Backend, *, plain: bool = False) -> Schedule:
    """Return the plan's fused and tuned nests, or if `plain` an unmarked one for each operation."""
    fusion = Fusion(plan)
    if plain:
        nests = [_as_designed(Statement((op,))) for op in fusion.ops]
    else:
        together = samples_together(statements := fusion.greediest())
        nests = [backend.nest(each, tuned_choice(backend, each), together) for each in statements]
    return Schedule(plan, fusion, backend, nests)


def _as_designed(statement: Statement) -> Nest:
    """Return a plain nest. A product that a design puts on an atom keeps that design's blocks."""
    nest, step = Nest.plain(statement), statement.ops[0].step
    if not (isinstance(step, AtomStep) and statement.product):
        return nest
    for axis in "mnk":
        nest = nest.split(axis, getattr(step.tiling, axis))
    return nest.reordered(*(f"{axis}o" for axis in step.tiling.order), "mi", "ni", "ki")
