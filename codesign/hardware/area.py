"""The part counts of the blocks around the atoms, and of the parts that all atoms share.

Each is cached, so that an area model meets the same object again and prices it once.
"""

from collections.abc import Sequence
from functools import cache

from codesign.base.numbers import ceil_div, ceil_log2
from codesign.hardware import isa
from codesign.hardware.accelerator import (
    Hardware,
    queue_words,
    widths_for,
)
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.fpga.area_model import AreaModel
from codesign.hardware.fpga.bus import NARROWEST_BUS, Bus
from codesign.hardware.fpga.part_counts import PartCounts, Product, Ram, registers
from codesign.hardware.fpga.resources import Resources
from codesign.hardware.isa import Widths
from codesign.hardware.memory import (
    FEWEST_CHANNELS,
    FEWEST_WEIGHTS,
    RAM_BYTES,
    Gathered,
    Memory,
    MemoryConfig,
    Port,
    Scratchpads,
    ram_layers,
)

_CONTROL = PartCounts(control=1)
REQUANTIZER_PRODUCTS = PartCounts.of(Product(18, 18), 4)
RESCALER_PRODUCTS = PartCounts.of(Product(18, isa.OPERAND_BITS), 2)


def parts_by_block(hardware: Hardware) -> dict[str, PartCounts]:
    """Return the part counts of each block, by the name that the gateware gives it."""
    bus, engines, local = hardware.bus, hardware.engines, hardware.local_bits
    block_counts = {"load": _loader(bus, local, engines), "store": _storer(bus, local)}
    for unit, atom in zip(hardware.units, hardware.atoms, strict=True):
        block_counts[unit] = _atom(atom, hardware.widths(atom))
    for number, name in enumerate(list(block_counts)):
        booted = (bus.address_bits + local) * (number == isa.LOAD)
        block_counts[f"{name}_sequencer"] = _sequencer(
            bus.bytes, hardware.words[number], engines, booted
        )
    memories = {name: _scratchpad(memory) for name, memory in hardware.memories.items()}
    return {"control": _CONTROL, **block_counts, **memories}


def hardware_resources(hardware: Hardware, model: AreaModel) -> Resources:
    return Resources.total(map(model.price, parts_by_block(hardware).values()))


# Lower bounds, in parts that a search can tabulate and add up. `word` is the activations'.


@cache
def least_shared_parts(memory_config: MemoryConfig, word: int) -> PartCounts:
    """Return all but the atoms and their ports."""
    sizes, bus = memory_config
    widths, local = widths_for(None, sizes, bus), ceil_log2(max(sizes.bank_bytes, sizes.weights))
    sequencer = least_sequencer_parts(isa.layout_bits(isa.transfer_layout(widths, local)), bus)
    movers = _loader(bus, local, 3) + _storer(bus, local) + sequencer * 2
    banks = _bank(sizes.bank_bytes, word, (bus.bytes,) * 2, (bus.bytes, 1)) * sizes.banks
    return _CONTROL + movers + banks + _reader(word, bus.bytes, sizes.banks)


def least_port_resources(ports: Sequence[Port], word: int, model: AreaModel) -> Resources:
    """Return what some ports add to the activations."""
    widths = (port.width for port in ports if not port.writes)
    return Resources.total([Resources(), *(model.price(_reader(word, w, 2)) for w in widths)])


def least_engine_parts(atom: Atom, bank_bytes: int) -> PartCounts:
    """Return an atom without its memories. That grows evenly with the bits of a bank's address."""
    return _atom(atom, _narrowest(bank_bytes))


@cache
def least_sequencer_parts(instruction_bits: int, bus: Bus) -> PartCounts:
    header = isa.layout_bits(isa.header_layout(3))
    return _sequencer(bus.bytes, ceil_div(header + instruction_bits, 8 * bus.bytes), 3, 0)


def least_instruction_bits(atom: Atom, bank_bytes: int) -> int:
    return isa.layout_bits(atom.layout(_narrowest(bank_bytes)))


def memory_resources(memories: Sequence[Memory], model: AreaModel) -> Resources:
    return Resources.total([Resources(), *(model.price(_scratchpad(each)) for each in memories)])


def _narrowest(bank_bytes: int) -> Widths:
    sizes = Scratchpads(2 * bank_bytes, FEWEST_WEIGHTS, FEWEST_CHANNELS)
    return widths_for(None, sizes, Bus(NARROWEST_BUS, 0, 0))


@cache
def _atom(atom: Atom, widths: Widths) -> PartCounts:
    return atom.part_counts(widths)


