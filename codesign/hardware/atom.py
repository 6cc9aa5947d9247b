"""What an atom declares. Nothing outside an atom's own folder knows more of it than this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware import isa
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.isa import Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.memory import (
    ACTIVATIONS,
    BIAS_BYTES,
    BIAS_ENTRY,
    BIASES,
    LOOKUPS,
    SCALE_BYTES,
    SCALE_ENTRY,
    SCALES,
    WEIGHTS,
    Memory,
    Port,
    Scratchpads,
    lookup_array,
)
from codesign.hardware.tiling import Block, Staging
from codesign.ir.fixed_point import ROUNDINGS
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.rule import Rule

UNBOUNDED = 2**62
MAX_LANES = 32

# Marks a parameter that a file may lack. It is not written while it has its default, so that the
# designs in such files keep their ids, and their hardware its identity.
OPTIONAL = {"optional": True}


@dataclass(frozen=True)
class Atom(ABC):
    """A compute engine with an instruction of its own. Its parameters are the dataclass's fields.

    There are two sorts: a `TiledAtom`, which the scheduler feeds block by block, and a
    `codesign.schedule.pipeline.PipelineAtom`, which cuts up its own work.
    """

    KIND: ClassVar[str]
    FAMILY: ClassVar[str]  # the work that it competes for; a searched design has one atom of each
    MOST_BITS: ClassVar[int] = 16

    narrow: int = field(default=0, kw_only=True)  # 1 if it reads and writes only bytes
    bits: int = field(default=8, kw_only=True, metadata=OPTIONAL)  # of its operands

    # Its parameters.

    @classmethod
    @abstractmethod
    def parse(cls, table: Table) -> Self:
        """Return the atom with the table's parameters, checked, and defaults for the others."""

    @classmethod
    def options(cls, table: Table) -> dict[str, int]:
        """Return the table's keyword parameters, which every atom of its sort has."""
        bits = table.power_of_two("bits", 8, cls.MOST_BITS, 8)
        if (narrow := table.integer("narrow", 0, 1, 0)) and bits > 8:
            raise InputError(f"{table.where}: narrow = 1 needs bits = 8")
        return {"narrow": narrow, "bits": bits}

    @classmethod
    def parameters(cls) -> list[str]:
        return [each.name for each in sorted(fields(cls), key=lambda each: each.kw_only is True)]

    def values(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in self.parameters()}

    def usual(self) -> dict[str, int]:
        """Return the defaults that depend on other parameters. Its name leaves defaults out."""
        return {}

    def to_json(self) -> dict[str, Any]:
        implied = {each.name: each.default for each in fields(self) if each.metadata == OPTIONAL}
        return {"kind": self.KIND} | {k: n for k, n in self.values().items() if implied.get(k) != n}

    def __str__(self) -> str:
        usual = {each.name: each.default for each in fields(self)} | self.usual()
        shown = (f"{name}={size}" for name, size in self.values().items() if size != usual[name])
        return f"{self.KIND}({','.join(shown)})"

    # The forms of it that a search tries.

    @classmethod
    @abstractmethod
    def default_sweep(cls) -> list[Self]:
        """Return its usual atoms, whatever the workload."""

    @classmethod
    def shaped_for(cls, jobs: Mapping[Job, float]) -> list[Self]:
        """Return the atoms to search for those jobs, given how often each is run."""
        return cls.default_sweep()

    @property
    def is_outline(self) -> bool:
        """Whether a workload has yet to say what it is built for."""
        return False

    def builds(self, family: Family) -> list[Self]:
        """Return it with each way to make its multipliers. They all take the same cycles."""
        return [self]

    def multiplier_parts(self) -> PartCounts:
        """Return those of its parts in which its `builds` differ."""
        return PartCounts()

    def with_scaled_bits(self, bits: int) -> Self:
        """Return it with requantisers that multiply only so many bits of a sum, if it can be."""
        return self

    def narrowed(self, narrow: int) -> Self:
        return replace(self, narrow=narrow)

    def equipped_for(self, jobs: Sequence[Job]) -> Self:
        """Return it with those of its cheap options that some of the jobs would use."""
        return self

    def sized_for(self, products: Sequence[Job]) -> Self:
        """Return it with the narrowest multipliers and weights that do for those products."""
        return self

    def extensions(self) -> list[Self]:
        """Return its forms beyond the default sweep, which only some workloads need."""
        return []

    def is_wasted_on(self, jobs: Sequence[Job]) -> bool:
        """Return whether a search for these jobs can leave it out of the default library."""
        return not any(self.bits != 16 or 16 in job.widths for job in filter(self.accepts, jobs))

    def accepts(self, job: Job) -> bool:
        """Return whether it can run the job, given blocks that fit."""
        return False

    # Its part in the e-graph.

    @classmethod
    def rules(cls) -> list[Rule]:
        """Return the rewrites that put work on this kind of atom."""
        return []

    @classmethod
    def patterns(cls) -> list[PatternRule]:
        """Return the rewrites that gather operations into a kernel of its own."""
        return []

    # Its hardware.

    @property
    def contents(self) -> str:
        """A digest of any weights that it has built in, which tie it to one workload."""
        return ""

    @property
    def macs(self) -> int:
        """The products a cycle that it gives to matrix products."""
        return 0

    @property
    @abstractmethod
    def ports(self) -> tuple[Port, ...]:
        """Its ports to memories. The one called `results` writes to the activations."""

    def port(self, name: str) -> Port:
        return next(port for port in self.ports if port.name == name)

    @abstractmethod
    def memories(self, sizes: Scratchpads) -> list[Memory]:
        """Return its own memories, without ports. They must not depend on `sizes.activations`."""

    def weight_memory(self, offered: Any) -> Any:
        """Return the bytes of weights that it is built with, where the design offers so many."""
        return offered

    @abstractmethod
    def layout(self, widths: Widths) -> Layout:
        """Return the fields of its instruction."""

    def legal(self, widths: Widths) -> dict[str, range]:
        """Return the values that fields may have. Any other stops the accelerator."""
        counts = range(1, 2 ** (widths.activations + 1))
        return {"m": counts, "n": counts, "rounding": range(len(ROUNDINGS))}

    @abstractmethod
    def part_counts(self, widths: Widths) -> PartCounts:
        """Return what its gateware is made of. Calibration learns the cost of each named part."""

    @abstractmethod
    def gateware(self, widths: Widths) -> Any:
        """Return a new `codesign.rtl.ports.Engine`."""

    def verilog_sources(self) -> dict[Path, str]:
        """Return the text of each Verilog file whose modules its gateware instantiates."""
        return {}

    @abstractmethod
    def checker(self, unit: str, memories: Any) -> Any:
        """Return a new `codesign.schedule.checker.units.UnitChecker` for its instructions."""


