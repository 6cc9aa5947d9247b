"""Each stream operator keeps the laws of streams, given operands that keep them.

A state `has` some coordinates still to give, each with a value, and a `rank` of at least 0.
By induction over its steps, a loop over a lawful stream ends, and meets each coordinate once, in
rising order. By induction over the operators, every stream that we build is lawful.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import z3

from codesign.proofs.machine import Machine, truth
from codesign.proofs.obligation import Formula, Obligation, prove
from codesign.streams import operators as ours
from codesign.streams.code import TRUE, Expr, For, If, Set, Variables, While, call
from codesign.streams.operators import Everywhere, Operators, Scalar, Stream

_INT, _BOOL = z3.IntSort(), z3.BoolSort()
_X, _BOUND = z3.Ints("x bound")


class _Meaning(NamedTuple):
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


class _World:
    """Operands of which only the laws are known. The laws are stated for each state that is met."""

    def __init__(self) -> None:
        self.operators, self.functions = (
            Operators(Variables("unsigned")),
            dict[str, Callable[..., Formula]](),
        )
        self.needs: list[Formula] = []  # that the code must meet, such as to step only when ready
        self._laws: list[Callable[[Formula], Formula]] = []
        self._points = [_X, _BOUND]

    def assume(self, law: Callable[[Formula], Formula]) -> None:
        self._laws.append(law)

    def stream(self, name: str) -> tuple[Stream, _Meaning]:
        live, ready = (z3.Function(f"{name}_{n}", _INT, _BOOL) for n in ("live", "ready"))
        index, rank, value = (
            z3.Function(f"{name}_{n}", _INT, _INT) for n in ("index", "rank", "value")
        )
        has = z3.Function(f"{name}_has", _INT, _INT, _BOOL)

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
        return stream, _Meaning(lambda m, x: has(m(state), x), value, lambda m: rank(m(state)))

    def everywhere(self, name: str) -> tuple[Everywhere, Any]:
        value = z3.Function(f"{name}_value", _INT, _INT)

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
        self, stream: Any, meaning: _Meaning, *assumed: Formula, kept: Any = lambda _: True
    ) -> None:
        """From any state. `kept` is what more must hold of each."""

        def head(machine: Machine) -> tuple[Formula, ...]:
            machine.run(stream.peek)
            live = machine.holds(stream.live)
            index, ready = machine(stream.index, live), truth(machine(stream.ready, live))
            return live, index, ready, meaning.has(machine, _X), meaning.rank(machine)

        live, index, ready, had, rank = before = head(now := self.machine())
        self._points.append(index)
        given = z3.And(live, ready)
        present, value = _scalar(now, stream.value, index, given)
        stepped = now.after([If(stream.live & stream.ready, stream.step)])
        sought = now.after([If(stream.live, stream.seek(Expr("bound")))])
        steps = _step_laws(index, had, meaning.has(stepped, _X), (rank, meaning.rank(stepped)), _X)
        claims = _head_laws(live, index, ready, lambda x: meaning.has(now, x), _X)
        claims["its value is the one that is meant"] = z3.Implies(
            given, z3.And(present, value == meaning.value(index))
        )
        claims |= {words: z3.Implies(given, law) for words, law in steps.items()}
        claims |= {
            w: z3.Implies(live, law)
            for w, law in _seek_laws(before, head(sought), _BOUND, _X).items()
        }
        claims["its state stays sound"] = z3.And(kept(stepped), kept(sought))
        self.prove(claims, kept(now), *assumed)


def _scalar(machine: Machine, value: Any, index: Formula, path: Formula) -> tuple[Formula, Formula]:
    """Whether a stream's value at that index is present, and what it is."""
    own, scalar = machine.copy(), value(Expr("here"))
    own.state |= {"here": index, "asked": z3.If(path, 1, 0)}
    own.run([If(Expr("asked"), scalar.start)])
    present = truth(own(scalar.present, path))
    return present, own(scalar.value, z3.And(path, present))


