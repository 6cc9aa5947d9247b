"""A whole design's program: host calls and accelerator launches, over one memory image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from codesign.base.errors import located
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.schedule.allocation import Allocator, allocate
from codesign.schedule.checker.claims import Claim
from codesign.schedule.image import Image, ImageTooLarge
from codesign.schedule.plan import Plan
from codesign.schedule.residency import Residency
from codesign.schedule.scheduler import Launch, Scheduler
from codesign.schedule.sequence import entry_bytes
from codesign.schedule.steps import AtomStep, PipelineStep, ViewStep
from codesign.schedule.stored_buffers import allocator_of
from codesign.schedule.table import TableBuilder
from codesign.schedule.timing import needs_addresses

_FEW_BLOCKS = 2**16  # a program of no more is quick to compile in full


class Stored(NamedTuple):
    """A tensor in the memory image."""

    offset: int
    spec: Spec


class HostCall(NamedTuple):
    name: str
    kernel: Kernel
    operands: tuple[Stored, ...]
    results: tuple[Stored, ...]
    operation: str = ""  # its id


@dataclass(frozen=True)
class Program:
    image: Image
    inputs: dict[str, Stored]
    outputs: dict[str, Stored]
    phases: list[HostCall | Launch]
    preload: Launch | None = None  # it runs once, before the first sample
    resident_bytes: int = 0
    views: frozenset[str] = frozenset()  # the operations that are only addressing

    @property
    def launches(self) -> list[Launch]:
        """The launches that every sample has."""
        return [phase for phase in self.phases if isinstance(phase, Launch)]

    @property
    def first_launches(self) -> list[Launch]:
        """The launches of the first sample, which include the preload."""
        return [self.preload, *self.launches] if self.preload else self.launches

    @property
    def cycles(self) -> int:
        """The accelerator's cycles for the first sample."""
        return sum(launch.timing.cycles for launch in self.first_launches)

    @property
    def steady_cycles(self) -> int:
        """The accelerator's cycles for each later sample."""
        return sum(launch.timing.cycles for launch in self.launches)


def compile_program(plan: Plan, *, keep_on_chip: bool = True) -> Program:
    """Return the plan's program, with the blocks that its loop trees give."""
    plan.untagged.check_sizes()
    allocator = allocator_of(plan) if keep_on_chip else partial(allocate, keep_on_chip=False)
    return _program(plan, allocator, filled=True)


def outline(plan: Plan) -> Program:
    """Return a program with the same phases and timing, found quickly, which cannot be run."""
    if plan.hardware and needs_addresses(plan.hardware.bus):
        return compile_program(plan)
    try:
        return _program(plan, allocator_of(plan), filled=False)
    except ImageTooLarge:
        # An outline only bounds the size of its image, and the true one may still fit.
        tiled = (step for step in plan.steps if isinstance(step, AtomStep))
        if sum(step.job.count_blocks(step.tiling.sizes) for step in tiled) > _FEW_BLOCKS:
            raise
        return _program(plan, allocator_of(plan), filled=True)


def _program(plan: Plan, allocator: Allocator, *, filled: bool) -> Program:
    mapping, hardware, phases = plan.untagged, plan.hardware, plan.phases()
    image = Image(mapping, hardware.bus.bytes if hardware else 4, filled=filled)
    if hardware and hardware.bus.address_bits > 32:
        count = plan.resident + sum(isinstance(phase, list | PipelineStep) for phase in phases)
        image.set_aside(count * entry_bytes(hardware))

    def stored(tensors: Iterable[str], specs: Iterable[Spec]) -> tuple[Stored, ...]:
        return tuple(map(Stored, map(image.tensor, tensors), specs))

    def ports(ids: dict[str, str], specs: dict[str, Spec]) -> dict[str, Stored]:
        return dict(zip(ids, stored(ids.values(), map(specs.__getitem__, ids)), strict=True))

    given = {name: key for name, key in plan.inputs.items() if key not in mapping.laid_out}
    program = Program(image, ports(given, mapping.inputs), ports(plan.outputs, mapping.outputs), [])
    if hardware:
        residency = Residency(plan, hardware, image, allocator)
        scheduler, loads = Scheduler(hardware, image, residency), residency.preload()
        preload = scheduler.launch("preload", loads) if loads else None
        views = frozenset(step.operation for step in plan.steps if isinstance(step, ViewStep))
        program = replace(
            program, preload=preload, resident_bytes=residency.pinned_bytes, views=views
        )
        tiled = [phase for phase in phases if isinstance(phase, list)]
        with located(mapping.name):
            launches = iter(
                [*map(scheduler.compile, tiled)] if filled else [*scheduler.outline(tiled)]
            )
    for phase in phases:
        if isinstance(phase, list):
            program.phases.append(next(launches))
        elif isinstance(phase, PipelineStep) and hardware:
            builder, tensors = TableBuilder(hardware), (phase.operands, phase.results[0])
            stretches = phase.atom.emit(phase.job, phase.unit, tensors, builder, image)
            engine = hardware.units[phase.unit]
            claims = [Claim(engine, phase.operation, [each]) for each in stretches]
            program.phases.append(scheduler.launch(phase.name, builder, claims))
        elif phase.results[0] not in mapping.laid_out:
            own = stored(phase.operands, phase.specs), stored(phase.results, phase.result_specs)
            program.phases.append(HostCall(phase.name, phase.kernel, *own, phase.operation))
    if hardware:
        image.check_reach(hardware.bus.address_bits)
    return program
