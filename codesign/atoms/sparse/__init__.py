"""A pipeline of stream operators, composed for one expression."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from codesign.atoms.sparse import estimate
from codesign.atoms.sparse.area import pipeline_parts
from codesign.atoms.sparse.atom import FEWEST_ENTRIES, MOST_ENTRIES, SparseAtom, entries_needed
from codesign.atoms.sparse.emit import SparseEmitter
from codesign.atoms.sparse.finder import SparseJobFinder
from codesign.atoms.sparse.job import SparseJob, einsum_job, layer_jobs, plain_layer, pruned
from codesign.base.arrays import Array
from codesign.base.errors import InputError, located
from codesign.base.numbers import next_power_of_two
from codesign.base.table import Table
from codesign.hardware.atom import MAX_LANES
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Widths
from codesign.hardware.memory import MemoryConfig
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.terms import Contraction, Number, Product, subterms
from codesign.ir.workload import Workload
from codesign.schedule.image import Image
from codesign.schedule.pipeline import Estimate, JobFinder
from codesign.schedule.table import TableBuilder

_USUAL_LANES = (1, 2, 4, 8, 16)
_USUAL_RING = 2048  # a shorter one would take as many block RAMs


@dataclass(frozen=True)
class Sparse(SparseAtom):
    """Without an expression it is an outline, in which a size of 0 is still open."""

    KIND = "sparse"

    lanes: int = 1
    ring: int = 0
    held: int = 0
    expression: str = ""
    types: str = ""
    along: str = ""

    @classmethod
    def parameters(cls) -> list[str]:
        return ["lanes", "ring", "held", "expression", "types", "along"]

    @classmethod
    def parse(cls, table: Table) -> Self:
        words = [table.text(name, "") for name in ("expression", "types", "along")]
        ring, held = (
            table.power_of_two(name, FEWEST_ENTRIES, MOST_ENTRIES)
            if any(words) or name in table.data
            else 0
            for name in ("ring", "held")
        )
        atom = cls(table.power_of_two("lanes", 1, MAX_LANES, 1), ring, held, *words)
        if any(words):
            with located(table.where):
                atom.arrays()  # composing it finds what is wrong
        return atom

    @classmethod
    def default_sweep(cls) -> list[Self]:
        """Return none: they are composed from `outlines` once there is a workload."""
        return []

    @classmethod
    def outlines(cls) -> list[Self]:
        return [cls(lanes) for lanes in _USUAL_LANES]

    @classmethod
    def specimens(cls) -> list[Self]:
        return [cls(*parameters) for parameters in _SPECIMENS]

    @classmethod
    def jobs(
        cls, kernel: Kernel, specs: tuple[Spec, ...], constant: Callable[[int], Array] | None
    ) -> list[SparseJob]:
        if isinstance(kernel, Einsum):
            return [einsum_job(kernel, specs)]
        layer = plain_layer(kernel, specs)
        return layer_jobs(layer, pruned(layer, constant(1))) if layer and constant else []

    @classmethod
    def finder(cls, workload: Workload) -> JobFinder:
        return SparseJobFinder(workload)

    @property
    def is_outline(self) -> bool:
        return not self.expression

    def composed(self, jobs: Sequence[SparseJob]) -> Iterator[Self]:
        """Yield an atom for each form among the jobs, and for each loop that can take its lanes."""
        if not self.is_outline:
            yield self
            return
        for form in dict.fromkeys(job.form for job in jobs):
            alike = [job for job in jobs if job.form == form]
            for along in alike[0].pipeline.loops if self.lanes > 1 else [""]:
                if not along or self.lanes < 2 * max(job.sizes[along] for job in alike):
                    with suppress(InputError):
                        yield self._sized(
                            replace(self, expression=form[0], types=form[1], along=along), alike
                        )

    def _sized(self, atom: Self, jobs: Sequence[SparseJob]) -> Self:
        def entries(*, streamed: bool, least: int) -> int:
            own = (table for table in atom.netlist.tables.values() if table.streamed == streamed)
            needs = (entries_needed(job, table) for table in own for job in jobs)
            return next_power_of_two(max([least, *(n for n in needs if n <= MOST_ENTRIES)]))

        ring = self.ring or entries(streamed=True, least=_USUAL_RING)
        return replace(
            atom, ring=ring, held=self.held or entries(streamed=False, least=FEWEST_ENTRIES)
        )

    @property
    def macs(self) -> int:
        """The products a cycle of its innermost sum."""
        sums = [
            t for t in subterms(self.netlist.pipeline.statement.body) if isinstance(t, Contraction)
        ]
        products = (t for each in sums[-1:] for t in subterms(each) if isinstance(t, Product))
        factors = (sum(not isinstance(part, Number) for part in each.parts) for each in products)
        return self.lanes * sum(max(count - 1, 0) for count in factors)

    def part_counts(self, widths: Widths) -> PartCounts:
        return pipeline_parts(self, widths)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.sparse.engine import SparseEngine

        return SparseEngine(self, widths)

    def checker(self, unit: str, memories: Any) -> Any:
        from codesign.atoms.sparse.check import SparseChecker

        return SparseChecker(unit, self, memories)

    def estimates(
        self, job: SparseJob, configs: Sequence[MemoryConfig]
    ) -> Iterator[Estimate | None]:
        return estimate.estimates(job, self, configs)

    def accessed_bytes(self, job: SparseJob) -> int:
        return estimate.accessed_bytes(job, self)

    def emit(
        self,
        job: SparseJob,
        unit: str,
        tensors: tuple[Sequence[str], str],
        builder: TableBuilder,
        image: Image,
    ) -> list[range]:
        return SparseEmitter(self, job, unit, tensors, builder, image).emit()

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.KIND} | self.values()

    def __str__(self) -> str:
        lanes = f"lanes={self.lanes}" + f",along={self.along}" * bool(self.along)
        return f"{self.KIND}({lanes},{self.expression})"


_SPMV, _ADD = "y(i)=sum(j,a(i,j)*b(j))", "y(i,j)=a(i,j)+b(i,j)"
# The parameters of atoms that have every part between them.
_SPECIMENS: tuple[tuple[Any, ...], ...] = (
    (1, 2048, 512, _SPMV, "int32:d int8:dc int8:d"),
    (8, 2048, 1024, _SPMV, "int32:d int8:dc int16:d", "j"),
    (4, 2048, 8192, "y(i,j)=sum(k,a(i,k)*b(k,j))", "int32:dd int8:dc int8:dd", "j"),
    (2, 4096, 4096, "y(i,j)=a(i,j)*sum(k,b(i,k)*c(j,k))", "int32:dc int8:dc int8:dd int8:dd", "k"),
    (1, 2048, 512, _ADD, "int32:dc int8:dc int16:dc"),
    (1, 2048, 512, "y(i,j)=a(i,j)*b(i,j)", "int32:CC int32:CC int32:CC"),
    (
        1,
        2048,
        4096,
        "y()=sum(i,sum(j,a(i,j)*sum(k,b(j,k)*c(i,k))))",
        "int32: int8:dc int8:dc int8:dc",
    ),
    (2, 2048, 512, "y(i)=sum(j,a(i,j)*b(j))+c(i)", "int8:d int8:dc int8:d int32:d", "j"),
    (8, 2048, 512, "y(i)=relu(a(i)+negate(b(i)))", "int32:d int16:d int16:d", "i"),
    (1, 512, 512, "y(i,j,k)=a(i,j,k)+b(i,j,k)*c(k)", "int32:ccc int8:ccc int8:dcc int8:c"),
)
