"""A plugin's class completed as an atom: with its kernel, and the rule that leads to that."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from codesign.atoms.elementwise import StreamAtom
from codesign.base.errors import InputError, check_choice
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels import KERNELS
from codesign.ir.kernels.arithmetic import Elementwise
from codesign.ir.kernels.base import require
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.literal import Literal
from codesign.ir.kernels.terms import Term, Variable, parts
from codesign.ir.templates.read import read_templates
from codesign.rewrites.patterns import PatternRule

MAX_INPUTS = 3


def completed(kind: type[StreamAtom]) -> type[Lanewise]:
    """The class is changed in place. Returns its kernel."""
    missing = [name for name in ("KIND", "INPUTS", "OUTPUT", "REWRITE") if not hasattr(kind, name)]
    if missing := missing + sorted(kind.__abstractmethods__):
        raise InputError(f"it lacks {', '.join(missing)}")
    # It goes into egglog, Verilog and file names as it is.
    plain = isinstance(kind.KIND, str) and re.fullmatch(r"[a-z]([a-z0-9_]{0,30}[a-z])?", kind.KIND)
    require(bool(plain), "KIND must be lower-case letters, digits and _, and end in a letter")
    named = isinstance(kind.INPUTS, Mapping) and 1 <= len(kind.INPUTS) <= MAX_INPUTS
    require(named, f"INPUTS must map the names of 1 to {MAX_INPUTS} operands to their dtypes")
    swept = isinstance(kind.SWEEP, Mapping) and all(
        isinstance(v, Sequence) for v in kind.SWEEP.values()
    )
    require(swept, "SWEEP must map parameters to lists of their values")
    require(callable(kind.resources), "resources must be a method")
    for dtype in (*kind.INPUTS.values(), kind.OUTPUT):
        check_choice("dtype", dtype, INTEGERS)

    inputs = {name: {"shape": "[$shape...]", "dtype": dtype} for name, dtype in kind.INPUTS.items()}
    entry = {"inputs": inputs, "match": kind.REWRITE, "result": kind.REWRITE}
    [template] = read_templates({"rules": {f"{kind.KIND}-gather": entry}}, "REWRITE")[1]
    same = PatternRule.of(template, KERNELS)
    for term in (part for part in parts(same.match) if isinstance(part, Term)):
        scalar = term.kind is Literal and "shape" not in dict(term.params)
        require(
            scalar or issubclass(term.kind, Elementwise), f"{term.kind.NAME} is not elementwise"
        )

    kind.FAMILY, kind.TYPES = f"atom:{kind.KIND}", tuple(kind.INPUTS.values())
    members = {"NAME": kind.FAMILY, "OPERANDS": tuple(kind.INPUTS), "TYPES": kind.TYPES}
    model = inspect.getattr_static(kind, "model")
    require(isinstance(model, staticmethod), "model must be a @staticmethod")
    kernel = type(
        kind.KIND,
        (Lanewise,),
        members | {"RESULT": kind.OUTPUT, "MODEL": model, "BODY": same.match},
    )
    gathered = Term(kernel, tuple(map(Variable, kind.INPUTS)), ())
    kind.RULE = PatternRule(same.name, same.arguments, same.match, gathered)
    if "__dataclass_fields__" not in vars(kind):
        dataclass(frozen=True)(kind)
    return kernel
