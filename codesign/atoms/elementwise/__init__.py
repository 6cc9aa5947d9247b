"""Atoms that a plugin defines by one lane: elementwise work, streamed through the scratchpad."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from codesign.base.errors import located
from codesign.base.numbers import ceil_div
from codesign.base.table import Table
from codesign.hardware.atom import MAX_LANES, UNBOUNDED, Atom, Datapath
from codesign.hardware.fpga.part_counts import Guessed, PartCounts, Product, registers
from codesign.hardware.isa import READ_LATENCY, Fields, Layout, Widths
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Staging
from codesign.ir.dtypes import item_bytes
from codesign.ir.kernels.templated import called
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.rule import Rule
from codesign.rewrites.software import window_rule

OPERAND_LATENCY = READ_LATENCY + 2  # from the step that reads the last operand to the lanes' start
MAX_LATENCY = 256
_MOST_OF_A_PARAMETER = 2**16

# LUTs and flip-flops around the lanes, for each bit of an address.
_LOOPS = Guessed.at("stream_address_bit", 6, 4)
_MATRIX = Guessed.at("stream_matrix_bit", 3.5, 1)


@dataclass(frozen=True)
class StreamAtom(Atom):
    """`lanes` copies of what `lane` builds. Further parameters are annotated whole numbers.

    A subclass sets `KIND`, `INPUTS`, `OUTPUT` and `REWRITE`, and may set `SWEEP`.
    """

    INPUTS: ClassVar[Mapping[str, str]]  # the dtype of each operand, by name
    OUTPUT: ClassVar[str]
    REWRITE: ClassVar[str]  # the term that it takes the place of
    SWEEP: ClassVar[Mapping[str, Sequence[int]]] = {"lanes": (1, 4, 16)}
    RULE: ClassVar[PatternRule]

    lanes: int

    @staticmethod
    @abstractmethod
    def model(*operands: Any) -> Any:
        """Its result, in NumPy."""

    @abstractmethod
    def lane(self, m: Any, start: Any, *operands: Any) -> Any:
        """Add one lane to the Amaranth module `m`, and return its result.

        The operands change only in cycles in which `start` is high.
        """

    @property
    @abstractmethod
    def latency(self) -> int:
        """The cycles from a `start` to the one in which its result is taken."""

    @property
    def interval(self) -> int:
        """The fewest cycles from one `start` to the next."""
        return 1

    @abstractmethod
    def resources(self) -> Mapping[str, float]:
        """An estimate of one lane's `luts`, `ffs` and `dsps`."""

    @classmethod
    def parameters(cls) -> list[str]:
        return [each.name for each in fields(cls) if not each.kw_only]

    @classmethod
    def parse(cls, table: Table) -> Self:
        defaults: dict[str, Any] = {
            f.name: f.default for f in fields(cls) if f.default is not MISSING
        }
        own = {
            name: table.integer(name, 0, _MOST_OF_A_PARAMETER, defaults.get(name))
            for name in cls.parameters()[1:]
        }
        atom = cls(table.power_of_two("lanes", 1, MAX_LANES, 4), **own)
        with located(f"{table.where}: {atom}"):
            called(cls.KIND, atom._check_figures)
        return atom

    def _check_figures(self) -> None:
        own = {"latency": self.latency, "interval": self.interval}
        timing = Table(own, "its timing", own)
        timing.integer("interval", 1, timing.integer("latency", 0, MAX_LATENCY) + 1)
        guess = Table(dict(self.resources()), "its resources", ("luts", "ffs", "dsps"))
        for name in guess.data:
            guess.number(name, 0, 10**6)

    @classmethod
    def default_sweep(cls) -> list[Self]:
        chosen = (dict(zip(cls.SWEEP, each, strict=True)) for each in product(*cls.SWEEP.values()))
        return [cls.parse(Table(each, f"{cls.KIND}: SWEEP", cls.parameters())) for each in chosen]

    @classmethod
    def patterns(cls) -> list[PatternRule]:
        return [cls.RULE]

    @classmethod
    def rules(cls) -> list[Rule]:
        return [
            window_rule(f"{cls.KIND}-as-elements", cls.FAMILY, cls.FAMILY),
            invoke_rule(cls.KIND),
            staging_rule(cls.KIND, family=cls.FAMILY),
        ]

    @classmethod
    def stacked(cls, atoms: Sequence[Self]) -> Self:
        """Its author's code need not work on arrays."""
        stack = super().stacked(atoms)
        vars(stack)["timing"] = np.array([atom.timing for atom in atoms]).T[..., None, None]
        return stack

    @cached_property
    def timing(self) -> tuple[int, int]:
        """Its latency, and the cycles for each start: the operands come through one port."""
        return self.latency, max(self.interval, len(self.INPUTS))

    def accepts(self, job: Job) -> bool:
        return job.operation == self.FAMILY

    def narrowed(self, narrow: int) -> Self:
        return self

    def extensions(self) -> list[Self]:
        return []

    @property
    def datapath(self) -> Datapath:
        return Datapath(UNBOUNDED, 1, self.lanes)

    @property
    def reads(self) -> Mapping[str, int]:
        return {"activations": self.lanes * max(map(item_bytes, self.TYPES))}

    @cached_property
    def lanes_out(self) -> Any:
        return self.lanes

    @property
    def writes(self) -> int:
        return self.lanes * item_bytes(self.OUTPUT)

    @property
    def matrices(self) -> list[str]:
        """The operands and then the result, as its instruction names them."""
        return [*(f"in{position}" for position in range(len(self.INPUTS))), "out"]

    def layout(self, widths: Widths) -> Layout:
        place = {"_bank": 1, "": widths.activations, "_stride": widths.activations + 1}
        places = {name + part: bits for name in self.matrices for part, bits in place.items()}
        return dict.fromkeys("mn", widths.activations + 1) | places

    def legal(self, widths: Widths) -> dict[str, range]:
        return {name: super(StreamAtom, self).legal(widths)[name] for name in "mn"}

    def instruction(self, job: Job, block: Block, staging: Staging, taps: int) -> Fields:
        given = {"m": len(block.m), "n": len(block.n)}
        for name, at in zip(self.matrices, (*staging.activations, staging.result), strict=True):
            given |= {f"{name}_bank": at.bank, name: at.address, f"{name}_stride": at.stride}
        return given

    def cycles(self, job: Job, m: Any, k: Any, n: Any, taps: Any, finish: Any) -> Any:
        latency, period = self.timing
        last_read = (m * ceil_div(n, self.lanes) - 1) * period + len(self.INPUTS)
        return last_read + OPERAND_LATENCY + latency + 1

    def port_reads(self, job: Job, m: Any, k: Any, n: Any, taps: Any) -> Mapping[str, Any]:
        return {"activations": m * ceil_div(n, self.lanes) * len(self.INPUTS)}

    def part_counts(self, widths: Widths) -> PartCounts:
        guess, address = self.resources(), widths.activations
        # Each form has a part of its own, since nothing says how its parameters bear on its cost.
        name = "_".join(map(str, [self.KIND, "lane", *list(self.values().values())[1:]]))
        lane = PartCounts.of(Guessed.at(name, guess.get("luts", 0), guess.get("ffs", 0)))
        lane += PartCounts.of(Product(18, 18), guess.get("dsps", 0))
        held = [8 * item_bytes(dtype) for dtype in self.TYPES]
        lane += registers(sum(held) + sum(held[:-1]) + 8 * item_bytes(self.OUTPUT))
        marks = registers(address + self.lanes.bit_length() + 1, OPERAND_LATENCY + self.latency + 1)
        loops = PartCounts.of(_LOOPS, address) + PartCounts.of(
            _MATRIX, address * len(self.matrices)
        )
        return lane * self.lanes + marks + loops

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.elementwise.engine import StreamEngine

        return StreamEngine(self, widths)
