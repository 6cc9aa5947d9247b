"""A whole design's program: host steps and accelerator starts, over one memory image."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from codesign.base.errors import InputError
from codesign.fpga.target import Host
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.machine.tiling import Block
from codesign.schedule.emit import emit
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep, Plan, Step
from codesign.schedule.sequence import sequence
from codesign.schedule.timing import Timing, time_sequence


class Stored(NamedTuple):
    """A tensor in the memory image."""

    offset: int
    spec: Spec


class HostCall(NamedTuple):
    name: str
    kernel: Kernel
    operands: tuple[Stored, ...]
    results: tuple[Stored, ...]


class Start(NamedTuple):
    """One start of the accelerator."""

    names: tuple[str, ...]
    entry: int
    entry_bytes: int
    timing: Timing


@dataclass(frozen=True)
class Program:
    image: Image
    inputs: dict[str, Stored]
    outputs: dict[str, Stored]
    phases: list[HostCall | Start]

    @property
    def starts(self) -> list[Start]:
        return [phase for phase in self.phases if isinstance(phase, Start)]

    @property
    def cycles(self) -> int:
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
    mapping, hardware = plan.mapping, plan.hardware
    image = Image(mapping, hardware.bus.bytes if hardware else 4)

    def stored(tensors: Iterable[str], specs: Iterable[Spec]) -> tuple[Stored, ...]:
        return tuple(map(Stored, map(image.tensor, tensors), specs))

    def ports(ids: dict[str, str], specs: dict[str, Spec]) -> dict[str, Stored]:
        return dict(zip(ids, stored(ids.values(), specs.values()), strict=True))

    program = Program(
        image, ports(plan.inputs, mapping.inputs), ports(plan.outputs, mapping.outputs), []
    )
    phases = plan.phases()
    exported = _exported(plan, phases)
    for phase in phases:
        if isinstance(phase, Step):
            operands, results = (
                stored(phase.operands, phase.specs),
                stored(phase.results, phase.result_specs),
            )
            program.phases.append(HostCall(phase.name, phase.kernel, operands, results))
            continue
        assert hardware is not None
        work = emit(phase, hardware, image, exported, blocks_of, keep_on_chip)
        run = sequence(work, hardware, image)
        names = tuple(step.name for step in phase)
        program.phases.append(
            Start(names, run.entry, run.entry_bytes, time_sequence(run, hardware))
        )
    # The entry register has 32 bits, whatever the bus has.
    if hardware and image.size > (most := 2 ** min(hardware.bus.address_bits, 32)):
        raise ImageTooLarge(
            f"{mapping.name}: it needs {image.size:,} bytes of external memory, "
            f"but the accelerator can address {most:,}"
        )
    return program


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
