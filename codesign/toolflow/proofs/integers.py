"""Running our own Python on unknown whole numbers, down every path that it can take."""

import builtins
from collections.abc import Callable, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import z3

from codesign.toolflow.proofs.obligation import Formula, Refuted, prove, refute, shadowed

# A test that z3 cannot settle in so many steps goes both ways. A limit on time would make the paths
# depend on the machine's load.
_STEPS_A_TEST = 20_000


class Path:
    """The tests that one run has made. `choices` replays an earlier run's, and grows."""

    def __init__(self, choices: list[bool]) -> None:
        self.facts: list[Formula] = []
        self.choices, self.others, self._made = choices, list[list[bool]](), 0

    def number(self, name: str, least: Any = 1, below: Any = None) -> "Unknown":
        self.assume((value := Unknown(z3.Int(name), self)) >= least)
        if below is not None:
            self.assume(value < below)
        return value

    def assume(self, fact: Any) -> None:
        self.facts.append(formula(fact))

    def decide(self, test: Formula) -> bool:
        if self._made == len(self.choices):
            possible = [self._may(each) for each in (test, z3.Not(test))]
            self.others += [[*self.choices, False]] * all(possible)
            self.choices.append(possible[0])
        self._made += 1
        self.facts.append(test if (choice := self.choices[self._made - 1]) else z3.Not(test))
        return choice

    def _may(self, test: Formula) -> bool:
        solver = z3.Solver()
        solver.set(rlimit=_STEPS_A_TEST)
        solver.add(*self.facts, test)
        return bool(solver.check() != z3.unsat)


def formula(value: Any) -> Formula:
    return (
        value.term
        if isinstance(value, Unknown)
        else z3.BoolVal(value)
        if isinstance(value, bool)
        else value
    )


def _number(value: Any) -> Formula:
    term = formula(value)
    return z3.If(term, 1, 0) if z3.is_bool(term) else term if z3.is_expr(term) else z3.IntVal(term)


def _lifted(operation: Callable[[Any, Any], Formula], *, turned: bool = False) -> Any:
    def method(self: "Unknown", other: Any) -> "Unknown":
        pair = _number(self), _number(other)
        return Unknown(z3.simplify(operation(*pair[:: -1 if turned else 1])), self.path)

    return method


class Unknown:
    """A whole number, or a test of some. To ask whether a test holds is to choose a path.

    Division is Python's where the divisor is positive, as all of ours are.
    """

    def __init__(self, term: Formula, path: Path) -> None:
        self.term, self.path = term, path

    __add__ = __radd__ = _lifted(lambda a, b: a + b)
    __mul__ = __rmul__ = _lifted(lambda a, b: a * b)
    __sub__, __rsub__ = (_lifted(lambda a, b: a - b, turned=turned) for turned in (False, True))
    __floordiv__, __rfloordiv__ = (_lifted(lambda a, b: a / b, turned=t) for t in (False, True))
    __mod__, __rmod__ = (_lifted(lambda a, b: a % b, turned=turned) for turned in (False, True))
    __lt__, __le__ = _lifted(lambda a, b: a < b), _lifted(lambda a, b: a <= b)
    __gt__, __ge__ = _lifted(lambda a, b: a > b), _lifted(lambda a, b: a >= b)
    __eq__, __ne__ = _lifted(lambda a, b: a == b), _lifted(lambda a, b: a != b)

    def __neg__(self) -> Any:
        return 0 - self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return self.path.decide(self.term if z3.is_bool(self.term) else self.term != 0)


class Span:
    """A `range` of unknown ends, which is not empty."""

    def __init__(self, *ends: Any) -> None:
        self.start, self.stop = ends if len(ends) > 1 else (0, *ends)


def length(sized: Any) -> Any:
    return sized.stop - sized.start if isinstance(sized, Span) else builtins.len(sized)


def on_every_path(modules: Sequence[ModuleType], run: Callable[[Path], dict[str, Any]]) -> None:
    """Prove the claims that `run` gives. It may call the code of `modules`."""
    waiting, first = [list[bool]()], True
    while waiting:
        path = Path(waiting.pop())
        with shadowed(modules, len=length, np=SimpleNamespace(minimum=min, maximum=max)):
            claims = {words: formula(claim) for words, claim in run(path).items()}
        if not claims:
            raise Refuted("it claims nothing")
        if first:
            prove(path.facts, {})
        for words, claim in claims.items():
            refute(words, [*path.facts, z3.Not(claim)])
        waiting, first = waiting + path.others, False


def within(value: Any, first: Any, end: Any) -> Formula:
    return z3.And(formula(first <= value), formula(value < end))
