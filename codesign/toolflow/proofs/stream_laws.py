"""The laws of streams, and operands of which nothing else is known.

A state `has` some coordinates still to give, each with a value, and a `rank` of at least 0.
By induction over its steps, a loop over a lawful stream ends, and meets each coordinate once, in
rising order. By induction over the operators, every stream that we build is lawful.
"""

from collections.abc import Callable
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


def _head_laws(
    live: Formula, index: Formula, ready: Formula, has: Callable[[Formula], Formula], x: Formula
) -> dict[str, Formula]:
    return {
        "all that is left lies from its index on, and it is live": z3.Implies(
            has(x), z3.And(live, index <= x)
        ),
        "it has its index when it is ready": z3.Implies(z3.And(live, ready), has(index)),
    }


def _step_laws(
    index: Formula, had: Formula, has: Formula, ranks: tuple[Formula, Formula], x: Formula
) -> dict[str, Formula]:
    return {
        "a step drops just its index": has == z3.And(had, x != index),
        "a step lowers its rank": z3.And(ranks[1] >= 0, ranks[1] < ranks[0]),
    }


def _seek_laws(
    before: tuple[Formula, ...], after: tuple[Formula, ...], bound: Formula, x: Formula
) -> dict[str, Formula]:
    """Each side is whether it is live, its index, whether it is ready, has `x`, and its rank."""
    (_, index, ready, had, rank), (live, reached, arrived, has, lower) = before, after
    moves = z3.Or(bound > index, z3.And(bound == index, z3.Not(ready)))
    return {
        "a seek drops just what is below its bound": has == z3.And(had, x >= bound),
        "a seek reaches its bound": z3.Implies(
            live, z3.Or(reached > bound, z3.And(reached == bound, arrived))
        ),
        "a seek that must move lowers its rank": z3.And(
            lower >= 0, lower <= rank, z3.Implies(moves, lower < rank)
        ),
    }


class World:
    """Operands of which only the laws are known. The laws are stated for each state that is met."""

    def __init__(self) -> None:
        self.operators, self.functions = (
            Operators(Variables("unsigned")),
            dict[str, Callable[..., Formula]](),
        )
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

        def met(state: Formula) -> Formula:
            self._points.append(index(state))
            self.assume(
                lambda x: z3.And(
                    rank(state) >= 0,
                    *_head_laws(
                        live(state), index(state), ready(state), lambda at: has(state, at), x
                    ).values(),
                )
            )
            return state

        def head(state: Formula, x: Formula) -> tuple[Formula, ...]:
            return live(state), index(state), ready(state), has(state, x), rank(state)

        def step(path: Formula, state: Formula) -> Formula:
            new, may = met(z3.FreshInt(name)), z3.And(live(state), ready(state))
            self.needs.append(z3.Implies(path, may))
            self.assume(
                lambda x: z3.Implies(
                    may,
                    z3.And(
                        *_step_laws(
                            index(state), has(state, x), has(new, x), (rank(state), rank(new)), x
                        ).values()
                    ),
                )
            )
            return new

        def seek(path: Formula, state: Formula, bound: Formula) -> Formula:
            new = met(z3.FreshInt(name))
            self.needs.append(z3.Implies(path, live(state)))
            self.assume(
                lambda x: z3.Implies(
                    live(state),
                    z3.And(*_seek_laws(head(state, x), head(new, x), bound, x).values()),
                )
            )
            return new

        def read(path: Formula, state: Formula, at: Formula) -> Formula:
            self.needs.append(
                z3.Implies(path, z3.And(live(state), ready(state), index(state) == at))
            )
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
        return Everywhere(
            [], Expr(f"{name}_present"), Expr("size"), lambda at: Scalar([], TRUE, call(name, at))
        ), value

    def machine(self) -> Machine:
        return Machine(self.functions)

    def prove(self, claims: dict[str, Formula], *assumed: Formula) -> None:
        laws = [law(x) for law, x in product(self._laws, self._points)]
        prove(
            [*laws, *assumed],
            claims | {"it uses its operands only as their laws allow": z3.And(*self.needs)},
        )

    def lawful(
        self, stream: Any, meaning: Meaning, *assumed: Formula, kept: Any = lambda _: True
    ) -> None:
        """From any state. `kept` is what more must hold of each."""

        def head(machine: Machine) -> tuple[Formula, ...]:
            machine.run(stream.peek)
            live = machine.holds(stream.live)
            index, ready = machine(stream.index, live), truth(machine(stream.ready, live))
            return live, index, ready, meaning.has(machine, X), meaning.rank(machine)

        live, index, ready, had, rank = before = head(now := self.machine())
        self._points.append(index)
        given = z3.And(live, ready)
        present, value = scalar_at(now, stream.value, index, given)
        stepped = now.after([If(stream.live & stream.ready, stream.step)])
        sought = now.after([If(stream.live, stream.seek(Expr("bound")))])
        steps = _step_laws(index, had, meaning.has(stepped, X), (rank, meaning.rank(stepped)), X)
        claims = _head_laws(live, index, ready, lambda x: meaning.has(now, x), X)
        claims["its value is the one that is meant"] = z3.Implies(
            given, z3.And(present, value == meaning.value(index))
        )
        claims |= {words: z3.Implies(given, law) for words, law in steps.items()}
        claims |= {
            w: z3.Implies(live, law)
            for w, law in _seek_laws(before, head(sought), BOUND, X).items()
        }
        claims["its state stays sound"] = z3.And(kept(stepped), kept(sought))
        self.prove(claims, kept(now), *assumed)


def scalar_at(
    machine: Machine, value: Any, index: Formula, path: Formula
) -> tuple[Formula, Formula]:
    """Whether a stream's value at that index is present, and what it is."""
    own, scalar = machine.copy(), value(Expr("here"))
    own.state |= {"here": index, "asked": z3.If(path, 1, 0)}
    own.run([If(Expr("asked"), scalar.start)])
    present = truth(own(scalar.present, path))
    return present, own(scalar.value, z3.And(path, present))
