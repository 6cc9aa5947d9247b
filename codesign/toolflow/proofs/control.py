"""Queues, tokens, merges and the AXI handshakes, by induction over the cycles.

An invariant holds after a reset, and from any state that has it the next has it too.
"""

from collections.abc import Callable, Iterator
from functools import partial

import z3

from codesign.atoms.dot import Dot
from codesign.atoms.sparse import coordinates
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.isa import FIRST_ATOM, TOKEN_BITS
from codesign.hardware.memory import Scratchpads
from codesign.rtl import control, dma, parts, sequencer, walker
from codesign.toolflow.proofs.bits import resized
from codesign.toolflow.proofs.circuit import Circuit, Cycle
from codesign.toolflow.proofs.obligation import Formula, Obligation, prove

_DEPTHS = [2**power for power in range(1, 13)]
_BUSES = 4, 8, 16, 32, 64, 128
_PAGE = 4096


def _number(term: Formula) -> Formula:
    return resized(term, 40, signed=False)


def _hardware(bus: int = 16) -> Hardware:
    return Hardware((Dot(8),), Scratchpads(8192, 4096, 64), Bus(bus, 16, 32))


def _always(
    circuit: Circuit,
    invariant: Callable[[Cycle], Formula],
    step: Callable[[Cycle, Cycle], tuple[list[Formula], dict[str, Formula]]],
) -> None:
    """Prove an invariant. `step` returns what the surroundings promise, and what follows."""
    prove([], {"a reset makes it sound": invariant(circuit.after_reset())})
    assumed, claims = step(now := circuit.anywhere(), then := now.next())
    prove([invariant(now), *assumed], claims | {"it stays sound": invariant(then)})


def _queue(depth: int) -> None:
    circuit = Circuit(queue := parts.Queue(8, depth))
    written, fetched = circuit.addresses()
    at = z3.BitVec("position", 40)

    def stored(c: Cycle) -> Formula:
        return z3.If(c.holds(queue.full), depth, _number(c[written] - c[fetched]))

    def length(c: Cycle) -> Formula:
        return stored(c) + _number(c[queue.valid])

    def entry(c: Cycle, position: Formula) -> Formula:
        later = c[fetched] + resized(position - _number(c[queue.valid]), len(fetched))
        return z3.If(z3.And(c.holds(queue.valid), position == 0), c[queue.head], c.memory()[later])

    def sound(c: Cycle) -> Formula:
        wrapped = z3.Implies(c.holds(queue.full), c[written] == c[fetched])
        return z3.And(wrapped, c.holds("stored") == (stored(c) != 0))

    def step(now: Cycle, then: Cycle) -> tuple[list[Formula], dict[str, Formula]]:
        push, pop = _number(now[queue.push]), _number(now[queue.pop])
        wanted = z3.If(at + pop == length(now), now[queue.tail], entry(now, at + pop))
        in_order = z3.Implies(z3.ULT(at, length(then)), entry(then, at) == wanted)
        return [now[queue.push] & now[queue.full] == 0, now[queue.pop] & ~now[queue.valid] == 0], {
            "nothing is lost or repeated": length(then) == length(now) + push - pop,
            "its entries stay in order": in_order,
            "it offers what it has": z3.Implies(stored(now) != 0, then.holds(queue.valid)),
            "it says when it is empty": now.holds(queue.empty) == (length(now) == 0),
        }

    prove([], {"it starts empty": length(circuit.after_reset()) == 0})
    _always(circuit, sound, step)


