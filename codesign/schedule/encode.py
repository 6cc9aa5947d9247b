"""Putting a sequenced program into the memory image, as the bits that the engines decode."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware import isa
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import Fields
from codesign.schedule.image import Image
from codesign.schedule.sequence import NONE, Sequenced


class Entry(NamedTuple):
    """The first chunk of a segment's loads, which is all that it takes to run the segment."""

    offset: int
    length: int


def encode(
    program: Sequenced,
    fields: Iterable[Fields],
    hardware: Hardware,
    image: Image,
    following: Entry | None,
    *,
    opens: bool,
) -> tuple[Entry, Array]:
    """Add the program to the image. Return the entry of its first segment; and by row, the offset
    that each fetch reads.

    `fields` are those of the table's own rows, in order. The last segment halts, or else links to
    `following`. If the program `opens` a launch, its entry lies where the host can name it.
    """
    (engine, _, step, length), word = program.instructions, hardware.bus.bytes
    chunk_bytes = np.where(step == NONE, length * word, 0)
    first, rest = bytearray(int(chunk_bytes[0])), bytearray(int(chunk_bytes[1:].sum()))
    first_at = image.reserve_bytes(first, entry=opens)
    rest_at = image.reserve_bytes(rest)
    offsets = rest_at + chunk_bytes.cumsum() - chunk_bytes - len(first)
    offsets[0] = first_at

    # A fetch fills the queue of the rows that it fetches. A link is the next segment's boot.
    fetched = np.flatnonzero(program.fetch != NONE)
    queue = np.full(len(engine), isa.LOAD)
    queue[program.fetch[fetched]] = engine[fetched]
    targets, links = np.array([offsets, chunk_bytes]), program.ends[:-1]
    targets[:, links] = targets[:, links + 1]
    if following:
        targets[:, -1] = following

    header = np.zeros((3, len(engine)), np.int64)
    wait, signal, halt = header
    takers, givers = program.tokens
    np.bitwise_or.at(wait, takers, 1 << engine[givers])
    np.bitwise_or.at(signal, givers, 1 << engine[takers])
    halt[program.ends] = program.halts

    own = iter(fields)
    layouts = [{**isa.header_layout(hardware.engines), **layout} for layout in hardware.layouts]
    for row in fetched.tolist():
        number, fetch = engine.item(row), program.fetch.item(row)
        given = dict(zip(("wait", "signal", "halt"), header[:, row].tolist(), strict=True))
        if step[row] == NONE:
            given["offset"], given["length"] = targets[:, row].tolist()
            given |= {"memory": hardware.queue_number(queue.item(row)), "rows": 1}
        else:
            given |= next(own)
        image.check_reach(hardware.bus.address_bits)
        bits = isa.encode(layouts[number], given | {"opcode": isa.opcode(number)})
        chunks, at = (rest, offsets.item(fetch) - rest_at) if fetch else (first, 0)
        size, end = hardware.words[number] * word, at + program.words_through.item(row) * word
        chunks[end - size : end] = bits.to_bytes(size, "little")
    return Entry(first_at, len(first)), offsets
