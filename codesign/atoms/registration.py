"""The checks on a plugin's class before it becomes a kind of atom."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from codesign.atoms import BUILT_IN
from codesign.atoms.declared import Declared
from codesign.atoms.product import ProductAtom
from codesign.base.errors import InputError, located
from codesign.ir.kernels.base import require

# These are keys of a library file, or names of other blocks.
_RESERVED_KINDS = ("format", "scratchpad", "bus", "host", "load", "store", "control", "activations")


# The modules that a design's Verilog is compiled with.
_RESERVED_MODULES = "accelerator block memory_model self_test system testbench top trial"
_PRODUCT_MEMBERS = "KIND SWEEP VERILOG WEIGHTS interval latency multiply resources tile"


def check_names(kind: type[ProductAtom]) -> None:
    """Raise if a parameter or a method of the class would hide one that we supply."""
    ours = {name for name in dir(ProductAtom) if not name.startswith(("__", "_abc"))}
    ours -= set(_PRODUCT_MEMBERS.split())
    for own in (base for base in kind.__mro__ if not base.__module__.startswith("codesign.")):
        for name in sorted(ours & {*vars(own), *inspect.get_annotations(own)}):
            raise InputError(f"`{name}` is a member of ProductAtom; give yours another name")


def check_verilog(atom: Declared) -> None:
    """Raise unless the atom's files can be read, and copied into a design as they are."""
    for path, text in atom.verilog_sources().items():
        for number, line in enumerate(text.splitlines(), 1):
            with located(f"{path}: line {number}"):
                includes = re.match(r"\s*`include\b", line)
                require(not includes, "`include is not followed; list that file in VERILOG")
                if module := re.match(r"\s*module\s+(\w+)", line):
                    taken = module[1] in _RESERVED_MODULES.split()
                    require(not taken, f"a module of ours is called {module[1]}; rename yours")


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
