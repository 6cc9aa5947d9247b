"""A whole design's program: host steps and accelerator starts, over one memory image."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from codesign.base.errors import InputError
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Host
from codesign.hardware.tiling import Block
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.schedule.buffers import allocate
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep, Plan, SparseStep, Step
from codesign.schedule.replay import Replays, can_replay
from codesign.schedule.residency import Residency
from codesign.schedule.sequence import entry_room
from codesign.schedule.sparse import sparse_start
from codesign.schedule.starts import Outlines, Start, Starts
from codesign.schedule.stored_buffers import allocator_of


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
    phases: list[HostCall | Start]
    preload: Start | None = None  # it runs once, before the first sample
    resident_bytes: int = 0

    @property
    def starts(self) -> list[Start]:
        return [phase for phase in self.phases if isinstance(phase, Start)]

    @property
    def first_starts(self) -> list[Start]:
        """Those of the first sample."""
        return [self.preload, *self.starts] if self.preload else self.starts

    @property
    def cycles(self) -> int:
        return sum(start.timing.cycles for start in self.first_starts)

    @property
    def steady_cycles(self) -> int:
        """Of each later sample."""
        return sum(start.timing.cycles for start in self.starts)


class ImageTooLarge(InputError):
    """The tensors and the program need more addresses than the bus has."""


@lru_cache(maxsize=2**12)
def host_cycles(kernel: Kernel, specs: tuple[Spec, ...], host: Host) -> float:
    work = kernel.macs(*specs), kernel.elements(*specs), kernel.exponentials(*specs)
    return work[0] * host.mac_cycles + work[1] * host.element_cycles + work[2] * host.exp_cycles


def tiled_blocks(step: AtomStep) -> Iterable[Block]:
    """The blocks that the step's loop tree gives, without building one."""
    return step.tiling.blocks(step.job.m, step.job.k, step.job.n)


def compile_program(
    plan: Plan,
    blocks_of: Callable[[AtomStep], Iterable[Block]] = tiled_blocks,
    *,
    keep_on_chip: bool = True,
) -> Program:
    plan.untagged.check_sizes()
    allocator = allocator_of(plan) if keep_on_chip else partial(allocate, keep_on_chip=False)
    return _program(plan, partial(Starts, blocks_of=blocks_of, allocator=allocator), True)


def outline(plan: Plan) -> Program:
    """A program with the same phases and timing, found quickly, whose image cannot be run."""
    options: dict[str, Any] = {"blocks_of": tiled_blocks, "allocator": allocator_of(plan)}
    if can_replay([step for step in plan.steps if isinstance(step, AtomStep)]):
        with suppress(ImageTooLarge):  # the other counts a small image more closely
            return _program(plan, partial(Replays, **options), False)
    return _program(plan, partial(Outlines, **options), False)


def _program(
    plan: Plan, starts_for: Callable[[Hardware, Image, set[str], Residency], Starts], filled: bool
) -> Program:
    mapping, hardware = plan.untagged, plan.hardware
    image = Image(mapping, hardware.bus.bytes if hardware else 4, filled=filled)

    phases = plan.phases()
    if hardware and hardware.bus.address_bits > 32:
        count = plan.resident + sum(isinstance(phase, list | SparseStep) for phase in phases)
        image.set_aside(count * entry_room(hardware))

    def stored(tensors: Iterable[str], specs: Iterable[Spec]) -> tuple[Stored, ...]:
        return tuple(map(Stored, map(image.tensor, tensors), specs))

    def ports(ids: dict[str, str], specs: dict[str, Spec]) -> dict[str, Stored]:
        return dict(zip(ids, stored(ids.values(), map(specs.__getitem__, ids)), strict=True))

    inputs = ports(
        {k: key for k, key in plan.inputs.items() if key not in mapping.laid_out}, mapping.inputs
    )
    program = Program(image, inputs, ports(plan.outputs, mapping.outputs), [])
    residency = Residency(plan, image)
    starts = starts_for(hardware, image, _exported(plan, phases), residency) if hardware else None
    preload = starts.preload() if starts and plan.resident else None
    for phase in phases:
        if isinstance(phase, SparseStep) and hardware:
            program.phases.append(sparse_start(phase, hardware, image))
            continue
        if isinstance(phase, Step) and phase.results[0] in mapping.laid_out:
            continue
        if isinstance(phase, Step):
            operands, results = (
                stored(phase.operands, phase.specs),
                stored(phase.results, phase.result_specs),
            )
            program.phases.append(
                HostCall(phase.name, phase.kernel, operands, results, phase.operation)
            )
            continue
        assert starts is not None
        program.phases.append(starts.compile(phase))
    if hardware and image.size > (most := 2**hardware.bus.address_bits):
        raise ImageTooLarge(
            f"{mapping.name}: it needs {image.size:,} bytes of external memory, "
            f"but the accelerator can address {most:,}"
        )
    return replace(program, preload=preload, resident_bytes=residency.bytes)


def _exported(plan: Plan, phases: list[Step | list[AtomStep]]) -> set[str]:
    """The tensors that something reads from external memory, wherever else they are."""
    exported = set(plan.outputs.values())
    for phase in phases:
        if isinstance(phase, Step):
            exported.update(phase.operands)
            continue
        made_here = {tensor for step in phase for tensor in step.results}
        for step in phase:
            exported.update(set(step.operands) - made_here)
            if step.job.weights:
                exported.add(step.operands[step.job.weights.position])
    return exported
