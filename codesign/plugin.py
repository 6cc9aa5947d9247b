"""Adding kernels, rules, atoms and dialects. Each call checks what it is given, at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from codesign.atoms import KINDS
from codesign.atoms.declared import Declared
from codesign.atoms.elementwise import StreamAtom
from codesign.atoms.elementwise.gather import add_gathering_rule
from codesign.atoms.product import ProductAtom
from codesign.atoms.product.tile import TileInputs
from codesign.atoms.registration import check_names, check_verilog, complete
from codesign.base.errors import InputError, located
from codesign.base.files import PathLike, as_path, read_text
from codesign.base.numbers import python_number
from codesign.base.plugins import run_file
from codesign.base.yaml_files import MAX_YAML_BYTES, parse_yaml
from codesign.ir import dialects
from codesign.ir.dialects import Dialect
from codesign.ir.kernels import ADDED
from codesign.ir.kernels.base import require
from codesign.ir.kernels.registry import RESERVED, known_kernels
from codesign.ir.kernels.templated import templated
from codesign.ir.templates.read import read_templates
from codesign.rewrites import patterns
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.soundness import Counterexample, check_bodies, check_rule, check_signature

if TYPE_CHECKING:
    from codesign.toolflow.verify.atoms import AtomCheck

__all__ = [
    "Counterexample",
    "ProductAtom",
    "StreamAtom",
    "TileInputs",
    "atom",
    "check_atom",
    "declare",
    "dialect",
    "kernel",
    "load",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Kind = TypeVar("_Kind", bound=type[Declared])


def load(file: PathLike) -> None:
    """A `.py` file is run. A `.yaml` file holds templates, and is only read."""
    path = as_path(file)
    if path.suffix == ".py":
        run_file(path)
    elif path.suffix.lower() in (".yaml", ".yml"):
        _declare(read_text(path, MAX_YAML_BYTES), str(path))
    else:
        raise InputError(f"{path}: a plugin must be a .py or a .yaml file")


def declare(templates: str) -> None:
    """Add the kernels and the rules of a YAML text. A wrong rule raises `Counterexample`."""
    _declare(templates, "templates")


def kernel(
    template: str, *, c: Callable[..., str] | None = None
) -> Callable[[_Function], _Function]:
    """Add the one kernel of a YAML text, with the decorated NumPy function as its meaning.

    `c` spells one element of its result in C, for a kernel that has no body.
    """

    def add(function: _Function) -> _Function:
        _declare(template, "template", function, c)
        return function

    return add


def atom(kind: _Kind) -> _Kind:
    """Add a `ProductAtom` or a `StreamAtom` to the default library, and let files name it."""
    is_atom = isinstance(kind, type) and issubclass(kind, ProductAtom | StreamAtom)
    require(is_atom, "expected a ProductAtom or a StreamAtom class")
    with located(kind.__name__):
        if issubclass(kind, ProductAtom):
            check_names(kind)
        complete(kind, ["INPUTS", "OUTPUT", "REWRITE"] if issubclass(kind, StreamAtom) else [])
        own_kernel = add_gathering_rule(kind) if issubclass(kind, StreamAtom) else None
        require(bool(forms := kind.default_sweep()), "its SWEEP is empty")
        check_verilog(forms[0])
    for rule in kind.patterns():
        check_rule(rule, names=(f"the atom {kind.KIND}", "REWRITE", "model"))
    if own_kernel:
        ADDED[own_kernel.NAME] = own_kernel
    KINDS[kind.KIND] = kind
    return kind


def dialect(added: Dialect) -> Dialect:
    """Let `--dialect` name it, and let any graph hold its node types and tags."""
    require(isinstance(added, Dialect), "expected a Dialect")
    require(added.name not in dialects.STOCK, f"the dialect {added.name!r} is built in")
    dialects.ADDED[added.name] = added
    return added


def check_atom(
    subject: type[Declared] | Declared, *, samples: int = 1000, seed: int = 0
) -> "AtomCheck":
    """Simulate a lane or an array, and check its values and its declared timing.

    For a class, that is each form in its `SWEEP`.
    """
    from codesign.toolflow.verify.atoms import check_atoms

    kind = subject if isinstance(subject, type) else type(subject)
    is_added = issubclass(kind, Declared) and "__dataclass_fields__" in vars(kind)
    require(
        is_added and hasattr(kind, "KIND"),
        "expected a class that has @plugin.atom, or one of its atoms",
    )
    samples = python_number(samples)
    require(type(samples) is int and samples > 0, "samples must be a whole number from 1")
    atoms = [subject] if isinstance(subject, Declared) else subject.default_sweep()
    return check_atoms(atoms, samples, seed)


def _declare(
    text: str,
    where: str,
    function: Callable[..., Any] | None = None,
    spelling: Callable[..., str] | None = None,
) -> None:
    """All of it is added, or none."""
    require(isinstance(text, str), f"expected YAML text, not {type(text).__name__}")
    templates, rule_templates = read_templates(parse_yaml(text, where), where)
    require(not function or len(templates) == 1, f"{where}: a function needs just one kernel")
    known, added = known_kernels(), []
    with located(where):
        for template in templates:
            require(
                not template.name.startswith(RESERVED), f"{template.name}: that prefix is reserved"
            )
            known[template.name] = kind = templated(template, known, function, spelling)
            added.append(kind)
            if function and template.bodies:
                check_bodies(kind)
            if function or template.bodies:
                kind.LOCAL = check_signature(kind)
        rules = [PatternRule.of(each, known) for each in rule_templates]
        for rule in rules:
            check_rule(rule)
    ADDED.update((kind.NAME, kind) for kind in added)
    patterns.ADDED.update((rule.name, rule) for rule in rules)