def _tokens() -> None:
    circuit = Circuit(unit := sequencer.Sequencer(_hardware(), FIRST_ATOM))
    others = dict(enumerate(circuit.named("given")))

    def balance(c: Cycle, other: int) -> Formula:
        return _number(c[f"tokens_from_{other}"]) + _number(c[others[other]])

    def covered(c: Cycle) -> Formula:
        paid = (z3.Implies(c.holds(unit.header.wait[o]), balance(c, o) >= 1) for o in others)
        return z3.And(*paid)

    def sound(c: Cycle) -> Formula:
        starts = z3.Implies(c.holds(unit.start), z3.And(c.holds(unit.running), covered(c)))
        return z3.And(starts, z3.Implies(c.holds(unit.running), c.holds("whole")))

    def step(now: Cycle, then: Cycle) -> tuple[list[Formula], dict[str, Formula]]:
        def change(other: int) -> Formula:
            spent = now[unit.start] & now[unit.header.wait[other]]
            return _number(now[unit.granted[other]]) - _number(spent)

        kept = (balance(then, o) == balance(now, o) + change(o) for o in others)
        may = z3.And(now.holds("whole"), z3.Not(now.holds(unit.running)), covered(now))
        no_overflow = (balance(now, other) < 2**TOKEN_BITS for other in others)
        return [now[unit.done] & ~now[unit.running] == 0, *no_overflow], {
            "no token is lost or repeated": z3.And(*kept),
            "it starts just when it is idle and has its tokens": then.holds(unit.start) == may,
        }

    _always(circuit, sound, step)


def _merge(kind: str) -> None:
    for bits, left in ((16, 1), (32, 1), (16, 2), (32, 3)):
        now = Circuit(unit := getattr(coordinates, kind)(bits, left, 1)).anywhere()
        sides, here = (unit.a, unit.b), now[unit.o.p.coordinate]
        live = [now.holds(side.valid) for side in sides]
        there = [z3.And(now.holds(s.valid), now[s.p.coordinate] == here) for s in sides]
        a, b = (z3.If(t, now[side.p.found], 0) for t, side in zip(there, sides, strict=True))
        both, valid = z3.Concat(b, a), now.holds(unit.o.valid)
        found = z3.If(z3.And(a != 0, b != 0), both, 0) if kind == "Intersect" else both
        least = (z3.Implies(now.holds(s.valid), z3.ULE(here, now[s.p.coordinate])) for s in sides)
        moves = z3.And(valid, now.holds(unit.o.ready))
        taken = (now.holds(s.ready) == z3.And(moves, t) for s, t in zip(sides, there, strict=True))
        claims = {
            "it ends just when it must": valid == (z3.And if kind == "Intersect" else z3.Or)(*live),
            "it offers the least coordinate": z3.Implies(valid, z3.And(z3.Or(*there), *least)),
            "it finds the entries that are there": z3.Implies(valid, now[unit.o.p.found] == found),
            "a step drops just that coordinate": z3.And(*taken),
        }
        prove([], claims)


def _held(now: Cycle, then: Cycle, valid: Formula, ready: Formula, *payload: Formula) -> Formula:
    waits = z3.And(now.holds(valid), z3.Not(now.holds(ready)))
    return z3.Implies(waits, z3.And(then.holds(valid), *(then[p] == now[p] for p in payload)))


def _registers() -> None:
    circuit, bus = Circuit(unit := control.Control(1)), unit.bus

    def sound(c: Cycle) -> Formula:
        return z3.And(c[bus.awready] == c[bus.wready], c[bus.awready] & c[bus.bvalid] == 0)

    def step(now: Cycle, then: Cycle) -> tuple[list[Formula], dict[str, Formula]]:
        def answers(asked: Formula, valid: Formula, ready: Formula) -> Formula:
            owed = _number(now[valid]) + _number(asked) - _number(now[valid] & now[ready])
            return _number(then[valid]) == owed

        offered = now[bus.awvalid] & now[bus.wvalid] & ~now[bus.awready] & ~now[bus.bvalid]
        read = now[bus.arvalid] & now[bus.arready]
        return [], {
            "a write's response waits": _held(now, then, bus.bvalid, bus.bready, bus.bresp),
            "a read's data waits": _held(now, then, bus.rvalid, bus.rready, bus.rdata, bus.rresp),
            "each write has one response": answers(now[bus.awready], bus.bvalid, bus.bready),
            "each read has one response": answers(read, bus.rvalid, bus.rready),
            "it takes just a write that is offered": then[bus.awready] == offered,
        }

    _always(circuit, sound, step)


