"""From ordered instructions to a program that fetches itself and keeps that order by tokens."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD
from codesign.schedule.hazards import Instruction
from codesign.schedule.image import Image

# No instruction waits for one further back than this in the other engine. With the queues'
# depth, that bounds the tokens given and not yet taken below the counters' range.
FURTHEST_WAIT = 2**isa.TOKEN_BITS // 4


@dataclass
class Sequence:
    """A segment of a start. `instructions[0]` is the fetch that the start itself makes, or else
    the `link` that ends the segment before."""

    instructions: list[Instruction]
    link: Instruction | None
    program_bytes: int

    def lead_to(self, following: "Sequence") -> None:
        assert self.link is not None
        self.link.fields |= {"offset": following.entry, "length": following.entry_bytes}

    @property
    def entry(self) -> int:
        return self.instructions[0].fields["offset"]

    @property
    def entry_bytes(self) -> int:
        return self.instructions[0].fields["length"]


def sequence(
    work: list[Instruction], hardware: Hardware, image: Image, *, opens: bool, halts: bool
) -> Sequence:
    links = [] if halts else [_fetch(hardware, LOAD)]
    instructions = _fetch_loads(_fetch_others(work, hardware) + links, hardware)
    last = {instruction.engine: instruction for instruction in instructions}
    instructions[-1].waits += last.values()
    instructions[-1].fields["halt"] = halts
    _assign_tokens(instructions, hardware.engines)

    chunks: defaultdict[Instruction, list[Instruction]] = defaultdict(list)
    for instruction in instructions:
        if fetch := instruction.fetched_by:
            instruction.queue_slot = len(chunks[fetch])
            chunks[fetch].append(instruction)
    before = image.size
    for fetch, chunk in chunks.items():
        length = len(chunk) * hardware.words[chunk[0].engine] * hardware.bus.bytes
        reserve = image.reserve_entry if opens and fetch is instructions[0] else image.reserve
        offset = reserve(fetch, length, partial(_encode, chunk, hardware))
        fetch.fields |= {"offset": offset, "length": length}
    return Sequence(instructions, None if halts else links[0], image.size - before)


def entry_room(hardware: Hardware) -> int:
    """The most bytes that a start itself fetches."""
    return chunk_size(hardware, LOAD) * hardware.words[LOAD] * hardware.bus.bytes


def chunk_size(hardware: Hardware, engine: int) -> int:
    """A queue holds two chunks, so that one can arrive while the other runs."""
    return hardware.queue_words(engine) // hardware.words[engine] // 2


def _fetch(hardware: Hardware, engine: int) -> Instruction:
    return Instruction(LOAD, {"memory": hardware.queue_number(engine), "rows": 1})


def _fetch_others(work: list[Instruction], hardware: Hardware) -> list[Instruction]:
    """Put a fetch before each chunk of stores or atom calls. It waits for room in the queue."""
    result = []
    earlier: defaultdict[int, list[Instruction]] = defaultdict(list)
    for instruction in work:
        if (engine := instruction.engine) != LOAD:
            own, size = earlier[engine], chunk_size(hardware, engine)
            if len(own) % size:
                instruction.fetched_by = own[-1].fetched_by
            else:
                instruction.fetched_by = fetch = _fetch(hardware, engine)
                fetch.waits += own[-size - 1 : -size]
                result.append(fetch)
            own.append(instruction)
        result.append(instruction)
    return result


def _fetch_loads(work: list[Instruction], hardware: Hardware) -> list[Instruction]:
    """Each chunk of loads but the last begins by fetching the next; by then there is room."""
    size = chunk_size(hardware, LOAD)
    loads_left, room = sum(instruction.engine == LOAD for instruction in work), 0
    current = following = _fetch(hardware, LOAD)
    result = [current]
    for instruction in work:
        if instruction.engine == LOAD:
            if not room:
                current, room = following, size
                if loads_left > size:
                    following = _fetch(hardware, LOAD)
                    following.fetched_by = current
                    result.append(following)
                    room -= 1
            instruction.fetched_by = current
            loads_left, room = loads_left - 1, room - 1
        result.append(instruction)
    return result


def _assign_tokens(instructions: list[Instruction], engines: int) -> None:
    """Keep only the waits that no earlier one implies, and mark both of their ends.

    Engines run in order, so the waits between two of them then pair off first with first.
    """
    by_engine: list[list[Instruction]] = [[] for _ in range(engines)]
    awaited = [[-1] * engines for _ in range(engines)]
    for instruction in instructions:
        engine, latest = instruction.engine, {}
        instruction.number = len(by_engine[engine])
        by_engine[engine].append(instruction)
        for earlier in instruction.waits:
            if earlier.engine != engine and earlier.number > awaited[engine][earlier.engine]:
                latest[earlier.engine] = awaited[engine][earlier.engine] = earlier.number
        instruction.waits = []
        for other, number in latest.items():
            awaited[engine][other] = max(number, len(by_engine[other]) - FURTHEST_WAIT)
            giver = by_engine[other][awaited[engine][other]]
            giver.fields["signal"] = giver.fields.get("signal", 0) | 1 << engine
            instruction.fields["wait"] = instruction.fields.get("wait", 0) | 1 << other
            instruction.waits.append(giver)


def _encode(chunk: list[Instruction], hardware: Hardware, _mapping: object) -> bytes:
    engine = chunk[0].engine
    layout = {**isa.header_layout(hardware.engines), **hardware.layouts[engine]}
    size = hardware.words[engine] * hardware.bus.bytes
    opcode = {"opcode": isa.opcode(engine)}
    encoded = (isa.encode(layout, opcode | each.fields | each.operation()) for each in chunk)
    return b"".join(bits.to_bytes(size, "little") for bits in encoded)
