"""What the checker asks of each atom. The code that answers lies in that atom's own folder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from codesign.hardware.atom import Atom
from codesign.ir.folding import Call
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import Memories
from codesign.schedule.checker.results import Operation


class Begun(Protocol):
    """An operation of the graph, with what has been computed of it so far."""

    call: Call

    @property
    def is_done(self) -> bool: ...


OwnProgress = TypeVar("OwnProgress", bound=Begun)


class UnitChecker(ABC, Generic[OwnProgress]):
    """Follows the instructions of one unit, in their order, through a whole program."""

    def __init__(self, unit: str, atom: Atom, memories: Memories) -> None:
        self.unit, self.atom, self.memories = unit, atom, memories

    @abstractmethod
    def begin(self, call: Call) -> OwnProgress:
        """Return the record of an operation whose first instruction is about to be checked."""

    @abstractmethod
    def check(self, event: Event, operation: OwnProgress, block: Sequence[range]) -> None:
        """Raise `WrongProgram` unless the instruction computes that block of the operation."""

    @property
    def is_idle(self) -> bool:
        """Whether it holds no unfinished sums, as it must not when a launch ends."""
        return True


class BlockChecker(UnitChecker[Operation]):
    """The checker of an atom whose blocks are rows, terms and columns."""

    def begin(self, call: Call) -> Operation:
        return Operation(call, self.memories)
