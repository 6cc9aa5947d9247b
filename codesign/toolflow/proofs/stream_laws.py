"""The laws of streams, and operands of which nothing else is known.

A state `has` some coordinates still to give, each with a value, and a `rank` of at least 0.
By induction over its steps, a loop over a lawful stream ends, and meets each coordinate once, in
rising order. By induction over the operators, every stream that we build is lawful.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import z3

from codesign.software.streams.code import TRUE, Expr, If, Set, Variables, call
from codesign.software.streams.operators import Everywhere, Operators, Scalar, Stream
from codesign.toolflow.proofs.machine import Machine, truth
from codesign.toolflow.proofs.obligation import Formula, prove

INT, _BOOL = z3.IntSort(), z3.BoolSort()
X, BOUND = z3.Ints("x bound")


class Meaning(NamedTuple):
    has: Callable[[Machine, Formula], Formula]
    value: Callable[[Formula], Formula]
    rank: Callable[[Machine], Formula]


class _Head(NamedTuple):
    """What a state of a stream shows, and whether it still has a coordinate."""

    live: Formula
    position: Formula  # the stream's index
    ready: Formula
    rank: Formula
    has: Callable[[Formula], Formula]


def _head_laws(now: _Head, x: Formula) -> dict[str, Formula]:
    ahead = z3.Implies(now.has(x), z3.And(now.live, now.position <= x))
    given = z3.Implies(z3.And(now.live, now.ready), now.has(now.position))
    return {
        "all that is left lies from its index on, and it is live": ahead,
        "it has its index when it is ready": given,
    }


def _step_laws(now: _Head, then: _Head, x: Formula) -> dict[str, Formula]:
    return {
        "a step drops just its index": then.has(x) == z3.And(now.has(x), x != now.position),
        "a step lowers its rank": z3.And(then.rank >= 0, then.rank < now.rank),
    }


def _seek_laws(now: _Head, then: _Head, bound: Formula, x: Formula) -> dict[str, Formula]:
    moves = z3.Or(bound > now.position, z3.And(bound == now.position, z3.Not(now.ready)))
    reached = z3.Or(then.position > bound, z3.And(then.position == bound, then.ready))
    lowers = z3.And(then.rank >= 0, then.rank <= now.rank, z3.Implies(moves, then.rank < now.rank))
    return {
        "a seek drops just what is below its bound": then.has(x) == z3.And(now.has(x), x >= bound),
        "a seek reaches its bound": z3.Implies(then.live, reached),
        "a seek that must move lowers its rank": lowers,
    }


def _all(laws: dict[str, Formula]) -> Formula:
    return z3.And(*laws.values())


class World:
    """Operands of which only the laws are known. The laws are stated for each state that is met."""

    def __init__(self) -> None:
        self.operators = Operators(Variables("unsigned"))
        self.functions: dict[str, Callable[..., Formula]] = {}
        self.needs: list[Formula] = []  # that the code must meet, such as to step only when ready
        self._laws: list[Callable[[Formula], Formula]] = []
        self._points = [X, BOUND]

    def assume(self, law: Callable[[Formula], Formula]) -> None:
        self._laws.append(law)

    def stream(self, name: str) -> tuple[Stream, Meaning]:
        live, ready = (z3.Function(f"{name}_{n}", INT, _BOOL) for n in ("live", "ready"))
        index, rank, value = (
            z3.Function(f"{name}_{n}", INT, INT) for n in ("index", "rank", "value")
        )
        has = z3.Function(f"{name}_has", INT, INT, _BOOL)

        def head(state: Formula) -> _Head:
            return _Head(live(state), index(state), ready(state), rank(state), partial(has, state))

        def met(state: Formula) -> Formula:
            self._points.append(index(state))
            self.assume(lambda x: z3.And(rank(state) >= 0, _all(_head_laws(head(state), x))))
            return state

        def step(path: Formula, state: Formula) -> Formula:
            new, may = met(z3.FreshInt(name)), z3.And(live(state), ready(state))
            self.needs.append(z3.Implies(path, may))
            self.assume(lambda x: z3.Implies(may, _all(_step_laws(head(state), head(new), x))))
            return new

        def seek(path: Formula, state: Formula, bound: Formula) -> Formula:
            new, may = met(z3.FreshInt(name)), live(state)
            self.needs.append(z3.Implies(path, may))
            laws = partial(_seek_laws, head(state), head(new), bound)
            self.assume(lambda x: z3.Implies(may, _all(laws(x))))
            return new

        def read(path: Formula, state: Formula, at: Formula) -> Formula:
            may = z3.And(live(state), ready(state), index(state) == at)
            self.needs.append(z3.Implies(path, may))
            return value(at)

        own = {"live": live, "index": index, "ready": ready}
        self.functions |= {f"{name}_{k}": (lambda _, s, f=f: f(s)) for k, f in own.items()}
        self.functions |= {f"{name}_step": step, f"{name}_seek": seek, f"{name}_read": read}
        state, heads = Expr(name), {k: Expr(f"{name}_is_{k}") for k in own}
        met(z3.Int(name))
        stream = Stream(
            start=[],
            peek=[Set(place, call(f"{name}_{k}", state)) for k, place in heads.items()],
            step=[Set(state, call(f"{name}_step", state))],
            seek=lambda bound: [Set(state, call(f"{name}_seek", state, bound))],
            value=lambda at: Scalar([], TRUE, call(f"{name}_read", state, at)),
            **heads,
        )
        return stream, Meaning(lambda m, x: has(m(state), x), value, lambda m: rank(m(state)))

    def everywhere(self, name: str) -> tuple[Everywhere, Any]:
        value = z3.Function(f"{name}_value", INT, INT)

        def read(path: Formula, at: Formula) -> Formula:
            self.needs.append(z3.Implies(path, z3.Int(f"{name}_present") != 0))
            return value(at)

        self.functions[name] = read
        present, size = Expr(f"{name}_present"), Expr("size")
        return Everywhere([], present, size, lambda at: Scalar([], TRUE, call(name, at))), value

    def machine(self) -> Machine:
        return Machine(self.functions)

    def prove(self, claims: dict[str, Formula], *assumed: Formula) -> None:
        laws = [law(x) for law, x in product(self._laws, self._points)]
        needs = {"it uses its operands only as their laws allow": z3.And(*self.needs)}
        prove([*laws, *assumed], claims | needs)

    def lawful(
        self, stream: Any, meaning: Meaning, *assumed: Formula, kept: Any = lambda _: True
    ) -> None:
        """Prove the laws for a stream, from any state. `kept` is what more must hold of each."""

        def head(machine: Machine) -> _Head:
            machine.run(stream.peek)
            live = machine.holds(stream.live)
            index, ready = machine(stream.index, live), truth(machine(stream.ready, live))
            return _Head(live, index, ready, meaning.rank(machine), partial(meaning.has, machine))

        before = head(now := self.machine())
        live, index, given = before.live, before.position, z3.And(before.live, before.ready)
        self._points.append(index)
        present, value = scalar_at(now, stream.value, index, given)
        stepped = now.after([If(stream.live & stream.ready, stream.step)])
        sought = now.after([If(stream.live, stream.seek(Expr("bound")))])
        # A step is judged by what is left and by the rank, so it is not followed by a peek.
        after = before._replace(rank=meaning.rank(stepped), has=partial(meaning.has, stepped))
        steps, seeks = _step_laws(before, after, X), _seek_laws(before, head(sought), BOUND, X)
        claims = _head_laws(before, X)
        is_meant = z3.And(present, value == meaning.value(index))
        claims["its value is the one that is meant"] = z3.Implies(given, is_meant)
        claims |= {words: z3.Implies(given, law) for words, law in steps.items()}
        claims |= {words: z3.Implies(live, law) for words, law in seeks.items()}
        claims["its state stays sound"] = z3.And(kept(stepped), kept(sought))
        self.prove(claims, kept(now), *assumed)


def scalar_at(
    machine: Machine, value: Any, index: Formula, path: Formula
) -> tuple[Formula, Formula]:
    """Return whether a stream's value at that index is present, and what it is."""
    own, scalar = machine.copy(), value(Expr("here"))
    own.state |= {"here": index, "asked": z3.If(path, 1, 0)}
    own.run([If(Expr("asked"), scalar.start)])
    present = truth(own(scalar.present, path))
    return present, own(scalar.value, z3.And(path, present))
