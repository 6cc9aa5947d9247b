"""One accelerator: its atoms, scratchpads and bus, and all that follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.files import digest, json_bytes
from codesign.base.numbers import ceil_div, ceil_log2, next_power_of_two
from codesign.base.table import Table
from codesign.base.version import GENERATOR
from codesign.hardware import isa
from codesign.hardware.atom import Atom, TiledAtom
from codesign.hardware.fpga.bus import FEWEST_READS, MOST_READS, NARROWEST_BUS, Bus
from codesign.hardware.isa import Layout, Widths
from codesign.hardware.memory import (
    ACTIVATIONS,
    BIAS_BYTES,
    SCALE_BYTES,
    SIZE_NAMES,
    Memory,
    MemoryConfig,
    Port,
    Scratchpads,
)

MAX_ATOMS = 6


def queue_words(instruction_words: int) -> int:
    """Return the depth of the queue for instructions of so many bus words."""
    return next_power_of_two(isa.QUEUE_INSTRUCTIONS * instruction_words)


def _with_ports(memory: Memory, bus_bytes: int, ports: Sequence[Port]) -> Memory:
    """Return the memory with the loader's port, and with those of `ports` that lead to it."""
    loader = Port("write", memory.holds, bus_bytes, writes=True)
    return memory._replace(ports=(loader, *[port for port in ports if port.memory == memory.holds]))


@cache
def own_memories(atom: Atom, sizes: Scratchpads, bus_bytes: int) -> tuple[Memory, ...]:
    """Return the memories that only the loader and this atom use."""
    return tuple(_with_ports(memory, bus_bytes, atom.ports) for memory in atom.memories(sizes))


@cache
def widths_for(atom: Atom | None, sizes: Scratchpads, bus: Bus) -> Widths:
    """Return the address widths that an atom sees; with no atom, those that transfers see."""
    return Widths(
        activations=ceil_log2(sizes.bank_bytes),
        weights=ceil_log2(int(atom.weight_memory(sizes.weights)) if atom else sizes.weights),
        biases=ceil_log2(sizes.channels * BIAS_BYTES),
        scales=ceil_log2(sizes.channels * SCALE_BYTES),
        external=bus.address_bits,
        bank=ceil_log2(sizes.banks),
        rolling=sizes.rolling,
    )


@cache
def instruction_bits(atom: Atom, widths: Widths) -> int:
    return isa.layout_bits(atom.layout(widths))


