"""Several kernels as one operation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeVar

from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.base.table import Table
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Projection
from codesign.ir.kernels import ADDED, KERNELS
from codesign.ir.kernels.arithmetic import Elementwise, Matmul
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.layout import Split, Transpose
from codesign.ir.kernels.rows import Rowwise
from codesign.ir.kernels.windows import Windowed

T = TypeVar("T")


@dataclass(frozen=True)
class Fused(Kernel):
    """A kernel that makes one element at a time; then elementwise ones; perhaps a split.

    Each later stage takes the running result, and then its other operands in their order.
    """

    NAME = "cd:fused"
    OPERANDS = ("operands",)
    VARIADIC = True

    stages: tuple[Kernel, ...]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        given = Table(params, f"{cls.NAME} params", ["stages"]).items("stages")
        tables = (Table(data, f"{cls.NAME} stage", ["kernel", "params"]) for data in given)
        return cls(tuple(map(inner_kernel, tables)))

    def params(self) -> dict[str, Any]:
        return {"stages": [{"kernel": s.NAME, "params": s.params()} for s in self.stages]}

    def infer(self, *operands: Spec) -> list[Spec]:
        require(len(self.stages) > 1, "there must be two stages or more")
        body = self.stages[1:-1] if isinstance(self.stages[-1], Split) else self.stages[1:]
        require(
            isinstance(self.stages[0], Matmul | Windowed | Rowwise | Transpose | Elementwise)
            and all(isinstance(stage, Elementwise) for stage in body),
            f"cannot fuse {', '.join(stage.NAME for stage in self.stages)}",
        )
        wanted = 1 + sum(len(stage.OPERANDS) - 1 for stage in self.stages)
        require(len(operands) == wanted, f"expected {wanted} operands, not {len(operands)}")
        results = [results for _, _, results in staged(self, operands)]
        shapes = {result[0].shape for result in results[: len(body) + 1]}
        require(len(shapes) == 1, "a later stage may not broadcast the running result")
        return list(results[-1])

    def evaluate(self, *operands: Array) -> list[Array]:
        running: list[Array] = []
        for stage, own in share_operands(self, operands):
            running = stage.evaluate(*running, *own)
        return running

    def projections(self, *operands: Spec) -> list[Projection] | None:
        own = [stage.projections(*specs) for stage, specs, _ in staged(self, operands)]
        if None in own:
            return None
        # A later stage's first operand is the running result.
        return [each for number, found in enumerate(own) for each in (found or [])[number > 0 :]]

    @property
    def is_local(self) -> bool:
        return all(stage.is_local for stage in self.stages)

    def macs(self, *operands: Spec) -> int:
        return sum(stage.macs(*specs) for stage, specs, _ in staged(self, operands))

    def elements(self, *operands: Spec) -> int:
        # A fused split only chooses where each element is written.
        stages = staged(self, operands)
        return sum(s.elements(*specs) for s, specs, _ in stages if not isinstance(s, Split))

    def exponentials(self, *operands: Spec) -> int:
        return sum(stage.exponentials(*specs) for stage, specs, _ in staged(self, operands))


def inner_kernel(table: Table) -> Kernel:
    """Return the kernel that a table among another kernel's params names, with its own params."""
    name = table.text("kernel")
    check_choice("kernel", name, known := KERNELS | ADDED)
    kernel = known[name].from_params(table.value("params", {}))
    # `infer` hashes inner kernels before they have checked their own params.
    try:
        hash(kernel)
    except TypeError:
        raise InputError(f"a param of the stage {name} holds a table or a list") from None
    return kernel


@lru_cache(maxsize=2**12)
def staged(
    kernel: Kernel, operands: tuple[Spec, ...]
) -> list[tuple[Kernel, list[Spec], list[Spec]]]:
    """Return each stage with the specs of its operands and of its results."""
    found, running = [], list[Spec]()
    for stage, own in share_operands(kernel, operands):
        specs = running + own
        found.append((stage, specs, running := stage.infer(*specs)))
    return found


def stages_of(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.stages if isinstance(kernel, Fused) else (kernel,)


def kernel_name(kernel: Kernel) -> str:
    """As people read it, such as `conv+bias+requantize`."""
    return "+".join(stage.NAME.removeprefix("cd:") for stage in stages_of(kernel))


def fuse(stages: Sequence[Kernel]) -> Kernel:
    return stages[0] if len(stages) == 1 else Fused(tuple(stages))


def share_operands(kernel: Kernel, operands: Sequence[T]) -> Iterator[tuple[Kernel, list[T]]]:
    """Each stage of any kernel, with those of the operands that are its own."""
    taken = 0
    for position, stage in enumerate(stages_of(kernel)):
        count = len(operands) if stage.VARIADIC else len(stage.OPERANDS) - (position > 0)
        yield stage, list(operands[taken : taken + count])
        taken += count
