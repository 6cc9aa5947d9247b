"""The bills of the shell's blocks, and of the parts that all atoms share.

Each is cached, so that an area model meets the same object again and prices it once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from codesign.base.numbers import ceil_log2
from codesign.fpga.area_model import AreaModel
from codesign.fpga.bill import Bill, Product, Ram, registers
from codesign.fpga.resources import Resources
from codesign.fpga.target import Bus
from codesign.machine import isa
from codesign.machine.atom import Atom, Gathered
from codesign.machine.hardware import (
    BANKS,
    MAX_WORD,
    RAM_BYTES,
    Hardware,
    Memory,
    Shell,
    own_memories,
    queue_words,
    reads_in_flight,
    widths_for,
)
from codesign.machine.isa import Widths

_CONTROL = Bill(control=1)
REQUANTIZER_PRODUCTS = Bill.of(Product(18, 18), 4)
RESCALER_PRODUCTS = Bill.of(Product(18, isa.OPERAND_BITS), 2)


def block_bills(hardware: Hardware) -> dict[str, Bill]:
    """By the names that the gateware gives its blocks."""
    bus, engines, local = hardware.bus, hardware.engines, hardware.local_bits
    bills = {"load": _loader(bus, local, engines), "store": _storer(bus, local)}
    for unit, atom in zip(hardware.units, hardware.atoms, strict=True):
        bills[unit] = _atom(atom, hardware.widths(atom))
    for number, name in enumerate(list(bills)):
        booted = (bus.address_bits + local) * (number == isa.LOAD)
        bills[f"{name}_sequencer"] = _sequencer(bus.bytes, hardware.words[number], engines, booted)
    memories = {name: _scratchpad(memory) for name, memory in hardware.memories.items()}
    return {"control": _CONTROL, **bills, **memories}


def hardware_resources(hardware: Hardware, model: AreaModel) -> Resources:
    return sum(map(model.price, block_bills(hardware).values()), Resources())


def least_shared_resources(shell: Shell, model: AreaModel) -> Iterator[Resources]:
    """For each width that its banks may have: no design with this shell takes less for it."""
    bus, bank = shell.bus, shell.scratchpads.activations // BANKS
    fixed = _CONTROL + _loader(bus, 1, 3) + _storer(bus, 1) + Bill(sequencer=3, token_counter=6)
    for word in (bus.bytes << power for power in range(ceil_log2(MAX_WORD // bus.bytes) + 1)):
        yield model.price(fixed + _bank(bank, word, (bus.bytes, 1), (bus.bytes, 1)) * BANKS)


def least_own_resources(
    atom: Atom, shells: Sequence[Shell], model: AreaModel
) -> Iterator[tuple[Resources, int]]:
    """For each shell: at least what an atom takes with its own memories, and their bytes."""
    widths = (vars(widths_for(None, *shell)).values() for shell in shells)
    narrowest = Widths(*map(min, zip(*widths, strict=True)))
    narrowest = replace(narrowest, weights=ceil_log2(int(atom.weight_memory(2**narrowest.weights))))
    engine = model.price(_atom(atom, narrowest))
    for sizes, bus in shells:
        memories = own_memories(atom, sizes, bus.bytes)
        used = sum((model.price(_scratchpad(memory)) for memory in memories), engine)
        yield used, sum(memory.bytes for memory in memories)


@cache
def _atom(atom: Atom, widths: Widths) -> Bill:
    return atom.bill(widths)


def engine_bill(atom: Atom, widths: Widths) -> Bill:
    """The loops and the epilogue."""
    lane = Bill(narrow_lane=atom.narrow, wide_lane=1 - atom.narrow) + REQUANTIZER_PRODUCTS
    lane += Bill(half_lane=atom.bits == 16)
    marks = registers(widths.activations + 2, isa.EPILOGUE_LATENCY)
    return (
        Bill(engine=1, engine_address_bit=widths.activations) + marks + lane * int(atom.lanes_out)
    )


def queue_bill(width: int, depth: int) -> Bill:
    return Bill.of(Ram(width, depth)) + Bill(queue_pointer_bit=ceil_log2(depth))


def _mover(bus: Bus, local: int) -> Bill:
    return Bill(mover_address_bit=bus.address_bits, mover_local_bit=local, mover_byte=bus.bytes)


@cache
def _loader(bus: Bus, local: int, engines: int) -> Bill:
    beat = local + bus.bytes + engines + 7
    awaited = queue_bill(beat, reads_in_flight(bus))
    return _mover(bus, local) + awaited + registers(8 * bus.bytes + beat) + Bill(loader=1)


@cache
def _storer(bus: Bus, local: int) -> Bill:
    beats = queue_bill(9 * bus.bytes + 1, isa.WRITES_IN_FLIGHT)
    marks = registers(bus.bytes + 1, 1 + isa.READ_LATENCY)
    return _mover(bus, local) + beats + marks + Bill(storer=1)


@cache
def _sequencer(bus_bytes: int, words: int, engines: int, booted: int) -> Bill:
    bits = 8 * bus_bytes
    logic = Bill(sequencer=1, token_counter=engines - 1, boot_bit=booted)
    return logic + queue_bill(bits, queue_words(words)) + registers(bits * words)


def _rotator(word: int, kept: int, grain: int = 1) -> int:
    """The byte-wide multiplexers that turn `kept` bytes into or out of any place in a word."""
    steps = [grain << power for power in range(ceil_log2(word // grain))]
    return sum(min(word, kept + step - grain) for step in steps)


@cache
def _scratchpad(memory: Memory) -> Bill:
    word = memory.word
    if memory.gathered:
        return _array(memory, memory.gathered)
    if memory.aligned:
        stored = [sum(map(len, runs)) for runs in memory.stored_bits]
        used = sum(stored) / (8 * word)
        bill = sum((Bill.of(Ram(bits, memory.rows)) for bits in stored), Bill(table=1))
        bill += registers(max(stored) + 3 * ceil_log2(memory.rows))
        for width in memory.readers:
            bill += Bill(table_multiplexer=(word - width) * used) + registers(8 * width * used)
        return bill

    bill = _bank(memory.bank_bytes, word, memory.readers, memory.writers) * memory.banks
    for width in memory.readers:
        bill += Bill(read_rotator=_rotator(word, width), bank_choice=word * (memory.banks - 1))
        bill += registers(8 * width) + registers(ceil_log2(word), isa.READ_LATENCY - 1)
    return bill


def _array(memory: Memory, array: Gathered) -> Bill:
    bus, halves = memory.writers[0], 1 + (array.span > 1)
    entries, address = memory.word // array.item, ceil_log2(memory.rows)
    width = bus // array.item * array.bits or 8 * bus
    copy = Bill.of(Ram(width, memory.rows // halves), halves * memory.word // bus)
    choices = _rotator(entries, array.span) + entries * (halves - 1)
    copy += Bill(array_choice_bit=choices * array.bits, array_address_bit=address * (halves - 1))
    copy += registers(array.span * array.bits + ceil_log2(entries * halves))
    return copy * array.copies + registers(width + address + 1)


def _bank(size: int, word: int, readers: tuple[int, ...], writers: tuple[int, ...]) -> Bill:
    address, merges = ceil_log2(size), len(writers) > 1
    logic = Bill(
        bank_byte=word,
        bank_address_bit=address * len(readers + writers),
        write_rotator=_rotator(word, max(writers)),
        write_choice=sum(writers) * merges,
    )
    held = registers(
        18 * word + 3 * address - ceil_log2(word) + (9 * max(writers) + address) * merges
    )
    ram = Ram(8 * RAM_BYTES, size // word // 2, lane=8)
    return Bill.of(ram, 2 * word // RAM_BYTES) + logic + held