def engine_parts(atom: TiledAtom, widths: Widths) -> PartCounts:
    """Return the parts of a tiled atom's loops and epilogue."""
    lane = PartCounts(narrow_lane=atom.narrow, wide_lane=1 - atom.narrow) + REQUANTIZER_PRODUCTS
    if not atom.has_scales:
        lane = PartCounts()  # the atom counts its dividers with its own lanes
    elif atom.scaled_bits < 32:
        lane = PartCounts(short_lane=1, short_lane_bit=atom.scaled_bits)
        lane += PartCounts.of(Product(atom.scaled_bits, 18))
        lane += PartCounts.of(Product(atom.scaled_bits, 15))
    lane += PartCounts(half_lane=atom.writes_halves, fine_bias_lane=atom.takes_fine_bias)
    marks = registers(widths.activations + 2, isa.EPILOGUE_LATENCY)
    loops = PartCounts(engine=1, engine_address_bit=widths.activations)
    loops += PartCounts(rolling_address_bit=widths.activations * widths.rolling)
    return loops + marks + lane * int(atom.lanes_out)


def queue_parts(width: int, depth: int) -> PartCounts:
    return PartCounts.of(Ram(width, depth)) + PartCounts(queue_pointer_bit=ceil_log2(depth))


def _mover(bus: Bus, local: int) -> PartCounts:
    return PartCounts(
        mover_address_bit=bus.address_bits, mover_local_bit=local, mover_byte=bus.bytes
    )


@cache
def _loader(bus: Bus, local: int, engines: int) -> PartCounts:
    beat = local + bus.bytes + engines + 7
    awaited = queue_parts(beat, bus.reads_in_flight)
    return _mover(bus, local) + awaited + registers(8 * bus.bytes + beat) + PartCounts(loader=1)


@cache
def _storer(bus: Bus, local: int) -> PartCounts:
    beats = queue_parts(9 * bus.bytes + 1, isa.WRITES_IN_FLIGHT)
    marks = registers(bus.bytes + 1, 1 + isa.READ_LATENCY)
    return _mover(bus, local) + beats + marks + PartCounts(storer=1)


@cache
def _sequencer(bus_bytes: int, words: int, engines: int, booted: int) -> PartCounts:
    bits = 8 * bus_bytes
    logic = PartCounts(sequencer=1, token_counter=engines - 1, boot_bit=booted)
    return logic + queue_parts(bits, queue_words(words)) + registers(bits * words)


def _rotator(word: int, kept: int, grain: int = 1) -> int:
    """Return the byte-wide multiplexers that turn `kept` bytes to or from any place in a word."""
    steps = [grain << power for power in range(ceil_log2(word // grain))]
    return sum(min(word, kept + step - grain) for step in steps)


@cache
def _scratchpad(memory: Memory) -> PartCounts:
    word = memory.word
    if memory.gathered:
        return _array(memory, memory.gathered)
    if memory.aligned:
        stored = [sum(map(len, runs)) for runs in memory.stored_bits]
        used = sum(stored) / (8 * word)
        part_counts = sum(
            (PartCounts.of(Ram(bits, memory.rows)) for bits in stored), PartCounts(table=1)
        )
        part_counts += registers(max(stored) + 3 * ceil_log2(memory.rows))
        for width in memory.readers:
            part_counts += PartCounts(table_multiplexer=(word - width) * used) + registers(
                8 * width * used
            )
        return part_counts

    part_counts = _bank(memory.bank_bytes, word, memory.readers, memory.writers) * memory.banks
    return sum((_reader(word, width, memory.banks) for width in memory.readers), part_counts)


@cache
def _reader(word: int, width: int, banks: int) -> PartCounts:
    # Each LUT can choose among several banks, so those past the second cost less.
    logic = PartCounts(bank_choice=word * (banks > 1), further_bank_choice=word * max(banks - 2, 0))
    logic += PartCounts(read_rotator=_rotator(word, width))
    return logic + registers(8 * width) + registers(ceil_log2(word), isa.READ_LATENCY - 1)


def _array(memory: Memory, array: Gathered) -> PartCounts:
    bus, halves = memory.writers[0], 1 + (array.span > 1)
    entries, address = memory.word // array.item, ceil_log2(memory.rows)
    width = bus // array.item * array.bits or 8 * bus
    copy = PartCounts.of(Ram(width, memory.rows // halves), halves * memory.word // bus)
    choices = _rotator(entries, array.span) + entries * (halves - 1)
    copy += PartCounts(
        array_choice_bit=choices * array.bits, array_address_bit=address * (halves - 1)
    )
    copy += registers(array.span * array.bits + ceil_log2(entries * halves))
    return copy * array.copies + registers(width + address + 1)


def _bank(size: int, word: int, readers: tuple[int, ...], writers: tuple[int, ...]) -> PartCounts:
    address, merges = ceil_log2(size), len(writers) > 1
    logic = PartCounts(
        bank_byte=word,
        bank_address_bit=address * len(readers + writers),
        write_rotator=_rotator(word, max(writers)),
        write_choice=sum(writers) * merges,
    )
    held = registers(
        18 * word + 3 * address - ceil_log2(word) + (9 * max(writers) + address) * merges
    )
    layers = ram_layers(size // word // 2)
    for depth in layers:
        logic += PartCounts.of(Ram(8 * RAM_BYTES, depth, lane=8), 2 * word // RAM_BYTES)
    return logic + held + PartCounts(layer_byte=word * (len(layers) - 1))
