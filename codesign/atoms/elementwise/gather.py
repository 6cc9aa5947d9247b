"""The kernel of a plugin's elementwise atom, and the rule that gathers operations into it."""

import inspect
from collections.abc import Mapping

from codesign.atoms.elementwise.lanes import Lanes
from codesign.base.errors import check_choice
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels import KERNELS
from codesign.ir.kernels.arithmetic import Elementwise
from codesign.ir.kernels.base import require
from codesign.ir.kernels.constants import Literal
from codesign.ir.kernels.lanewise import Lanewise
from codesign.ir.kernels.terms import Term, Variable, parts
from codesign.ir.templates.read import read_templates
from codesign.rewrites.patterns import PatternRule

MAX_INPUTS = 3


def add_gathering_rule(kind: type[Lanes]) -> type[Lanewise]:
    """Give the class its `FAMILY`, `TYPES` and `RULE`, and return its kernel."""
    named = isinstance(kind.INPUTS, Mapping) and 1 <= len(kind.INPUTS) <= MAX_INPUTS
    require(named, f"INPUTS must map the names of 1 to {MAX_INPUTS} operands to their dtypes")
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
    return kernel