def _scan() -> None:
    world, (pos, crd) = _World(), (z3.Function(name, _INT, _INT) for name in ("pos", "crd"))
    # A coordinate's position, if it has one; and the values by position.
    place, values = (z3.Function(name, _INT, _INT) for name in ("place", "values"))
    first, end, met = pos(z3.Int("parent")), pos(z3.Int("parent") + 1), [place(_X)]

    def read(path: Formula, at: Formula) -> Formula:
        met.append(at)
        world.needs.append(z3.Implies(path, z3.And(first <= at, at < end)))
        return crd(at)

    def skip(path: Formula, _: Formula, at: Formula, stop: Formula, bound: Formula) -> Formula:
        met.extend([found := z3.FreshInt("skipped"), found - 1])
        world.needs.append(z3.Implies(path, z3.And(at < stop, crd(at) < bound)))
        facts.append(
            z3.Implies(
                path,
                z3.And(
                    at < found,
                    found <= stop,
                    crd(found - 1) < bound,
                    z3.Or(found == stop, crd(found) >= bound),
                ),
            )
        )
        return found

    facts: list[Formula] = []
    world.functions |= {
        "pos": lambda _, at: pos(at),
        "crd": read,
        "SKIP": skip,
        "values": lambda _, at: values(at),
    }
    stream = world.operators.scan(
        Expr("pos"), Expr("crd"), Expr("parent"), lambda _, p: Scalar([], TRUE, Expr("values")[p])
    )
    at, stop = (line.place for line in stream.start)  # type: ignore[union-attr]

    def rising(_: Formula) -> Formula:
        inside = [z3.And(first <= p, p < end) for p in met]
        pairs = product(zip(met, inside, strict=True), repeat=2)
        ordered = (z3.Implies(z3.And(i, j, p < q), crd(p) < crd(q)) for (p, i), (q, j) in pairs)
        return z3.And(
            *facts,
            *ordered,
            *(z3.Implies(i, place(crd(p)) == p) for p, i in zip(met, inside, strict=True)),
        )

    def kept(machine: Machine) -> Formula:
        return z3.And(first <= machine(at), machine(at) <= end, machine(stop) == end)

    def has(machine: Machine, x: Formula) -> Formula:
        return z3.And(machine(at) <= place(x), place(x) < end, crd(place(x)) == x)

    begun = world.machine().after(stream.start)
    prove(
        [first <= end], {"it starts with its whole fibre": z3.And(kept(begun), begun(at) == first)}
    )
    world.assume(rising)
    world.lawful(
        stream, _Meaning(has, lambda x: values(place(x)), lambda m: end - m(at)), kept=kept
    )


def _expansion() -> None:
    x, value = (world := _World()).everywhere("e")
    stream, size = world.operators.counted(x), z3.Int("size")
    at = stream.index

    def has(machine: Machine, index: Formula) -> Formula:
        return z3.And(machine.holds(x.present), machine(at) <= index, index < size)

    prove([], {"it starts at 0": world.machine().after(stream.start)(at) == 0})
    world.lawful(stream, _Meaning(has, value, lambda m: z3.If(m(at) < size, size - m(at), 0)))


def _pair(combine: str) -> None:
    (a, one), (b, other) = map((world := _World()).stream, "ab")
    now = world.machine()

    def value(x: Formula) -> Formula:
        if combine == "multiply":
            return one.value(x) * other.value(x)
        return z3.If(one.has(now, x), one.value(x), 0) + z3.If(other.has(now, x), other.value(x), 0)

    join = z3.And if combine == "multiply" else z3.Or
    meaning = _Meaning(
        lambda m, x: join(one.has(m, x), other.has(m, x)),
        value,
        lambda m: one.rank(m) + other.rank(m),
    )
    world.lawful(getattr(world.operators, combine)(a, b), meaning)


def _masked() -> None:
    """A product with what is everywhere, on either side, is a guard and a map."""
    for order in (1, -1):
        (a, own), (x, value) = (world := _World()).stream("a"), world.everywhere("e")
        meaning = own._replace(
            has=lambda m, at, own=own, x=x: z3.And(m.holds(x.present), own.has(m, at)),  # type: ignore[misc]
            value=lambda at, own=own, value=value: own.value(at) * value(at),  # type: ignore[misc]
        )
        factors: Any = [a, x][::order]
        world.lawful(world.operators.multiply(*factors), meaning)


def _mapped() -> None:
    a, own = (world := _World()).stream("a")
    function = z3.Function("f", _INT, _INT)
    world.functions["f"] = lambda _, value: function(value)
    stream = ours.under(1, lambda x: replace(x, value=call("f", x.value)), a)  # type: ignore[arg-type]
    world.lawful(stream, own._replace(value=lambda x: function(own.value(x))))


def _pointwise(combine: str) -> None:
    """Of two that are everywhere, and so of scalars."""
    (a, one), (b, other) = map((world := _World()).everywhere, "ab")
    made, now = getattr(world.operators, combine)(a, b), world.machine()
    has = [now.holds(each.present) for each in (a, b)]
    present, value = _scalar(now, made.value, _X, now.holds(made.present))
    product_of = z3.And(*has), one(_X) * other(_X)
    there, meant = (
        product_of
        if combine == "multiply"
        else (z3.Or(*has), z3.If(has[0], one(_X), 0) + z3.If(has[1], other(_X), 0))
    )
    world.prove(
        {
            "it is present just where it is meant": z3.And(now.holds(made.present), present)
            == there,
            "its value is the one that is meant": z3.Implies(there, value == meant),
        }
    )


