"""Adding kernels, rules, atoms and dialects. Each call checks what it is given, at once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from codesign.atoms import KINDS
from codesign.atoms.elementwise import StreamAtom
from codesign.atoms.elementwise.declare import completed
from codesign.base.errors import InputError, located
from codesign.base.files import PathLike, as_path, read_text
from codesign.base.numbers import python_number
from codesign.base.plugins import run_file
from codesign.base.yaml_files import MAX_YAML_BYTES, parse_yaml
from codesign.ir import dialects
from codesign.ir.dialect import Dialect
from codesign.ir.kernels import ADDED
from codesign.ir.kernels.base import require
from codesign.ir.kernels.registry import RESERVED, known_kernels
from codesign.ir.kernels.templated import templated
from codesign.ir.templates.read import read_templates
from codesign.rewrites import patterns
from codesign.rewrites.patterns import PatternRule
from codesign.rewrites.signatures import check_signature
from codesign.rewrites.soundness import Counterexample, check_bodies, check_rule

if TYPE_CHECKING:
    from codesign.toolflow.verify.lanes import AtomCheck

__all__ = [
    "Counterexample",
    "StreamAtom",
    "atom",
    "check_atom",
    "declare",
    "dialect",
    "kernel",
    "load",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Kind = TypeVar("_Kind", bound=type[StreamAtom])

_RESERVED_KINDS = ("format", "scratchpad", "bus", "host", "load", "store", "control", "activations")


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
    """Add a subclass of `StreamAtom` to the default library, and to those that files can name."""
    require(isinstance(kind, type) and issubclass(kind, StreamAtom), "expected a StreamAtom class")
    with located(kind.__name__):
        own_kernel = completed(kind)
        free = issubclass(KINDS.get(kind.KIND, StreamAtom), StreamAtom)
        require(free and kind.KIND not in _RESERVED_KINDS, f"the KIND {kind.KIND!r} is taken")
        require(bool(kind.default_sweep()), "its SWEEP is empty")
    check_rule(kind.RULE, names=(f"the atom {kind.KIND}", "REWRITE", "model"))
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
    subject: type[StreamAtom] | StreamAtom, *, samples: int = 1000, seed: int = 0
) -> "AtomCheck":
    """Simulate a lane, and compare its values with the model and its cycles with the timing.

    For a class, that is each form in its `SWEEP`.
    """
    from codesign.toolflow.verify.lanes import check_lanes

    require(hasattr(subject, "RULE"), "expected a class that has @plugin.atom, or one of its atoms")
    samples = python_number(samples)
    require(type(samples) is int and samples > 0, "samples must be a whole number from 1")
    atoms = [subject] if isinstance(subject, StreamAtom) else subject.default_sweep()
    return check_lanes(atoms, samples, seed)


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
