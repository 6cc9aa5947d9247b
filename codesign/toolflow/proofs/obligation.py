"""What is to be shown, and how a solver is asked."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias
from unittest.mock import patch

import z3

PROVED, BOUNDED, TESTED, FAILED = "proved", "bounded", "tested", "failed"

Formula: TypeAlias = Any  # z3 ships no type information
_SECONDS = 60


class Refuted(Exception):
    """With a counterexample, or else the reason that there is no proof."""


class Obligation(NamedTuple):
    """Unless `check` raises `Refuted`, the `claim`, with its domain or bound, has this `status`."""

    name: str
    claim: str
    check: Callable[[], object]
    status: str = PROVED


def prove(assumptions: Iterable[Formula], claims: dict[str, Formula], logic: str = "") -> None:
    """Assumptions that cannot all hold would prove anything, so they are refused too."""
    assumptions = list(assumptions)
    if _solver(assumptions, logic).check() == z3.unsat:
        raise Refuted("its assumptions contradict each other")
    for words, claim in claims.items():
        refute(words, [*assumptions, z3.Not(claim)], logic)


def refute(words: str, formulas: Iterable[Formula], logic: str = "") -> None:
    """Raises unless they cannot all hold."""
    solver = _solver(formulas, logic)
    if (answer := solver.check()) == z3.unknown:
        raise Refuted(f"z3 cannot tell whether {words}: {solver.reason_unknown()}")
    if answer == z3.sat:
        model = solver.model()
        values = sorted(f"{each}={model[each]}" for each in model if not each.arity())
        raise Refuted(f"it is false that {words}, for {', '.join(values)[:1500]}")


def is_valid(claim: Formula) -> bool:
    return bool(_solver([z3.Not(claim)], "").check() == z3.unsat)


def _solver(formulas: Iterable[Formula], logic: str) -> Any:
    solver = z3.SolverFor(logic) if logic else z3.Solver()
    solver.set(timeout=1000 * _SECONDS)
    solver.add(*formulas)
    return solver


@contextmanager
def shadowed(modules: Iterable[ModuleType], **names: object) -> Iterator[None]:
    """Let the code of those modules see these names in place of its own, or of Python's."""
    with ExitStack() as stack:
        for module, name in product(modules, names):
            stack.enter_context(patch.object(module, name, names[name], create=True))
        yield
