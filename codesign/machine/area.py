"""The structural area model of the shell, and of the epilogue that atoms share.

Memories, multipliers and registers are counted from the gateware's structure. The constants for
control logic are what Yosys makes of each block for a 7-series part.
"""

from functools import cache

from codesign.base.numbers import ceil_log2
from codesign.fpga.resources import Resources, delay_resources, ram_resources
from codesign.machine import isa
from codesign.machine.hardware import Hardware, Memory
from codesign.machine.isa import Widths

_LUTS_PER_MUX = 0.55  # a LUT holds two levels of a two-way multiplexer, though not always
_SCALE_BITS_USED = 37 / 64
_CONTROL = Resources(luts=125, ffs=200)
_REQUANTIZER = Resources(luts=640, ffs=390, dsps=4)


def hardware_resources(hardware: Hardware) -> Resources:
    parts = [
        _movers(hardware),
        *(_sequencer(hardware, engine) for engine in range(hardware.engines)),
        *map(_scratchpad, hardware.memories.values()),
        *(atom.resources(hardware.widths) for atom in hardware.atoms),
    ]
    return sum(parts, _CONTROL)


def queue_resources(width: int, depth: int) -> Resources:
    pointers = ceil_log2(depth) + 1
    return ram_resources(width, depth) + Resources(luts=2 * pointers, ffs=2 * pointers)


def epilogue_resources(lanes: int, widths: Widths) -> Resources:
    loops = Resources(luts=11 * widths.activations, ffs=4 * widths.activations)
    lane = Resources(luts=75, ffs=69) + _REQUANTIZER
    return loops + delay_resources(widths.activations, isa.EPILOGUE_LATENCY) + lane * lanes


def _movers(hardware: Hardware) -> Resources:
    bus, local = hardware.bus, hardware.local_bits
    walker = Resources(
        luts=4 * bus.address_bits + 11 * local + 2 * bus.bytes, ffs=3 * bus.address_bits + 4 * local
    )
    beat = local + bus.bytes + hardware.engines + 6
    loader = queue_resources(beat, hardware.reads_in_flight) + Resources(ffs=8 * bus.bytes + beat)
    storer = queue_resources(9 * bus.bytes + 1, isa.WRITES_IN_FLIGHT) + Resources(luts=60, ffs=25)
    return walker * 2 + loader + storer


def _sequencer(hardware: Hardware, engine: int) -> Resources:
    """Words shift through the whole instruction register; only the first keeps unused bits."""
    word, tokens = 8 * hardware.bus.bytes, hardware.engines - 1
    held = Resources(luts=120 * (engine == isa.LOAD), ffs=word * hardware.words[engine])
    counters = Resources(luts=20, ffs=isa.TOKEN_BITS) * tokens
    return queue_resources(word, hardware.queue_words(engine)) + held + counters


def _rotator(word: int, kept: int, grain: int = 1) -> float:
    """The LUTs that turn `kept` bytes into or out of any position in a word."""
    steps = [grain << power for power in range(ceil_log2(word // grain))]
    return 8 * _LUTS_PER_MUX * sum(min(word, kept + step - grain) for step in steps)


@cache
def _scratchpad(memory: Memory) -> Resources:
    word, rows = memory.word, memory.bank_bytes // memory.word
    if memory.aligned:
        used = _SCALE_BITS_USED if memory.name == "scales" else 1
        lane = round(8 * memory.writers[0] * used)
        lanes = word // memory.writers[0]
        store = ram_resources(lane, rows) * lanes + Resources(ffs=lane * lanes + lane)
        reads = (Resources(_rotator(word, r, r), 8 * r) * used for r in memory.readers)
        return sum(reads, store)

    address, widest = ceil_log2(memory.bank_bytes), max(memory.writers)
    ports = len(memory.readers) + len(memory.writers)
    merging = 9 * _LUTS_PER_MUX * sum(memory.writers) * (len(memory.writers) > 1)
    writing = Resources(merging + 9 / 8 * _rotator(word, widest + 1) + 2 * word, 9 * word + address)
    reading = Resources(luts=9 * word + address * ports, ffs=9 * word)
    bank = ram_resources(8 * word, rows // 2, lane=8) * 2 + writing + reading
    choosing = 8 * word * _LUTS_PER_MUX * (memory.banks - 1)
    reads = (Resources(choosing + _rotator(word, r), 8 * r + 10) for r in memory.readers)
    return sum(reads, bank * memory.banks)
