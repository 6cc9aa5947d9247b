"""What the two sorts of atom that a plugin can define have in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import located
from codesign.base.files import read_text
from codesign.base.table import Table
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.part_counts import Guessed, PartCounts, Product
from codesign.ir.kernels.templated import called

MAX_LATENCY = 256
_MOST_OF_A_PARAMETER = 2**16
_MAX_VERILOG_BYTES = 2**24


class Trial(NamedTuple):
    """A test of an atom's own gateware, apart from all that we build around it.

    `build` adds that gateware to an Amaranth module, given a signal for each of `inputs`, and
    returns its results.
    """

    inputs: list[tuple[Any, Array]]  # an Amaranth shape, and a value for each cycle
    build: Callable[[Any, list[Any]], Sequence[Any]]
    starts: Array  # the cycle in which each sample goes in
    wanted: Array  # by sample and result
    operands: Callable[[int], str]  # a sample's, in words


@dataclass(frozen=True)
class Declared(TiledAtom):
    """An atom that declares the timing and the area of its own gateware."""

    SWEEP: ClassVar[Mapping[str, Sequence[int]]] = {}  # each parameter's values in the library
    VERILOG: ClassVar[Sequence[str | Path]] = ()  # files with the modules that it instantiates

    @property
    @abstractmethod
    def latency(self) -> int:
        """The cycles from some operands to their result."""

    @property
    def interval(self) -> int:
        """The fewest cycles from some operands to the next."""
        return 1

    @abstractmethod
    def resources(self) -> Mapping[str, float] | PartCounts:
        """Return an estimate of its `luts`, `ffs` and `dsps`; or else its calibrated parts."""

    @abstractmethod
    def trial(self, samples: int, rng: np.random.Generator) -> Trial:
        """Return a random test of about so many samples."""

    def verilog_sources(self) -> dict[Path, str]:
        return {path: read_text(path, _MAX_VERILOG_BYTES) for path in map(Path, self.VERILOG)}

    @classmethod
    def own_parameters(cls) -> list[str]:
        return [each.name for each in fields(cls) if not each.kw_only]

    @classmethod
    def parse(cls, table: Table) -> Self:
        usual: dict[str, Any] = {f.name: f.default for f in fields(cls) if f.default is not MISSING}
        options = cls.options(table)
        own = {
            name: table.integer(name, 0, _MOST_OF_A_PARAMETER, usual.get(name))
            for name in cls.own_parameters()
            if name not in options
        }
        atom = cls(**own, **options)
        with located(f"{table.where}: {atom}"):
            called(cls.KIND, atom.check_figures)
        return atom

    def check_figures(self) -> None:
        """Raise `InputError` unless all that it declares is within our limits."""
        own = {"latency": self.latency, "interval": self.interval}
        timing = Table(own, "its timing", own)
        timing.integer("interval", 1, timing.integer("latency", 0, MAX_LATENCY) + 1)
        if not isinstance(resources := self.resources(), PartCounts):
            estimate = Table(dict(resources), "its resources", ("luts", "ffs", "dsps"))
            for name in estimate.data:
                estimate.number(name, 0, 10**6)

    @classmethod
    def default_sweep(cls) -> list[Self]:
        chosen = (dict(zip(cls.SWEEP, each, strict=True)) for each in product(*cls.SWEEP.values()))
        return [
            cls.parse(Table(each, f"{cls.KIND}: SWEEP" if each else cls.KIND, cls.parameters()))
            for each in chosen
        ]


def estimated_parts(atom: Declared, part: str, ignored: Sequence[str] = ()) -> PartCounts:
    """Return the atom's `resources` as parts, so that calibration can replace an estimate.

    Nothing says how its parameters bear on its cost, so each form has a part of its own, whose name
    has the values of all but the `ignored` ones.
    """
    if isinstance(resources := atom.resources(), PartCounts):
        return resources
    values = (getattr(atom, name) for name in atom.own_parameters() if name not in ignored)
    name = "_".join(map(str, [atom.KIND, part, *values]))
    logic = Guessed.at(name, resources.get("luts", 0), resources.get("ffs", 0))
    return PartCounts.of(logic) + PartCounts.of(Product(18, 18), resources.get("dsps", 0))
