"""The memory configurations that suit some jobs, from the least to those that hold everything."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from codesign.base.numbers import is_power_of_two, next_power_of_two
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.job import Job
from codesign.hardware.memory import (
    ACTIVATION_SIZES,
    FEWEST_CHANNELS,
    MOST_BANKS,
    MOST_CHANNELS,
    MemoryConfig,
    Scratchpads,
    usual_bus_widths,
)
from codesign.schedule.fit import SLOTS

_KIB = 1024
_FEWEST_WEIGHTS, _LARGEST = _KIB, 2048 * _KIB
_FIRST_LAYERED = 24 * _KIB  # below it, a second layer of RAMs costs more than it saves
_FIRST_BANKED = 128 * _KIB  # and below this, so do four banks
_MOST_APART = 16  # the ratio of the activations to the weights, either way
_WEIGHTS_A_CHANNEL = 128  # bytes; tables grow with the weights, so that both can load ahead
_SMALL_WEIGHTS = 16 * _KIB  # up to these, the tables are much of the area
# The activations and the weights on which all atoms are compared, in KiB, and the bytes of the bus.
# The first takes the fewest LUTs, and the second the fewest block RAMs: wide memories are shallow.
_SEEDS = (2, 1, 4), (2, 1, 128), (8, 4, 4), (32, 16, 16), (128, 64, 128), (512, 256, 128)


def memory_configs_for(
    jobs: Sequence[Job], atoms: Sequence[TiledAtom], weight_bytes: float, bus: Bus
) -> tuple[MemoryConfig, ...]:
    """Return the configurations to search. `weight_bytes` are those of a whole workload."""
    views = (view for job in jobs for view in (*job.activations, job.output))
    largest = max((view.bytes(view.rows * view.pitch) for view in views), default=0)
    # Each of two banks may have to hold a tensor, beside one that a later step adds to it.
    activations = _up_to(
        [n for n in ACTIVATION_SIZES[1:] if is_power_of_two(n) or n >= _FIRST_LAYERED], 4 * largest
    )
    weights = _up_to([_FEWEST_WEIGHTS << power for power in range(15)], SLOTS * weight_bytes)
    most_channels, found = _channels_wanted(jobs, atoms), []
    for own, held in product(activations, weights):
        is_even = own <= _MOST_APART * held or held == weights[-1]
        if is_even and (held <= _MOST_APART * own or own == activations[-1]):
            tied = max(min(held // _WEIGHTS_A_CHANNEL, most_channels), FEWEST_CHANNELS)
            tables = {FEWEST_CHANNELS, tied} if held <= _SMALL_WEIGHTS else {tied}
            found += [Scratchpads(own, held, channels) for channels in sorted(tables)]
    # Large tensors call for groups, in which three atoms may want to read at once.
    if largest >= _FIRST_BANKED and len({atom.FAMILY for atom in atoms}) > 2:
        large = (
            sizes for sizes in found if min(sizes.activations, 4 * sizes.weights) >= _FIRST_BANKED
        )
        found[:0] = [replace(sizes, banks=MOST_BANKS) for sizes in large]
    # A window that has many scales may need larger tables than the weights would bring.
    found += [replace(sizes, channels=most_channels) for sizes in found[-1:]]
    return tuple(
        MemoryConfig(sizes, replace(bus, bytes=width))
        for sizes in dict.fromkeys(found)
        for width in sorted(usual_bus_widths(sizes, bus))
    )


def seeds_among(configs: Sequence[MemoryConfig]) -> tuple[int, ...]:
    """Return the positions of a few configurations that span the sizes, the largest among them."""
    own = np.log2([(s.activations / _KIB, s.weights / _KIB, bus.bytes) for s, bus in configs])
    distances = abs(own[:, None] - np.log2(_SEEDS)).sum(axis=-1)
    distances += np.array([[sizes.banks] for sizes, _ in configs])
    return tuple(sorted({*distances.argmin(axis=0).tolist(), len(configs) - 1}))


def _up_to(sizes: Sequence[int], enough: float) -> list[int]:
    """Return the rising sizes as far as the first that is enough."""
    count = sum(size < min(enough, _LARGEST) for size in sizes)
    return list(sizes[: count + 1])


def _channels_wanted(jobs: Sequence[Job], atoms: Sequence[TiledAtom]) -> int:
    """Return enough channels for any operation's biases and scales, beside those of the next."""
    widest = {type(atom): atom for atom in sorted(atoms, key=lambda a: (a.datapath.n, a.lanes_out))}
    wanted = (
        max(job.n * atom.repeats(job, job.m, job.n), len(job.epilogue.own_scales) * atom.lanes_out)
        for job, atom in product(jobs, widest.values())
    )
    needed = next_power_of_two(SLOTS * int(max(wanted, default=1)))
    return min(max(needed, 2 * FEWEST_CHANNELS), MOST_CHANNELS)
