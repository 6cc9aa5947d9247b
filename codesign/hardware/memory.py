"""On-chip memories and their ports, as data.

An atom lists its ports, and the memories of its own that they lead to. The gateware's wiring, the
area model, the scheduler's hazards and the checker all follow from those lists.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from codesign.base.numbers import next_power_of_two
from codesign.base.table import Table
from codesign.hardware.fpga.bus import Bus
from codesign.ir.fixed_point import MULTIPLIER_BITS
from codesign.ir.kernels.quantized import TABLE_ENTRIES

# What a memory holds. Only the activations are shared, so that atoms can work side by side.
ACTIVATIONS, WEIGHTS, BIASES, SCALES = "activations", "weights", "biases", "scales"
LOOKUPS = "lookups"  # the look-up tables of an epilogue
LOOKUP_SLOTS = 2  # one table is in use while the next arrives

SHIFT_BITS = 6
# An entry of a table is 32-bit words, of which the memory keeps so many bits each.
BIAS_ENTRY, SCALE_ENTRY = (32,), (MULTIPLIER_BITS, SHIFT_BITS)
BIAS_BYTES, SCALE_BYTES = 4 * len(BIAS_ENTRY), 4 * len(SCALE_ENTRY)

MAX_WORD = 128  # no port is wider, in bytes
FEWEST_WEIGHTS, MOST_BYTES = 512, 2**24
FEWEST_CHANNELS, MOST_CHANNELS = 64, 2**14
# Three times a power of two takes a second layer of RAMs. Weights go round their memory as a ring,
# by the wrapping of its addresses, so that is always a power of two.
ACTIVATION_SIZES = sorted(
    size for odd in (1, 3) for power in range(10, 25) if (size := odd << power) <= MOST_BYTES
)
MOST_BANKS = 4
USUAL_SIZES = {"banks": 2, "rolling": 0}
SIZE_NAMES = "activations", "weights", "channels", *USUAL_SIZES
RAM_BYTES = 4  # with a write enable each; synthesis is slow on RAMs that have many more
# Only around scratchpads up to these sizes is the bus much of the area.
_SMALL_ACTIVATIONS, _SMALL_WEIGHTS = 32 * 1024, 16 * 1024
_NARROW_BUSES = (4, 8)


@dataclass(frozen=True, order=True)
class Scratchpads:
    """The bytes of the shared activations; and of each atom, its bytes of weights and the channels
    of its tables.

    The activations are in equal `banks`, whose number is a power of two.

    With `rolling`, a window can wrap round the end of a buffer that holds only some of its lines.
    """

    activations: int
    weights: int
    channels: int
    banks: int = 2
    rolling: int = 0

    @classmethod
    def parse(cls, table: Table) -> "Scratchpads":
        if table.value("activations") not in ACTIVATION_SIZES:
            wanted = f"a power of two from 1,024 to {MOST_BYTES:,}, or three times such a one"
            raise table.wrong("activations", wanted)
        return cls(
            table.integer("activations", 1, MOST_BYTES),
            table.power_of_two("weights", FEWEST_WEIGHTS, MOST_BYTES),
            table.power_of_two("channels", FEWEST_CHANNELS, MOST_CHANNELS),
            table.power_of_two("banks", 2, MOST_BANKS, 2),
            table.integer("rolling", 0, 1, 0),
        )

    def to_json(self) -> dict[str, int]:
        """Return the sizes by name. Those that a file may lack are left out if they are usual."""
        return {k: size for k, size in vars(self).items() if USUAL_SIZES.get(k) != size}

    @property
    def bank_bytes(self) -> int:
        return self.activations // self.banks


class MemoryConfig(NamedTuple):
    """What a design has beside its atoms."""

    scratchpads: Scratchpads
    bus: Bus


def usual_bus_widths(sizes: Scratchpads, bus: Bus) -> set[int]:
    """Return the target's width, and around small scratchpads the narrower ones too."""
    is_small = sizes.activations <= _SMALL_ACTIVATIONS and sizes.weights <= _SMALL_WEIGHTS
    return {bus.bytes, *(width for width in _NARROW_BUSES if is_small and width < bus.bytes)}


def ram_layers(depth: int) -> list[int]:
    """Return the depths of the one or two RAMs that have so many rows, the larger first."""
    return [depth] if depth == next_power_of_two(depth) else [depth // 3 * 2, depth // 3]


class Gathered(NamedTuple):
    """An array that is read at several addresses at once.

    Of each entry's `item` bytes it keeps the low `bits`. A read gives `span` neighbouring entries
    from each of `copies` addresses.
    """

    entries: int
    item: int
    bits: int
    span: int
    copies: int


class Port(NamedTuple):
    """An engine's way to a memory. `name` is its name in the engine's gateware."""

    name: str
    memory: str  # what that memory holds
    width: Any  # in bytes a cycle
    writes: bool = False
    gathered: Gathered | None = None  # if it reads entries from several addresses at once


def lookup_array(lanes: Any) -> Gathered:
    """Return the form of an epilogue's look-up tables, of which each lane has a copy."""
    return Gathered(LOOKUP_SLOTS * TABLE_ENTRIES, item=1, bits=8, span=1, copies=lanes)


class Memory(NamedTuple):
    """Each bank has one read port and one write port, which the engines' `ports` take in turn.

    Nothing arbitrates between them: the program's tokens do. The loader's port is the first that
    writes. A table has an `entry`, and an array is `gathered`; any other memory holds plain bytes.
    """

    holds: str
    banks: int
    bank_bytes: int
    entry: tuple[int, ...] = ()
    gathered: Gathered | None = None
    ports: tuple[Port, ...] = ()

    @property
    def readers(self) -> tuple[int, ...]:
        """The width of each port that reads it."""
        return tuple(port.width for port in self.ports if not port.writes)

    @property
    def writers(self) -> tuple[int, ...]:
        return tuple(port.width for port in self.ports if port.writes)

    @property
    def bytes(self) -> int:
        return self.banks * self.bank_bytes * (self.gathered.copies if self.gathered else 1)

    @property
    def aligned(self) -> bool:
        """Whether every access starts at a multiple of its own width."""
        return bool(self.entry)

    @property
    def word(self) -> int:
        """The bytes in one row."""
        return next_power_of_two(max(port.width for port in self.ports))

    @property
    def grain(self) -> int:
        """The bytes of which a buffer's address must be a multiple."""
        return self.word if self.aligned else 1

    @property
    def rows(self) -> int:
        return self.bank_bytes // self.word

    @property
    def stored_bits(self) -> list[list[range]]:
        """For each bus word in a row of a table, the runs of the row's bits that it keeps."""
        kept = (self.entry[i % len(self.entry)] for i in range(self.word // 4))
        runs = [range(32 * i, 32 * i + bits) for i, bits in enumerate(kept)]
        share = self.writers[0] // 4
        return [runs[first : first + share] for first in range(0, len(runs), share)]
