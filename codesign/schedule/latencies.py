"""The fixed delays of the sequencers and of the engines that load and store, in cycles."""

from codesign.hardware.isa import QUEUE_LATENCY, READ_LATENCY

ISSUE_LATENCY = 2  # from the last thing that an instruction needs to its start
WALK_LATENCY = 2  # from a transfer's start to its first beat
BOOT_START = 3


def load_latency(bus_latency: int) -> int:
    """Return the cycles from a load's beat to its write: two registers, and the bus between."""
    return bus_latency + 2


def store_latency(bus_latency: int) -> int:
    """Return the cycles from a store's last beat to its end, which follows the bus's response."""
    return 1 + READ_LATENCY + QUEUE_LATENCY + bus_latency + 1