def _filled() -> None:
    a, own = (world := _World()).stream("a")
    made, now = world.operators.filled(a, [Expr("size")]), world.machine()
    assert isinstance(made, Everywhere)
    scalar = made.value(Expr("bound"))
    assert isinstance(scalar, Scalar)
    later = now.after(scalar.start)
    claims = {
        "it is present": z3.And(now.holds(made.present), later.holds(scalar.present)),
        "it has the value, or else 0": later(scalar.value)
        == z3.If(own.has(now, _BOUND), own.value(_BOUND), 0),
        "later indices are left to ask for": z3.Implies(
            _X > _BOUND, own.has(later, _X) == own.has(now, _X)
        ),
    }
    world.prove(claims)


def _contraction() -> None:
    """What has been added up, with what is left, stays the same from trip to trip."""
    a, own = (world := _World()).stream("a")
    made = world.operators.contract(a)
    *setting, loop = made.start
    assert isinstance(loop, While)
    begun, now = world.machine().after(setting), world.machine().run(loop.before)
    going, index, ready = now.holds(loop.condition), now(a.index), now.holds(a.ready)
    later = now.after([If(loop.condition, loop.body)])
    taken = z3.And(going, ready)
    claims = {
        "it starts from nothing": z3.And(begun(made.value) == 0, z3.Not(begun.holds(made.present))),
        "it stops only when nothing is left": z3.Implies(own.has(now, _X), going),
        "a trip drops just what it adds": own.has(later, _X)
        == z3.And(own.has(now, _X), z3.Not(z3.And(taken, index == _X))),
        "a trip adds the value that it drops": later(made.value)
        == now(made.value) + z3.If(taken, own.value(index), 0),
        "it is present once it has added one": later.holds(made.present)
        == z3.Or(now.holds(made.present), taken),
        "each trip lowers the rank, so it ends": z3.Implies(going, own.rank(later) < own.rank(now)),
    }
    world.prove(claims)


def _dense_contraction() -> None:
    x, value = (world := _World()).everywhere("e")
    made = world.operators.contract(x)
    *setting, guard = made.start
    assert isinstance(guard, If)
    [loop] = guard.then
    assert isinstance(loop, For)
    now = world.machine()
    added = now.after([If(guard.condition, loop.body)])(made.value) - now(made.value)
    claims = {
        "it starts from nothing": now.after(setting)(made.value) == 0,
        "it runs over every index": z3.And(now(loop.first) == 0, now(loop.end) == now(x.size)),
        "a trip adds its index's value": added
        == z3.If(now.holds(x.present), value(now(loop.counter)), 0),
        "it is present if its operand is": now.holds(made.present) == now.holds(x.present),
    }
    world.prove(claims)


def _stretch() -> None:
    """A thread's loop begins at its first index, and goes on while one below its end is left."""
    a, own = (world := _World()).stream("a")
    *setting, loop = world.operators.each(a, lambda *_: [], (Expr("bound"), Expr("end")))
    assert isinstance(loop, While)
    now, end = world.machine(), z3.Int("end")
    begun = now.after([*setting, *loop.before])
    going = begun.holds(loop.condition)
    claims = {
        "it drops just what is below its first": own.has(begun, _X)
        == z3.And(own.has(now, _X), _X >= _BOUND),
        "it goes on while any is left below its end": z3.Implies(
            z3.And(own.has(begun, _X), end > _X), going
        ),
        "it takes none from its end on": z3.Implies(going, begun(a.index) < end),
    }
    world.prove(claims)


def stream_obligations() -> Iterator[Obligation]:
    lawful = "stays in order, ends, and means"
    for name, claim, check in (
        ("scan", f"a scan {lawful} its fibre, and reads only within that", _scan),
        ("expand", f"an expansion {lawful} every index", _expansion),
        (
            "intersect",
            f"an intersection {lawful} the product of its operands",
            lambda: _pair("multiply"),
        ),
        ("union", f"a union {lawful} the sum of its operands", lambda: _pair("add")),
        ("locate", f"a stream times a dense operand {lawful} their product", _masked),
        ("map", f"a map {lawful} the function of each value", _mapped),
        (
            "multiply-dense",
            "two dense operands, or scalars, give their product",
            lambda: _pointwise("multiply"),
        ),
        ("add-dense", "two dense operands, or scalars, give their sum", lambda: _pointwise("add")),
        ("fill", "a filled stream has its operand's values, and else 0", _filled),
        ("contract", "a contraction ends, and adds each value once", _contraction),
        ("contract-dense", "a dense contraction adds each value once", _dense_contraction),
        ("stretch", "a thread takes just its own stretch of a stream", _stretch),
    ):
        yield Obligation(f"stream/{name}", f"{claim}; for all lengths and integers", check)