class Datapath(NamedTuple):
    """The tile that one call covers: any rows up to `most_m`, by exactly `k` by `n`."""

    most_m: int
    k: int
    n: int


@dataclass(frozen=True)
class TiledAtom(Atom):
    """An atom that runs a job in rectangular blocks, one instruction for each.

    `cycles`, `port_reads`, `holds`, `stored_weight_bytes` and `repeats` must also work elementwise
    on arrays, of arguments and of parameters: the search costs a library at once, by `stacked`.
    """

    TYPES: ClassVar[tuple[str, ...]]  # of the operands that it reads

    @property
    @abstractmethod
    def datapath(self) -> Datapath: ...

    @property
    @abstractmethod
    def lanes_out(self) -> Any:
        """The results that it finishes in a cycle."""

    @property
    def has_scales(self) -> bool:
        """Whether its results pass through requantisers, with their biases and scales."""
        return True

    @property
    def scaled_bits(self) -> int:
        """The bits of a sum that its requantisers multiply. A sum with more saturates."""
        return 32

    @property
    def writes_halves(self) -> bool:
        """Whether its results can be int16."""
        return self.bits == 16

    @property
    def takes_fine_bias(self) -> bool:
        return False

    def epilogue_layout(self, widths: Widths) -> Layout:
        options = {"scales": self.has_scales, "fine_bias": self.takes_fine_bias}
        return isa.epilogue_layout(widths, self.narrow, halves=self.writes_halves, **options)

    def epilogue_ports(self, residual: bool = False, table: bool = False) -> tuple[Port, ...]:
        """Return the ports of its epilogue, which may also read a residual and a look-up table."""
        lanes = self.lanes_out
        tables = (
            Port("biases", BIASES, BIAS_BYTES * lanes),
            Port("scales", SCALES, SCALE_BYTES * lanes),
        )
        return (
            *tables * self.has_scales,
            *[Port("lookups", LOOKUPS, 1, gathered=lookup_array(lanes))] * table,
            *[Port("residuals", ACTIVATIONS, lanes)] * residual,
            Port("results", ACTIVATIONS, lanes * (4 - 3 * self.narrow), writes=True),
        )

    def memories(self, sizes: Scratchpads) -> list[Memory]:
        lookups = lookup_array(self.lanes_out)
        usual = (
            Memory(WEIGHTS, 1, int(self.weight_memory(sizes.weights))),
            Memory(BIASES, 1, sizes.channels * BIAS_BYTES, BIAS_ENTRY),
            Memory(SCALES, 1, sizes.channels * SCALE_BYTES, SCALE_ENTRY),
            Memory(LOOKUPS, 1, lookups.entries, gathered=lookups),
        )
        read = {port.memory for port in self.ports}
        return [memory for memory in usual if memory.holds in read]

    def accepts(self, job: Job) -> bool:
        readable = all(operand.dtype in self.TYPES for operand in job.operands)
        if self.bits != 16 and any(view.bits == 16 and view.loops for view in job.operands):
            return False
        if job.epilogue.fine_bias and not self.takes_fine_bias:
            return False
        writable = self.writes_halves or job.output.bits != 16
        return readable and writable and (job.is_narrow or not self.narrow)

    @abstractmethod
    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        """Return the fields that make it do one block, whose data lies as `staging` says."""

    @abstractmethod
    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        """Return the exact cycles from start to done for a block of these sizes.

        `taps` is the tiling's. `finish` is false if later blocks add to its sums. The count may
        depend only on what `job.form` has, since jobs of one form share it.
        """

    @abstractmethod
    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        """Return how often a block reads each operand port, by the port's name."""

    def holds(self, m: Any, n: Any) -> Any:
        """Return whether it can keep `m` by `n` partial sums from one instruction to the next."""
        return False

    def weight_shape(self, job: Job, m: Any, k: Any, n: Any) -> tuple[Any, Any]:
        """Return the rows and columns of what `pack` gives for a block."""
        return k, n

    def pack(self, job: Job, block: Block, weights: Array) -> Array:
        """Return a block's `k` by `n` weights as the matrix that the datapath reads."""
        return weights

    def stored_weight_bytes(self, job: Job, m: Any, k: Any, n: Any) -> Any:
        """Return the length of what `stored_weights` gives for a block."""
        assert job.weights is not None
        rows, cols = self.weight_shape(job, m, k, n)
        return job.weights.bytes(rows * cols)

    def stored_weights(self, job: Job, block: Block, weights: Array) -> bytes:
        """Return a block's `k` by `n` weights as its memory holds them."""
        return self.pack(job, block, weights).astype(weights.dtype.newbyteorder("<")).tobytes()

    def takes_any_weights(self, job: Job) -> bool:
        """Return whether storing changes nothing, so that the weights need not be constant."""
        return True

    def repeats(self, job: Job, m: Any, n: Any) -> Any:
        """Return how often a block's biases and scales must be repeated, side by side."""
        return 1

    @property
    def site(self) -> str:
        """The e-graph's name for the datapath, which atoms that differ otherwise share."""
        return f"{self.KIND}:{'x'.join(map(str, self.datapath))}"

    @classmethod
    def stacked(cls, atoms: Sequence[Self]) -> Self:
        """Return one atom whose parameters are arrays, with `atoms` along the first of 3 axes."""
        columns: dict[str, Any] = {
            name: np.array([[[getattr(atom, name)]] for atom in atoms]) for name in cls.parameters()
        }
        return cls(**columns)