@dataclass(frozen=True)
class Hardware:
    """Its engines are numbered: the loader, the storer, and then each atom."""

    atoms: tuple[Atom, ...]
    scratchpads: Scratchpads
    bus: Bus

    @classmethod
    def parse(cls, table: Table, kinds: Mapping[str, type[Atom]], bus: Bus) -> "Hardware":
        """Return the hardware that a design file describes, on the target's `bus`."""
        atoms = []
        for position, data in enumerate(table.items("atoms")):
            where = f"{table.where}: atoms[{position}]"
            kind = str(data.get("kind")) if isinstance(data, dict) else ""
            if kind not in kinds:
                hint = "an atom of a plugin's needs --plugin"
                raise InputError(f"{where}: {unknown('atom kind', kind, kinds)}; {hint}")
            atoms.append(kinds[kind].parse(Table(data, where, ["kind", *kinds[kind].parameters()])))
            if atoms[-1].is_outline:
                raise InputError(f"{where}: it does not say what it computes")
        if not 1 <= len(atoms) <= MAX_ATOMS:
            raise InputError(f"{table.where}: there must be 1 to {MAX_ATOMS} atoms")
        sizes = table.table("scratchpad", SIZE_NAMES)
        width = table.power_of_two("bus_bytes", NARROWEST_BUS, bus.bytes)
        reads = table.power_of_two("reads_in_flight", FEWEST_READS, MOST_READS, bus.reads_in_flight)
        own_bus = replace(bus, bytes=width).built_to_await(reads)
        hardware = cls(tuple(atoms), Scratchpads.parse(sizes), own_bus)
        if hardware.queue_number(hardware.engines) > 2 ** hardware.layouts[isa.LOAD]["memory"]:
            raise InputError(f"{table.where}: its atoms have more memories than a load can name")
        return hardware

    def to_json(self) -> dict[str, Any]:
        atoms, sizes = [atom.to_json() for atom in self.atoms], self.scratchpads.to_json()
        reads = {"reads_in_flight": self.bus.built_reads} if self.bus.built_reads else {}
        return {"atoms": atoms, "scratchpad": sizes, "bus_bytes": self.bus.bytes, **reads}

    @property
    def on_ideal_memory(self) -> "Hardware":
        """The same hardware with no DRAM behind its bus, as the testbenches have it."""
        return replace(self, bus=replace(self.bus, dram=None))

    @cached_property
    def units(self) -> dict[str, int]:
        """Each atom's engine number, by the name that mappings give it: its kind and a count."""
        names = (
            f"{atom.KIND}{sum(earlier.KIND == atom.KIND for earlier in self.atoms[:position])}"
            for position, atom in enumerate(self.atoms)
        )
        return {name: engine for engine, name in enumerate(names, isa.FIRST_ATOM)}

    def atom(self, unit: str) -> Atom:
        return self.atoms[self.units[unit] - isa.FIRST_ATOM]

    def tiled_atom(self, unit: str) -> TiledAtom:
        """Return the atom of a unit that is known to run jobs in blocks."""
        atom = self.atom(unit)
        assert isinstance(atom, TiledAtom)
        return atom

    @property
    def memory_config(self) -> MemoryConfig:
        return MemoryConfig(self.scratchpads, self.bus)

    @property
    def engines(self) -> int:
        return isa.FIRST_ATOM + len(self.atoms)

    @cached_property
    def ports(self) -> dict[str, tuple[Port, ...]]:
        """The ports of the storer and of each atom, by the engine's name."""
        storer = {"store": (Port(ACTIVATIONS, ACTIVATIONS, self.bus.bytes),)}
        return storer | {unit: self.atom(unit).ports for unit in self.units}

    @cached_property
    def memories(self) -> dict[str, Memory]:
        """Its memories by name. A load names one by its position here."""
        sizes, bus = self.scratchpads, self.bus.bytes
        shared = Memory(ACTIVATIONS, sizes.banks, sizes.bank_bytes)
        ports = [port for own in self.ports.values() for port in own]
        return {ACTIVATIONS: _with_ports(shared, bus, ports)} | {
            self.memory_name(unit, memory.holds): memory
            for unit in self.units
            for memory in self.own_memories(unit)
        }

    def own_memories(self, unit: str) -> tuple[Memory, ...]:
        return own_memories(self.atom(unit), self.scratchpads, self.bus.bytes)

    @staticmethod
    def memory_name(unit: str, holds: str) -> str:
        """Return the name of the memory in which a unit finds its activations, weights or other."""
        return holds if holds == ACTIVATIONS else f"{unit}_{holds}"

    @cached_property
    def memory_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.memories)}

    @property
    def sram_bytes(self) -> int:
        return sum(memory.bytes for memory in self.memories.values())

    @property
    def macs(self) -> int:
        return sum(atom.macs for atom in self.atoms)

    def verilog_sources(self) -> dict[Path, str]:
        """Return the text of each Verilog file whose modules its atoms instantiate."""
        return {path: text for atom in self.atoms for path, text in atom.verilog_sources().items()}

    def widths(self, atom: Atom | None = None) -> Widths:
        return widths_for(atom, self.scratchpads, self.bus)

    @cached_property
    def local_bits(self) -> int:
        """The bits that address any bank of any memory, or any one queue."""
        queue_bytes = isa.QUEUE_INSTRUCTIONS * max(self.bus.bytes, 128)
        return ceil_log2(max(queue_bytes, *(m.bank_bytes for m in self.memories.values())))

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each engine's instruction, without its header."""
        transfer = isa.transfer_layout(self.widths(), self.local_bits)
        return [transfer, transfer, *(atom.layout(self.widths(atom)) for atom in self.atoms)]

    @cached_property
    def words(self) -> list[int]:
        """The bus words in each engine's instruction."""
        header = isa.layout_bits(isa.header_layout(self.engines))
        transfer = isa.layout_bits(isa.transfer_layout(self.widths(), self.local_bits))
        own = (instruction_bits(atom, self.widths(atom)) for atom in self.atoms)
        return [ceil_div(header + bits, 8 * self.bus.bytes) for bits in (transfer, transfer, *own)]

    def legal(self, engine: int) -> dict[str, range]:
        """Return the values that the engine's fields may have, where not all mean something."""
        if engine >= isa.FIRST_ATOM:
            atom = self.atoms[engine - isa.FIRST_ATOM]
            return atom.legal(self.widths(atom))
        counts = range(1, 2 ** (self.local_bits + 1))
        places = len(self.memories) + self.engines if engine == isa.LOAD else 1
        return {"memory": range(places), "length": counts, "rows": counts}

    @property
    def identity(self) -> int:
        """What its IDENTITY register holds, so that a driver can refuse other hardware."""
        # A program runs alike however many reads its loader can await.
        form = replace(self, bus=replace(self.bus, built_reads=0)).to_json()
        contents = filter(None, (atom.contents for atom in self.atoms))
        return int(digest(json_bytes((form, self.bus.address_bits, GENERATOR, *contents)))[:8], 16)

    def queue_words(self, engine: int) -> int:
        return queue_words(self.words[engine])

    def queue_number(self, engine: int) -> int:
        """Return what a load puts in its `memory` field to fill that engine's queue."""
        return len(self.memories) + engine

    def __str__(self) -> str:
        return "+".join(map(str, self.atoms))
