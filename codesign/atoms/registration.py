"""The checks on a plugin's class before it becomes a kind of atom."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from codesign.atoms import BUILT_IN
from codesign.atoms.declared import Declared
from codesign.base.errors import InputError
from codesign.ir.kernels.base import require

# These are keys of a library file, or names of other blocks.
_RESERVED_KINDS = ("format", "scratchpad", "bus", "host", "load", "store", "control", "activations")


def complete(kind: type[Declared], members: Sequence[str]) -> None:
    """Make the class a frozen dataclass, in place. It must have `KIND`, and those other members."""
    missing = [name for name in ("KIND", *members) if not hasattr(kind, name)]
    if missing := missing + sorted(kind.__abstractmethods__):
        raise InputError(f"it lacks {', '.join(missing)}")
    # It goes into egglog, Verilog and file names as it is.
    plain = isinstance(kind.KIND, str) and re.fullmatch(r"[a-z]([a-z0-9_]{0,30}[a-z])?", kind.KIND)
    require(bool(plain), "KIND must be lower-case letters, digits and _, and end in a letter")
    taken = kind.KIND in (*_RESERVED_KINDS, *(each.KIND for each in BUILT_IN))
    require(not taken, f"the KIND {kind.KIND!r} is taken")
    lists = isinstance(kind.SWEEP, Mapping) and all(
        isinstance(values, Sequence) for values in kind.SWEEP.values()
    )
    require(lists, "SWEEP must map parameters to lists of their values")
    require(callable(kind.resources), "resources must be a method")
    files = kind.VERILOG
    named = isinstance(files, list | tuple) and all(isinstance(each, str | Path) for each in files)
    require(named, "VERILOG must be a list of file names")
    # A name is taken from the folder of the file that defines the class, if there is one.
    module = getattr(inspect.getmodule(kind), "__file__", None)
    kind.VERILOG = [(Path(module or ".").parent / each).absolute() for each in files]
    if "__dataclass_fields__" not in vars(kind):
        dataclass(frozen=True)(kind)
