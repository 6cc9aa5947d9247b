"""Constants that stay on chip from one sample to the next."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import product

from codesign.base.numbers import round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.tiling import Block, cut
from codesign.ir.workload import Workload
from codesign.schedule.constants import TABLES, Constant, constants_of
from codesign.schedule.hazards import Instruction, Stream
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep, Plan
from codesign.schedule.transfers import Transfers


class Residency:
    """An atom's memory for weights, biases or scales is *pinned* if all that the plan would ever
    load into it fits at once. One start of its own then fills it, before the first sample."""

    def __init__(self, plan: Plan, image: Image) -> None:
        self._image, self._hardware = image, plan.hardware
        self._placed: dict[str, dict[Hashable, tuple[int, Constant]]] = {}
        self._sizes: dict[str, int] = {}
        if not (plan.resident and plan.hardware):
            return
        on_atoms = [step for step in plan.steps if isinstance(step, AtomStep)]
        for unit, role in product(plan.hardware.units, TABLES):
            if f"{unit}_{role}" in plan.hardware.memories:
                self._pin(plan.hardware, unit, role, [s for s in on_atoms if s.unit == unit])

    def _pin(self, hardware: Hardware, unit: str, role: str, steps: Sequence[AtomStep]) -> None:
        memory, size = hardware.memories[name := f"{unit}_{role}"], 0
        placed: dict[Hashable, tuple[int, Constant]] = {}
        for step in steps:
            weights = step.job.weights if role == "weights" else None
            if weights and not self._image.is_fixed(step.operands[weights.position]):
                return
            for block in _distinct_blocks(step):
                constant = constants_of(step, hardware.atom(unit), block).get(role)
                if constant and constant.key not in placed:
                    placed[constant.key] = size, constant
                    size += round_up(constant.size, memory.word if memory.aligned else 1)
                    if size > memory.bank_bytes:
                        return
        if placed:
            self._placed[name], self._sizes[name] = placed, size

    @property
    def bytes(self) -> int:
        return sum(self._sizes.values())

    def pinned_tables(self, unit: str) -> list[bool]:
        return [f"{unit}_{role}" in self._placed for role in TABLES]

    def address(self, memory: str, constant: Constant) -> int | None:
        """None unless the memory is pinned."""
        return self._placed[memory][constant.key][0] if memory in self._placed else None

    def loads(self) -> list[Instruction]:
        """One for each pinned memory; and since only a store can end a start, an idle one."""
        assert self._hardware is not None
        transfers = Transfers(self._hardware, self._image, stream := Stream())
        for name, size in self._sizes.items():
            content = partial(_joined, list(self._placed[name].values()), size)
            transfers.load_constant(
                name, self._image.reserve(("pinned", name), size, content), size
            )
        if self._sizes:
            transfers.echo(self._image.reserve("spare", self._image.word))
        return stream.instructions


def _distinct_blocks(step: AtomStep) -> Iterator[Block]:
    """Along the rows, constants differ only from batch to batch."""
    job, tiling = step.job, step.tiling
    rows = (range(first, first + tiling.m) for first in range(0, job.m, job.m // job.batches))
    return (
        Block(m, k, n) for m in rows for n in cut(job.n, tiling.n) for k in cut(job.k, tiling.k)
    )


def _joined(placed: list[tuple[int, Constant]], size: int, mapping: Workload) -> bytes:
    whole = bytearray(size)
    for address, constant in placed:
        whole[address : address + constant.size] = constant.content(mapping)
    return bytes(whole)
