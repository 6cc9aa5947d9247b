"""Each stream operator keeps the laws of streams, given operands that keep them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import z3

from codesign.software.streams import operators as ours
from codesign.software.streams import search
from codesign.software.streams.code import TRUE, Expr, For, If, While, call
from codesign.software.streams.operators import Everywhere, Scalar
from codesign.toolflow.proofs.machine import Machine
from codesign.toolflow.proofs.obligation import Formula, Obligation, prove
from codesign.toolflow.proofs.stream_laws import BOUND, INT, Meaning, World, X, scalar_at


def _has_skipped(crd: Any, at: Formula, end: Formula, bound: Formula, found: Formula) -> Formula:
    passed = z3.And(at < found, found <= end, crd(found - 1) < bound)
    return z3.And(passed, z3.Or(found == end, crd(found) >= bound))


def _skip() -> None:
    """Each loop keeps an invariant and lowers a rank; the scan relies on the outcome."""
    crd, is_power = z3.Function("crd", INT, INT), z3.Function("is_power", INT, z3.BoolSort())
    first, at, end, bound, step = z3.Ints("first at end bound step")
    reads: list[Formula] = []

    def read(path: Formula, _array: Formula, _bytes: Formula, position: Formula) -> Formula:
        reads.append(z3.Implies(path, z3.And(first <= position, position < end)))
        return crd(position)

    def rising(m: Machine) -> Formula:
        here, stride = m(search.AT), m(search.STEP)
        return z3.And(first <= here, here < end, crd(here) < bound, stride >= 1, is_power(stride))

    def closing(m: Machine) -> Formula:
        ahead = m(search.AT) + m(search.STEP)
        return z3.And(rising(m), z3.Or(ahead >= end, crd(ahead) >= bound))

    halves = z3.Or(step == 1, z3.And(step % 2 == 0, is_power(step / 2)))
    powers = [is_power(1), z3.Implies(is_power(step), z3.And(is_power(2 * step), halves))]
    (begin, outward, inward, finish), now = search.gallop(), Machine({"coordinate": read})
    given = [first == at, at < end, crd(at) < bound]
    prove([*powers, *given], {"it starts below the bound": rising(now.after([begin]))})
    found = now.after([finish])(search.AT)
    for loop, invariant, rank, outcome in (
        (outward, rising, search.END - search.AT, closing(now)),
        (inward, closing, search.STEP, _has_skipped(crd, first, end, bound, found)),
    ):
        assert isinstance(loop, While)
        reads.clear()
        going, later = now.holds(loop.condition), now.after([If(loop.condition, loop.body)])
        claims = {
            "a trip passes only coordinates below the bound": invariant(later),
            "each trip lowers the rank, so it ends": z3.Implies(going, later(rank) < now(rank)),
            "it stops in the right place": z3.Or(going, outcome),
            "it reads only within its fibre": z3.And(*reads),
        }
        prove([*powers, invariant(now)], claims)


def _scan() -> None:
    world, (pos, crd) = World(), (z3.Function(name, INT, INT) for name in ("pos", "crd"))
    # A coordinate's position, if it has one; and the values by position.
    place, values = (z3.Function(name, INT, INT) for name in ("place", "values"))
    first, end, met = pos(z3.Int("parent")), pos(z3.Int("parent") + 1), [place(X)]

    def read(path: Formula, at: Formula) -> Formula:
        met.append(at)
        world.needs.append(z3.Implies(path, z3.And(first <= at, at < end)))
        return crd(at)

    def skip(path: Formula, _: Formula, at: Formula, stop: Formula, bound: Formula) -> Formula:
        met.extend([found := z3.FreshInt("skipped"), found - 1])
        world.needs.append(z3.Implies(path, z3.And(at < stop, crd(at) < bound)))
        facts.append(z3.Implies(path, _has_skipped(crd, at, stop, bound, found)))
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
        placed = (z3.Implies(i, place(crd(p)) == p) for p, i in zip(met, inside, strict=True))
        return z3.And(*facts, *ordered, *placed)

    def kept(machine: Machine) -> Formula:
        return z3.And(first <= machine(at), machine(at) <= end, machine(stop) == end)

    def has(machine: Machine, x: Formula) -> Formula:
        return z3.And(machine(at) <= place(x), place(x) < end, crd(place(x)) == x)

    begun = world.machine().after(stream.start)
    is_whole = z3.And(kept(begun), begun(at) == first)
    prove([first <= end], {"it starts with its whole fibre": is_whole})
    world.assume(rising)
    world.lawful(stream, Meaning(has, lambda x: values(place(x)), lambda m: end - m(at)), kept=kept)


def _expansion() -> None:
    x, value = (world := World()).everywhere("e")
    stream, size = world.operators.counted(x), z3.Int("size")
    at = stream.index

    def has(machine: Machine, index: Formula) -> Formula:
        return z3.And(machine.holds(x.present), machine(at) <= index, index < size)

    prove([], {"it starts at 0": world.machine().after(stream.start)(at) == 0})
    world.lawful(stream, Meaning(has, value, lambda m: z3.If(m(at) < size, size - m(at), 0)))


def _pair(combine: str) -> None:
    (a, one), (b, other) = map((world := World()).stream, "ab")
    now = world.machine()

    def value(x: Formula) -> Formula:
        if combine == "multiply":
            return one.value(x) * other.value(x)
        return z3.If(one.has(now, x), one.value(x), 0) + z3.If(other.has(now, x), other.value(x), 0)

    join = z3.And if combine == "multiply" else z3.Or
    meaning = Meaning(
        lambda m, x: join(one.has(m, x), other.has(m, x)),
        value,
        lambda m: one.rank(m) + other.rank(m),
    )
    world.lawful(getattr(world.operators, combine)(a, b), meaning)


def _masked() -> None:
    """A product with what is everywhere, on either side, is a guard and a map."""
    for order in (1, -1):
        (a, own), (x, value) = (world := World()).stream("a"), world.everywhere("e")
        meaning = own._replace(
            has=lambda m, at, own=own, x=x: z3.And(m.holds(x.present), own.has(m, at)),  # type: ignore[misc]
            value=lambda at, own=own, value=value: own.value(at) * value(at),  # type: ignore[misc]
        )
        factors: Any = [a, x][::order]
        world.lawful(world.operators.multiply(*factors), meaning)


def _mapped() -> None:
    a, own = (world := World()).stream("a")
    function = z3.Function("f", INT, INT)
    world.functions["f"] = lambda _, value: function(value)
    stream = ours.under(1, lambda x: replace(x, value=call("f", x.value)), a)  # type: ignore[arg-type]
    world.lawful(stream, own._replace(value=lambda x: function(own.value(x))))


def _pointwise(combine: str) -> None:
    """Prove the product or sum of two operands that are everywhere, and so of scalars."""
    (a, one), (b, other) = map((world := World()).everywhere, "ab")
    made, now = getattr(world.operators, combine)(a, b), world.machine()
    has = [now.holds(each.present) for each in (a, b)]
    present, value = scalar_at(now, made.value, X, now.holds(made.present))
    there, meant = z3.And(*has), one(X) * other(X)
    if combine == "add":
        there, meant = z3.Or(*has), z3.If(has[0], one(X), 0) + z3.If(has[1], other(X), 0)
    claims = {
        "it is present just where it is meant": z3.And(now.holds(made.present), present) == there,
        "its value is the one that is meant": z3.Implies(there, value == meant),
    }
    world.prove(claims)


def _filled() -> None:
    a, own = (world := World()).stream("a")
    made, now = world.operators.filled(a, [Expr("size")]), world.machine()
    assert isinstance(made, Everywhere)
    scalar = made.value(Expr("bound"))
    assert isinstance(scalar, Scalar)
    later = now.after(scalar.start)
    meant = z3.If(own.has(now, BOUND), own.value(BOUND), 0)
    unchanged = own.has(later, X) == own.has(now, X)
    claims = {
        "it is present": z3.And(now.holds(made.present), later.holds(scalar.present)),
        "it has the value, or else 0": later(scalar.value) == meant,
        "later indices are left to ask for": z3.Implies(X > BOUND, unchanged),
    }
    world.prove(claims)


def _contraction() -> None:
    """What has been added up, with what is left, stays the same from trip to trip."""
    a, own = (world := World()).stream("a")
    made = world.operators.contract(a)
    *setting, loop = made.start
    assert isinstance(loop, While)
    begun, now = world.machine().after(setting), world.machine().run(loop.before)
    going, index, ready = now.holds(loop.condition), now(a.index), now.holds(a.ready)
    later = now.after([If(loop.condition, loop.body)])
    taken = z3.And(going, ready)
    claims = {
        "it starts from nothing": z3.And(begun(made.value) == 0, z3.Not(begun.holds(made.present))),
        "it stops only when nothing is left": z3.Implies(own.has(now, X), going),
        "a trip drops just what it adds": own.has(later, X)
        == z3.And(own.has(now, X), z3.Not(z3.And(taken, index == X))),
        "a trip adds the value that it drops": later(made.value)
        == now(made.value) + z3.If(taken, own.value(index), 0),
        "it is present once it has added one": later.holds(made.present)
        == z3.Or(now.holds(made.present), taken),
        "each trip lowers the rank, so it ends": z3.Implies(going, own.rank(later) < own.rank(now)),
    }
    world.prove(claims)


def _dense_contraction() -> None:
    x, value = (world := World()).everywhere("e")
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
    a, own = (world := World()).stream("a")
    *setting, loop = world.operators.each(a, lambda *_: [], (Expr("bound"), Expr("end")))
    assert isinstance(loop, While)
    now, end = world.machine(), z3.Int("end")
    begun = now.after([*setting, *loop.before])
    going = begun.holds(loop.condition)
    claims = {
        "it drops just what is below its first": own.has(begun, X)
        == z3.And(own.has(now, X), X >= BOUND),
        "it goes on while any is left below its end": z3.Implies(
            z3.And(own.has(begun, X), end > X), going
        ),
        "it takes none from its end on": z3.Implies(going, begun(a.index) < end),
    }
    world.prove(claims)


def stream_obligations() -> Iterator[Obligation]:
    lawful = "stays in order, ends, and means"
    for name, claim, check in (
        ("scan", f"a scan {lawful} its fibre, and reads only within that", _scan),
        ("skip", "a galloping search ends at the first coordinate not below its bound", _skip),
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
