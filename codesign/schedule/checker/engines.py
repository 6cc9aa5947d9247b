"""Running the engines' queues and tokens, with a vector clock on each instruction.

The instructions run in one possible order. Each gets a clock, which counts the instructions of
every engine that are sure to be done when it starts, however long any of them takes. Those are the
ones that its own engine, its fetch and its tokens knew of. What the clocks show thus holds in every
order, and so under any stalls of the bus.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE
from codesign.schedule.checker.claims import WrongProgram, need


@dataclass(frozen=True, slots=True)
class Event:
    """An instruction. Under any timing, `clock[e]` of engine `e`'s are done when it starts."""

    engine: int
    number: int
    clock: list[int]
    fields: Mapping[str, Any]

    def follows(self, other: "Event") -> bool:
        """Return whether `other` is sure to be done first. An engine, and its loads, keep order."""
        return self.engine == other.engine or self.clock[other.engine] > other.number


class Engines:
    """Tokens pair off first with first, so if one order of running ends, all do."""

    def __init__(self, hardware: Hardware, image: bytes | bytearray) -> None:
        self._hardware, self._image, self._all = hardware, image, range(hardware.engines)
        self.names = ["the loader", "the storer", *hardware.units]
        self._done = [0] * hardware.engines
        self._legal = [hardware.legal(engine) for engine in self._all]
        self._places = [
            _places({**isa.header_layout(hardware.engines), **own}) for own in hardware.layouts
        ]

    def run(self, entry: int, entry_bytes: int) -> Iterator[Event]:
        """Yield the instructions of one launch, but for its fetches, until it halts."""
        self._clocks = [list(self._done) for _ in self._all]
        self._queues: list[deque[tuple[dict[str, int], Event]]] = [deque() for _ in self._all]
        self._tokens = [[deque[list[int]]() for _ in self._all] for _ in self._all]
        self._taken = [[list[int]() for _ in self._all] for _ in self._all]  # by whose numbers
        boot = {
            "memory": self._hardware.queue_number(LOAD),
            "offset": entry,
            "length": entry_bytes,
            "rows": 1,
        }
        self._fetch(self._retired(LOAD, boot, list(self._done)))
        while event := self._next():
            if event.engine == LOAD and event.fields["memory"] >= self._hardware.queue_number(0):
                self._fetch(event)
            else:
                yield event
            if event.engine == STORE and event.fields["halt"]:
                return self._halt(event)
        raise WrongProgram(f"it deadlocks: {self._stuck()}")

    def _awaited(self, engine: int) -> list[int]:
        wait = self._queues[engine][0][0]["wait"]
        return [other for other in self._all if wait >> other & 1 and other != engine]

    def _next(self) -> Event | None:
        for engine in reversed(self._all):
            if self._queues[engine] and all(self._tokens[o][engine] for o in self._awaited(engine)):
                return self._start(engine)
        return None

    def _start(self, engine: int) -> Event:
        """Run an engine's next instruction: take its tokens, give it its clock, and give tokens."""
        awaited, (fields, fetch) = self._awaited(engine), self._queues[engine].popleft()
        known = [
            self._clocks[engine],
            fetch.clock,
            *(self._tokens[o][engine].popleft() for o in awaited),
        ]
        clock = list(map(max, *known))
        clock[LOAD] = max(clock[LOAD], fetch.number)  # what was asked for before it has landed
        for other in awaited:
            self._taken[other][engine].append(self._done[engine])
        event = self._retired(engine, fields, clock)
        after = [*clock[:engine], event.number + 1, *clock[engine + 1 :]]
        self._clocks[engine] = clock if engine == LOAD else after
        for other in (o for o in self._all if fields["signal"] >> o & 1 and o != engine):
            self._tokens[engine][other].append(after)
            taken = self._taken[engine][other]
            unsure = len(taken) - bisect_left(taken, clock[other])
            many = len(self._tokens[engine][other]) + unsure
            countable = many < 2**isa.TOKEN_BITS
            need(countable, f"{self.names[other]} may be given more tokens than it can count")
        return event

    def _retired(self, engine: int, fields: dict[str, int], clock: list[int]) -> Event:
        self._done[engine] += 1
        return Event(engine, self._done[engine] - 1, clock, fields)

    def _fetch(self, fetch: Event) -> None:
        """Decode what a fetch loads into a queue, which must hold it under any timing."""
        hardware, fields = self._hardware, fetch.fields
        engine, word = fields["memory"] - hardware.queue_number(0), hardware.bus.bytes
        size = hardware.words[engine] * word
        first = fields["offset"]
        end = fields["offset"] + fields["length"]
        whole = fields["rows"] == 1 and not first % word and not fields["length"] % size
        inside = end <= len(self._image)
        need(whole and inside, f"a fetch for {self.names[engine]} is not of whole instructions")
        queue = self._queues[engine]
        for at in range(first, end, size):
            bits = int.from_bytes(self._image[at : at + size], "little")
            queue.append((self._decoded(engine, bits), fetch))
        # The loader has taken its own from the queue when it starts; others may not have.
        unsure = 0 if engine == LOAD else self._done[engine] - fetch.clock[engine]
        fits = (len(queue) + unsure) * hardware.words[engine] <= hardware.queue_words(engine)
        need(fits, f"the queue of {self.names[engine]} may overflow")

    def _decoded(self, engine: int, bits: int) -> dict[str, int]:
        fields = {
            name: ((bits >> at & mask) ^ sign) - sign
            for name, at, mask, sign in self._places[engine]
        }
        legal = all(fields[name] in values for name, values in self._legal[engine].items())
        its_own = fields["opcode"] == isa.opcode(engine)
        need(legal and its_own, f"{self.names[engine]} gets an illegal instruction")
        return fields

    def _halt(self, halt: Event) -> None:
        for engine, name in enumerate(self.names):
            finished = engine == STORE or halt.clock[engine] == self._done[engine]
            need(finished and not self._queues[engine], f"it may halt while {name} is at work")
            need(not any(self._tokens[engine]), f"a token of {name} is never taken")

    def _stuck(self) -> str:
        waits = (
            f"{self.names[engine]} waits for {self.names[other]}"
            for engine in self._all
            for other in (self._awaited(engine) if self._queues[engine] else ())
            if not self._tokens[other][engine]
        )
        return ", and ".join(waits) or "no instruction halts it"


def _places(layout: isa.Layout) -> list[tuple[str, int, int, int]]:
    """Return each field's name, its lowest bit, its mask, and its sign bit if it has one."""
    starts = accumulate(map(abs, layout.values()), initial=0)
    return [
        (name, at, 2 ** abs(bits) - 1, 2 ** (-bits - 1) if bits < 0 else 0)
        for (name, bits), at in zip(layout.items(), starts, strict=False)
    ]
