"""The structural area model of the shell, and of the epilogue that atoms share.

Memories, multipliers and registers are counted from the gateware's structure. The constants for
control logic are what Yosys makes of each block for a 7-series part.
"""

from collections.abc import Iterator
from functools import cache

from codesign.base.numbers import ceil_log2
from codesign.fpga.resources import Resources, delay_resources, ram_resources
from codesign.fpga.target import Bus
from codesign.machine import isa
from codesign.machine.atom import Atom
from codesign.machine.hardware import (
    BANKS,
    MAX_WORD,
    Hardware,
    Memory,
    Scratchpads,
    own_memories,
    queue_words,
    reads_in_flight,
    widths_for,
)
from codesign.machine.isa import Widths

_LUTS_PER_MUX = 0.55  # a LUT holds two levels of a two-way multiplexer, though not always
_SCALE_BITS_USED = 37 / 64
_CONTROL = Resources(luts=1050, ffs=200)  # the registers, and the logic between blocks
REQUANTIZER = Resources(luts=640, ffs=390, dsps=4)
OPERAND_RESCALER = Resources(luts=330, ffs=250, dsps=2)


def hardware_resources(hardware: Hardware) -> Resources:
    bus, engines = hardware.bus, hardware.engines
    parts = [
        _movers(bus, hardware.local_bits, engines),
        scratchpad_resources(hardware.memories["activations"]),
        *(_sequencer(bus.bytes, words, engines) for words in hardware.words),
        *(own_resources(atom, hardware.scratchpads, bus) for atom in hardware.atoms),
    ]
    return sum(parts, _CONTROL)


def least_shared_resources(sizes: Scratchpads, bus: Bus) -> Iterator[Resources]:
    """For each width that its banks may have: no shell with these scratchpads takes less."""
    fixed = _CONTROL + _movers(bus, 1, 3) + _sequencer(bus.bytes, 1, 3) * 3
    bank = sizes.activations // BANKS
    for word in (bus.bytes << power for power in range(ceil_log2(MAX_WORD // bus.bytes) + 1)):
        yield fixed + _bank(bank, word, (bus.bytes, 1), (bus.bytes, 1)) * BANKS


@cache
def own_resources(atom: Atom, sizes: Scratchpads, bus: Bus) -> Resources:
    """An atom with the memories that are its alone."""
    memories = map(scratchpad_resources, own_memories(atom, sizes, bus.bytes))
    return sum(memories, _atom_resources(atom, widths_for(atom, sizes, bus)))


@cache
def _atom_resources(atom: Atom, widths: Widths) -> Resources:
    return atom.resources(widths)


def loop_resources(widths: Widths) -> Resources:
    return Resources(luts=40 * widths.activations, ffs=22 * widths.activations)


@cache
def queue_resources(width: int, depth: int) -> Resources:
    pointers = ceil_log2(depth) + 1
    return ram_resources(width, depth) + Resources(luts=2 * pointers, ffs=2 * pointers)


def epilogue_resources(lanes: int, widths: Widths) -> Resources:
    loops = Resources(luts=11 * widths.activations, ffs=4 * widths.activations)
    lane = Resources(luts=75, ffs=69) + REQUANTIZER
    return loops + delay_resources(widths.activations, isa.EPILOGUE_LATENCY) + lane * lanes


@cache
def _movers(bus: Bus, local: int, engines: int) -> Resources:
    walker = Resources(
        luts=4 * bus.address_bits + 11 * local + 2 * bus.bytes, ffs=3 * bus.address_bits + 4 * local
    )
    beat = local + bus.bytes + engines + 7
    loader = queue_resources(beat, reads_in_flight(bus)) + Resources(ffs=8 * bus.bytes + beat)
    storer = queue_resources(9 * bus.bytes + 1, isa.WRITES_IN_FLIGHT) + Resources(luts=60, ffs=25)
    return walker * 2 + loader + storer


@cache
def _sequencer(bus_bytes: int, words: int, engines: int) -> Resources:
    counters = Resources(luts=20, ffs=isa.TOKEN_BITS) * (engines - 1)
    queue = queue_resources(8 * bus_bytes, queue_words(words))
    return queue + counters + Resources(ffs=8 * bus_bytes * words)


def _rotator(word: int, kept: int, grain: int = 1) -> float:
    """The LUTs that turn `kept` bytes into or out of any position in a word."""
    steps = [grain << power for power in range(ceil_log2(word // grain))]
    return 8 * _LUTS_PER_MUX * sum(min(word, kept + step - grain) for step in steps)


@cache
def scratchpad_resources(memory: Memory) -> Resources:
    word, rows = memory.word, memory.bank_bytes // memory.word
    if memory.aligned:
        used = _SCALE_BITS_USED if memory.role == "scales" else 1
        lane = round(8 * memory.writers[0] * used)
        lanes = word // memory.writers[0]
        store = ram_resources(lane, rows) * lanes + Resources(ffs=lane * lanes + lane)
        reads = (Resources(_rotator(word, r, r), 8 * r) * used for r in memory.readers)
        return sum(reads, store)

    bank = _bank(memory.bank_bytes, word, memory.readers, memory.writers)
    choosing = 8 * word * _LUTS_PER_MUX * (memory.banks - 1)
    reads = (Resources(choosing + _rotator(word, r), 8 * r + 10) for r in memory.readers)
    return sum(reads, bank * memory.banks)


def _bank(size: int, word: int, readers: tuple[int, ...], writers: tuple[int, ...]) -> Resources:
    address = ceil_log2(size)
    merging = 9 * _LUTS_PER_MUX * sum(writers) * (len(writers) > 1)
    turning = 9 / 8 * _rotator(word, max(writers))
    writing = Resources(merging + turning + 2 * word, 9 * word + address)
    reading = Resources(luts=9 * word + address * len(readers + writers), ffs=9 * word)
    return ram_resources(8 * word, size // word // 2, lane=8) * 2 + writing + reading
