"""What a program's maker says of it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from codesign.base.errors import InputError


class WrongProgram(InputError):
    """It may hang, or may give other values than its graph."""


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongProgram(otherwise)


class Claim(NamedTuple):
    """An atom's instruction does a block of an operation: its rows, terms and columns; or on a
    pipeline, a stretch of its outermost loop."""

    engine: int
    operation: str
    block: Sequence[range]


class Started(NamedTuple):
    entry: int
    entry_bytes: int
    claims: Sequence[Claim]


class Hosted(NamedTuple):
    operation: str
    offsets: Sequence[int]  # of its operands, and then of its results


class Witness(NamedTuple):
    places: Mapping[str, int]  # of the tensors that are in the image, by id
    phases: Sequence[Started | Hosted]
    preload: Started | None = None
    views: Collection[str] = ()  # the operations that nothing carries out
