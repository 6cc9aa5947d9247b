"""The widths to which a float model is quantised: one pair for all, or some for each operation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from codesign.base.errors import InputError
from codesign.base.table import brief

MIXED, NONE = "mixed", "none"


@dataclass(frozen=True)
class Precision:
    """The type of activations and the bits of weights, with exceptions by the float tensors' ids.

    `own_weights` is by a product's result. Products read an int16 tensor of `byte_factors` as
    bytes, while its other readers keep all its bits.
    """

    activations: str
    weight_bits: int
    own_types: Mapping[str, str] = field(default_factory=dict)
    own_weights: Mapping[str, int] = field(default_factory=dict)
    byte_factors: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, name: object) -> "Precision":
        """Return the precision called `int8`, `int16`, or as `w4a8` is."""
        if name in ("int8", "int16"):
            return cls(str(name), int(str(name).removeprefix("int")))
        if found := isinstance(name, str) and re.fullmatch("w([1-8])a(8|16)", name):
            return cls(f"int{found[2]}", int(found[1]))
        raise InputError(
            f"unknown type to quantize to {brief(name)}; choose from int8, int16, {MIXED}, {NONE}, "
            "or weights of 1 to 8 bits with activations of 8 or 16, as in w4a8 and w8a16"
        )
