"""What an atom provides. Nothing outside its own module knows more of it than this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from codesign.base.arrays import Array
from codesign.base.table import Table
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import BIAS_BYTES, SCALE_BYTES, Fields, Layout, Widths, memory_of
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Staging
from codesign.ir.fixed_point import ROUNDINGS
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.rule import Facts, Rule

UNBOUNDED = 2**62
MAX_LANES = 32


class Datapath(NamedTuple):
    """The tile that one call covers: any rows up to `most_m`, by exactly `k` by `n`."""

    most_m: int
    k: int
    n: int


class Gathered(NamedTuple):
    """An array of an atom's own. Of each entry's `item` bytes it keeps the low `bits`. A read gives
    `span` neighbouring entries from each of `copies` addresses."""

    entries: int
    item: int
    bits: int
    span: int
    copies: int


# Marks a parameter that a file may lack. It is not written while it has its default, so that the
# designs in such files keep their ids, and their hardware its identity.
OPTIONAL = {"optional": True}


@dataclass(frozen=True)
class Atom(ABC):
    """A compute engine. Its parameters are the dataclass's fields.

    `cycles`, `port_reads`, `holds`, `weight_shape` and `repeats` must also work elementwise on
    arrays, of arguments and of parameters: the search costs a whole library at once, by `stacked`.
    """

    KIND: ClassVar[str]
    FAMILY: ClassVar[str]  # of the boxes that it runs; a searched design has one atom of each
    TYPES: ClassVar[tuple[str, ...]]  # of the operands that it reads
    MOST_BITS: ClassVar[int] = 16

    narrow: int = field(default=0, kw_only=True)  # 1 if it reads and writes only bytes
    bits: int = field(default=8, kw_only=True, metadata=OPTIONAL)  # of its operands

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        """The table's keyword parameters, which change the area and never the cycles."""
        bits = table.power_of_two("bits", 8, cls.MOST_BITS, 8)
        return {"narrow": table.integer("narrow", 0, int(bits == 8), 0), "bits": bits}

    @classmethod
    @abstractmethod
    def parse(cls, table: Table) -> Self:
        """The atom with the table's parameters, checked, and defaults for the others."""

    @classmethod
    @abstractmethod
    def default_sweep(cls) -> list[Self]: ...

    @classmethod
    @abstractmethod
    def rules(cls) -> list[Rule]:
        """The rewrites that put work on this kind of atom."""

    @classmethod
    def patterns(cls) -> list[PatternRule]:
        """The rewrites that gather operations into a kernel of its own."""
        return []

    @property
    @abstractmethod
    def datapath(self) -> Datapath: ...

    @property
    def macs(self) -> int:
        """The products a cycle that it gives to matrix products."""
        return 0

    @property
    @abstractmethod
    def reads(self) -> Mapping[str, int]:
        """The bytes a cycle that it reads, by port. Only the activations are shared."""

    def arrays(self) -> Mapping[str, Gathered]:
        """Its memories beside those of `reads`, by port."""
        return {}

    @property
    def own_ports(self) -> list[str]:
        """Those to memories that no other engine reads."""
        return [*(port for port in self.reads if memory_of(port) != "activations"), *self.arrays()]

    @property
    def is_outline(self) -> bool:
        """Whether a workload has yet to say what it is built for."""
        return False

    @cached_property
    def lanes_out(self) -> Any:
        """The results a cycle that its epilogue takes."""
        return self.reads["scales"] // SCALE_BYTES

    @property
    def writes(self) -> int:
        """The bytes a cycle that it writes to the activations."""
        return int(self.lanes_out * (1 if self.narrow else 4))

    @abstractmethod
    def layout(self, widths: Widths) -> Layout: ...

    def legal(self, widths: Widths) -> dict[str, range]:
        """The values that fields may have. An instruction with others stops the accelerator."""
        counts = range(1, 2 ** (widths.activations + 1))
        return {"m": counts, "n": counts, "rounding": range(len(ROUNDINGS))}

    @abstractmethod
    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields: ...

    @abstractmethod
    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        """From start to done, exactly, for a block of these sizes.

        `taps` is the tiling's. `finish` is false if later blocks add to its sums.
        """

    @abstractmethod
    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        """How often a block reads the activations, and the weights, each at the port's width."""

    def holds(self, m: Any, n: Any) -> Any:
        """Whether it can keep `m` by `n` partial sums from one instruction to the next."""
        return False

    def weight_memory(self, offered: Any) -> Any:
        """The bytes of weights that it is built with, where the scratchpads offer so many."""
        return offered

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        """The rows and columns of what `pack` gives for a block."""
        return k, n

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        """A block's `k` by `n` weights, as the matrix that the datapath reads."""
        return weights

    def takes_any_weights(self, job: Job) -> bool:
        """Whether `pack` changes nothing, so that the weights need not be constant."""
        return True

    def repeats(self, job: Job, m: Any, n: Any) -> Any:
        """How often a block's biases and scales must be repeated, side by side."""
        return 1

    @abstractmethod
    def part_counts(self, widths: Widths) -> PartCounts:
        """What its gateware is made of. Calibration learns the cost of each named part."""

    def sparing_dsps(self, family: Family) -> list[Self]:
        """The same atom in forms that take fewer DSP blocks."""
        return []

    @abstractmethod
    def gateware(self, widths: Widths) -> Any:
        """A `codesign.rtl.ports.Engine`."""

    def facts(self) -> Facts:
        """What its rules need to know of this atom."""
        return {
            "datapath": [(self.KIND, self.site, self.FAMILY, *self.datapath)],
            "operand-type": [(self.KIND, dtype) for dtype in self.TYPES],
        }

    def accepts(self, job: Job) -> bool:
        readable = all(operand.dtype in self.TYPES for operand in job.operands)
        sized = self.bits == 16 or not job.has_halves
        return readable and sized and (job.is_narrow or not self.narrow)

    def narrowed(self, narrow: int) -> Self:
        return replace(self, narrow=narrow)

    def extensions(self) -> list[Self]:
        """Its forms beyond the default sweep, which only some workloads need."""
        return [replace(self, bits=16, narrow=0)]

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        """Whether a search for these jobs can leave it out of a library that has it by default."""
        taken = list(filter(self.accepts, jobs))
        return not any(job.has_halves or self.bits != 16 for job in taken)

    @property
    def site(self) -> str:
        """The e-graph's name for the datapath, which atoms that differ otherwise share."""
        return f"{self.KIND}:{'x'.join(map(str, self.datapath))}"

    @classmethod
    def parameters(cls) -> list[str]:
        return [each.name for each in sorted(fields(cls), key=lambda each: each.kw_only is True)]

    @classmethod
    def stacked(cls, atoms: Sequence[Self]) -> Self:
        """One atom whose parameters are arrays of three axes, with `atoms` along the first."""
        columns: dict[str, Any] = {
            name: np.array([[[getattr(atom, name)]] for atom in atoms]) for name in cls.parameters()
        }
        return cls(**columns)

    def to_json(self) -> dict[str, Any]:
        implied = {each.name: each.default for each in fields(self) if each.metadata == OPTIONAL}
        return {"kind": self.KIND} | {k: n for k, n in self.values().items() if implied.get(k) != n}

    def values(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.parameters()}

    def usual(self) -> dict[str, int]:
        """The defaults that depend on other parameters. The `atoms` column leaves defaults out."""
        return {}

    def __str__(self) -> str:
        usual = {each.name: each.default for each in fields(self)} | self.usual()
        shown = (f"{name}={size}" for name, size in self.values().items() if size != usual[name])
        return f"{self.KIND}({','.join(shown)})"


def epilogue_reads(lanes: int, residual: bool = False) -> dict[str, int]:
    tables = {"biases": BIAS_BYTES * lanes, "scales": SCALE_BYTES * lanes}
    return tables | {"residuals": lanes} if residual else tables
