"""Lower bounds on the hardware columns of very many hardware sets at once.

A set's resources are nearly a sum of parts that each depend on one atom and one memory
configuration, or on the width of the activations. Those parts are tabulated, and the sets only add
them up. What is left out is small, such as the counters of the tokens between atoms.
"""

from collections.abc import Hashable, Sequence
from dataclasses import astuple
from functools import cache
from itertools import product

import numpy as np

from codesign.base.arrays import Array
from codesign.base.numbers import ceil_log2
from codesign.hardware import area
from codesign.hardware.accelerator import own_memories
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.area_model import AreaModel
from codesign.hardware.fpga.resources import RESOURCES
from codesign.hardware.fpga.target import Target
from codesign.hardware.library import Library
from codesign.hardware.memory import ACTIVATIONS, MemoryConfig
from codesign.search.builds import Builder

_COLUMNS = *RESOURCES, "macs", "sram_bytes"
_TOGETHER = 2**11  # sets whose builds are all tried at once


def floors_of(
    library: Library, picks: Sequence[Array], target: Target, builder: Builder | None
) -> dict[str, Array]:
    """Return the bounds for the sets that have those `Space.picks`.

    With a `builder`, a set that has no build within the budget has an infinite area.
    """
    *rows, chosen = picks
    numbers, config = np.unique(chosen, return_inverse=True)
    tables = _Tables([library.memory_configs[number] for number in numbers], target.model)
    slots = []  # for each: the atoms that occur, with None for none; and each set's among them
    for atoms, own in zip(library.slots, rows, strict=True):
        occurring, position = np.unique(own, return_inverse=True)
        slots.append(([[*atoms, None][row] for row in occurring], position))

    # The activations are as wide as the widest of their ports.
    widest = np.array([bus.bytes for _, bus in tables.configs], int)[config]
    for present, position in slots:
        widest = np.maximum(widest, np.array(list(map(_widest_port, present)), int)[position])
    widths, word = np.unique(widest, return_inverse=True)
    words = [1 << ceil_log2(width) for width in widths.tolist()]

    total = tables.shared(words)[config, word]
    for present, position in slots if len(total) else ():
        total += np.array(list(map(tables.own, present)))[position, config]
        total += np.array([tables.ports(atom, words) for atom in present])[position, word]
    total[:, :2] -= 1  # rounding may take that off the LUTs and the flip-flops
    used, weights = total[:, : len(RESOURCES)], np.array(astuple(target.area))
    least_area = used @ weights
    if builder and len(total):
        used[:], least_area = _over_builds(builder, used, slots, weights)
    return dict(zip(_COLUMNS, total.T, strict=True)) | {"area": least_area - 1}


def _widest_port(atom: Atom | None) -> int:
    return max(port.width for port in atom.ports if port.memory == ACTIVATIONS) if atom else 0


class _Tables:
    """The parts of the sum on some memory configurations. The last axis has the `_COLUMNS`."""

    def __init__(self, configs: Sequence[MemoryConfig], model: AreaModel) -> None:
        self.configs, self._model = configs, model
        self._bits = np.array([ceil_log2(sizes.bank_bytes) for sizes, _ in configs], int)
        self._memories: dict[Hashable, Array] = {}
        self._ports: dict[Hashable, list[tuple[float, ...]]] = {}
        self._sequencers = cache(self._sequencers_for)

    def shared(self, words: Sequence[int]) -> Array:
        """Return all but the atoms, by configuration and word of the activations."""
        rows = [
            (
                *self._model.price(area.least_shared_parts(each, word)).row,
                0,
                each.scratchpads.activations,
            )
            for each, word in product(self.configs, words)
        ]
        return np.array(rows, float).reshape(len(self.configs), len(words), len(_COLUMNS))

    def ports(self, atom: Atom | None, words: Sequence[int]) -> list[tuple[float, ...]]:
        """Return what an atom adds to the activations, by their word."""
        ports = tuple(port for port in atom.ports if port.memory == ACTIVATIONS) if atom else ()
        if ports not in self._ports:
            used = (area.least_port_resources(ports, word, self._model) for word in words)
            self._ports[ports] = [(*each.row, 0, 0) for each in used]
        return self._ports[ports]

    def own(self, atom: Atom | None) -> Array:
        """Return an atom with its sequencer and its memories, by configuration."""
        if atom is None:
            return np.zeros((len(self.configs), len(_COLUMNS)))
        fewest, most = self._bits.min().item(), self._bits.max().item()
        low, high = (
            np.array([*self._model.price(area.least_engine_parts(atom, 2**bits)).row, atom.macs, 0])
            for bits in (fewest, most)
        )
        engine = low + np.outer((self._bits - fewest) / max(most - fewest, 1), high - low)
        sequencer = self._sequencers(area.least_instruction_bits(atom, 2**fewest))
        return np.asarray(engine + sequencer + self._own_memories(atom))

    def _sequencers_for(self, bits: int) -> Array:
        parts = (area.least_sequencer_parts(bits, bus) for _, bus in self.configs)
        return np.array([(*self._model.price(each).row, 0, 0) for each in parts])

    def _own_memories(self, atom: Atom) -> Array:
        """Many atoms have the same memories, which the first and the last configuration tell."""
        ends = self.configs[0], self.configs[-1]
        key = tuple(own_memories(atom, sizes, bus.bytes) for sizes, bus in ends)
        if key not in self._memories:
            # They do not depend on the activations, so configurations share them.
            own = [(sizes.weights, sizes.channels, bus.bytes) for sizes, bus in self.configs]
            rows = {}
            for each, (sizes, bus) in dict(zip(own, self.configs, strict=True)).items():
                held = own_memories(atom, sizes, bus.bytes)
                rows[each] = (
                    *area.memory_resources(held, self._model).row,
                    0,
                    sum(m.bytes for m in held),
                )
            self._memories[key] = np.array([rows[each] for each in own])
        return self._memories[key]


def _over_builds(
    builder: Builder, used: Array, slots: Sequence[tuple[list[Atom | None], Array]], weights: Array
) -> tuple[Array, Array]:
    """Return the least of each resource among each set's builds, and the least area that fits."""
    tables = []  # by atom and build, the cheapest first, with the last repeated to fill the table
    for present, position in slots:
        own = [builder.changes(atom) if atom else np.zeros((1, len(RESOURCES))) for atom in present]
        builds = np.arange(max(map(len, own)))
        ranked = [each[np.argsort(each @ weights).take(builds, mode="clip")] for each in own]
        tables.append((np.array(ranked), position))
    least = used + sum(table.min(axis=1)[position] for table, position in tables)
    cheapest = used + sum(table[position, 0] for table, position in tables)
    least_area = np.where(builder.fits(cheapest), cheapest @ weights, np.inf)
    doubtful = np.flatnonzero(np.isinf(least_area) & builder.fits(least))
    for part in np.array_split(doubtful, len(doubtful) // _TOGETHER + 1):
        every = used[part]
        for axis, (table, position) in enumerate(tables, 1):
            every = every[..., None, :] + np.expand_dims(table[position[part]], [*range(1, axis)])
        areas = np.where(builder.fits(every), every @ weights, np.inf)
        least_area[part] = areas.min(axis=tuple(range(1, areas.ndim)))
    return least, least_area