def _master() -> None:
    for unit in (kind(_hardware(bus)) for bus in _BUSES for kind in (dma.Loader, dma.Storer)):
        circuit, width = Circuit(unit), unit._hardware.bus.bytes
        now, idle = circuit.anywhere(), circuit.after_reset()
        then, burst = now.next(), (unit.burst_addr, unit.burst_len)
        last = _number(then[unit.burst_addr] & (_PAGE - 1)) + _number(then[unit.burst_len]) * width
        new = z3.Or(now.holds(unit.burst_ready), z3.Not(now.holds(unit.burst_valid)))
        waits = _held(now, then, unit.burst_valid, unit.burst_ready, *burst)
        is_placed = z3.And(last % width == 0, last < _PAGE)
        claims = {
            "an address waits until it is taken": waits,
            "a burst is aligned, and within a page": z3.Implies(new, is_placed),
            "a reset leaves no address valid": idle[unit.burst_valid] == 0,
        }
        if isinstance(unit, dma.Storer):
            beat = unit.wdata, unit.wstrb, unit.wlast
            waits = _held(now, then, unit.wvalid, unit.wready, *beat)
            claims["a word waits until it is taken"] = waits
            claims["a reset leaves no word valid"] = idle[unit.wvalid] == 0
        prove([], claims)


def _bursts(width: int) -> None:
    unit = walker.BeatWalker(_hardware(width))
    circuit, length = Circuit(unit, [unit.instruction]), unit.instruction.length

    def sound(c: Cycle) -> Formula:
        busy = z3.Or(c.holds(unit.valid), c.holds("started"))
        return z3.And(
            c[unit.valid] & c["started"] == 0,
            z3.Implies(busy, c.holds("short") == z3.ULE(c[length], width)),
            z3.Implies(c.holds(unit.valid), c.holds("row_ends") == (c["beats_after"] == 0)),
        )

    def step(now: Cycle, then: Cycle) -> tuple[list[Formula], dict[str, Formula]]:
        left = now[unit.burst_length]
        valid, closes = now.holds(unit.valid), now.holds(unit.closes_burst)
        goes_on = z3.And(
            then.holds(unit.valid),
            then[unit.burst_length] == left - 1,
            then[unit.address] == now[unit.address] + width,
        )
        moves = z3.And(valid, now.holds(unit.ready))
        fits = z3.And(now[length] != 0, _number(now[length]) + width <= 2 ** len(length))
        ends = z3.Implies(valid, closes == (left == 0))
        follows = z3.And(moves, then.holds(unit.valid))
        opens = z3.Implies(follows, then.holds(unit.opens_burst) == closes)
        return [fits, now[unit.start] & (now[unit.valid] | now["started"]) == 0], {
            "the last word comes when the length is used up": ends,
            "each word uses up one": z3.Implies(z3.And(moves, z3.Not(closes)), goes_on),
            "a burst opens just after one closes": opens,
        }

    _always(circuit, sound, step)


def control_obligations() -> Iterator[Obligation]:
    def always(name: str, claim: str, check: Callable[[], object]) -> Obligation:
        return Obligation(f"gateware/{name}", f"{claim}; in every cycle", check)

    claim = f"a queue of up to {_DEPTHS[-1]:,} loses, repeats and reorders nothing"
    yield always("queue", claim, lambda: [*map(_queue, _DEPTHS)])
    claim = "no token is lost or repeated, and a start takes those that it waits for"
    yield always("tokens", claim, _tokens)
    merges = "stays in order, drops just what it offers, and finds"
    claim = f"an intersection {merges} what both sides have"
    yield always("intersect", claim, partial(_merge, "Intersect"))
    yield always("union", f"a union {merges} what either side has", partial(_merge, "Union"))
    claim = "each access to a register has one response, which waits to be taken"
    yield always("axi-lite", claim, _registers)
    claim = "addresses and words wait to be taken, and no burst crosses a page"
    yield always("axi-handshakes", claim, _master)
    claim = "a burst has just as many words as its length says"
    yield always("axi-bursts", claim, lambda: [*map(_bursts, _BUSES)])
