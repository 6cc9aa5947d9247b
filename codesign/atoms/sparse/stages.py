"""The stages of a pipeline. Tokens pass through them in order, with fields that each has by name.

A name that no stage makes is a field of the instruction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple, TypeAlias

from codesign.hardware.isa import REQUANTIZE_LATENCY

GATHER_LATENCY = 2  # the RAM, and the choice of an element


class Field(NamedTuple):
    bits: int
    lanes: int = 1
    signed: bool = False


class Test(NamedTuple):
    """Whether `every` one of some flags or tests holds, or else any."""

    every: bool
    parts: tuple["Test | str", ...]


ALWAYS = Test(True, ())


def combined(every: bool, *parts: Test | str) -> Test | str:
    if not every and ALWAYS in parts:
        return ALWAYS
    left = tuple(dict.fromkeys(part for part in parts if part != ALWAYS))
    return left[0] if len(left) == 1 else Test(every, left)


def holds(test: Test | str, flag: Callable[[str], Any], true: Any) -> Any:
    """On NumPy arrays or on wires."""
    if isinstance(test, str):
        return flag(test)
    values = [holds(part, flag, true) for part in test.parts]
    return reduce(and_ if test.every else or_, values) if values else true


def flags(test: Test | str) -> list[str]:
    return (
        [test] if isinstance(test, str) else [name for part in test.parts for name in flags(part)]
    )


class Scan(NamedTuple):
    """The positions from a lane of one field to below a lane of another, `when` a test holds.

    They index the coordinates in the array `crd`; with none, they are the coordinates themselves.
    """

    first: tuple[str, int] | None  # None for 0
    end: tuple[str, int]
    when: Test | str
    bits: int
    crd: str = ""
    position: str = ""  # the fields that it makes
    found: str = ""


class Merge(NamedTuple):
    """An intersection, or else a union."""

    intersects: bool
    left: "Merge | Scan"
    right: "Merge | Scan"


def scans(tree: Merge | Scan) -> Iterator[Scan]:
    yield from [tree] if isinstance(tree, Scan) else (*scans(tree.left), *scans(tree.right))


@dataclass(frozen=True)
class Loop:
    """It repeats a token for each step through one level, or once if there is none. `hit` marks the
    steps that found a coordinate, and `closes` the last. `lanes` of them go in one step."""

    tree: Merge | Scan
    hit: str
    closes: str
    coordinate: str  # a lone scan of a compressed level leaves that to a gather
    inside: Test | str  # whether the token is a point of the loops around
    lanes: int = 1
    filled: str = ""

    latency = 2

    @property
    def reads(self) -> list[str]:
        ends = (end[0] for scan in scans(self.tree) for end in (scan.first, scan.end) if end)
        return [*ends, *flags(self.inside), *(f for s in scans(self.tree) for f in flags(s.when))]

    @property
    def makes(self) -> list[str]:
        own = (name for scan in scans(self.tree) for name in (scan.position, scan.found))
        return list(filter(None, (self.hit, self.closes, self.coordinate, self.filled, *own)))


@dataclass(frozen=True)
class Gather:
    """An array's elements: one for each lane of the address, or else neighbouring ones. They are 0
    unless `when` holds."""

    array: str
    address: str
    result: str
    when: Test | str = ALWAYS

    latency = GATHER_LATENCY

    @property
    def reads(self) -> list[str]:
        return [*filter(None, [self.address]), *flags(self.when)]

    @property
    def makes(self) -> list[str]:
        return [self.result]


@dataclass(frozen=True)
class Compute:
    """Lane by lane: "add", "multiply", "locate" (a * b + c), or a function of one operand. Across
    lanes: "ramp" adds each lane's number, "mask" clears those from a count on, and "fold" adds up
    neighbours. "rescale" takes a value and its scale."""

    operation: str
    reads: tuple[str, ...]
    result: str

    @property
    def latency(self) -> int:
        return REQUANTIZE_LATENCY if self.operation == "rescale" else 1

    @property
    def makes(self) -> list[str]:
        return [self.result]


@dataclass(frozen=True)
class Reduce:
    """It adds up `value` `when` a test holds, and passes on only the tokens that `closes` marks.
    The outermost sum goes on into the next instruction, unless that is to `finish`."""

    value: str
    when: Test | str
    closes: str
    total: str
    found: str
    outermost: bool

    latency = 1

    @property
    def reads(self) -> list[str]:
        return [self.value, self.closes, *flags(self.when)]

    @property
    def makes(self) -> list[str]:
        return [self.total, self.found]


Stage: TypeAlias = Loop | Gather | Compute | Reduce


def arrays_of(stage: Stage) -> list[str]:
    if isinstance(stage, Loop) and isinstance(stage.tree, Merge):
        return [scan.crd for scan in scans(stage.tree) if scan.crd]
    return [stage.array] if isinstance(stage, Gather) else []


class Written(NamedTuple):
    """One level of the result."""

    hit: str
    closes: str
    coordinate: str  # "" if it is dense


class Write(NamedTuple):
    """The last stage. `when` a test holds it appends `value`, and the coordinates above it."""

    levels: tuple[Written, ...]
    value: str
    when: Test | str
    filled: str

    @property
    def reads(self) -> list[str]:
        own = (name for level in self.levels for name in level)
        return list(filter(None, (*own, self.value, self.filled, *flags(self.when))))
