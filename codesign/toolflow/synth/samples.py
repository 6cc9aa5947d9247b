"""The blocks to synthesise for a calibration: few, small, and as unlike as can be."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from codesign.hardware.accelerator import Hardware
from codesign.hardware.area import parts_by_block
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.area_model import itemise
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.fpga.family import FAMILIES, Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.memory import ACTIVATIONS, Scratchpads
from codesign.hardware.sums import SCALED_BITS
from codesign.schedule.pipeline import ComposedAtom

_DRAWS = 600
# Larger atoms take minutes each, and are made of the same parts.
_MOST_MACS, _MOST_LANES, _LONGEST_SIDE = 32, 4, 16
_LARGER_MACS = 128
# Blocks are added until each of the others is predicted with less than this share of the variance
# of one measurement.
_LEVERAGE = 0.9


class Sample(NamedTuple):
    hardware: Hardware
    block: str
    part_counts: PartCounts


def _alone(atom: TiledAtom, rolling: int = 0) -> Sample:
    """Return the atom's own block, in an accelerator that has no other atom."""
    hardware = Hardware((atom,), Scratchpads(2**16, 2**15, 256, rolling=rolling), Bus(16, 32, 32))
    [unit] = hardware.units
    return Sample(hardware, unit, parts_by_block(hardware)[unit])


def _is_small(atom: TiledAtom) -> bool:
    few = atom.macs <= _MOST_MACS and atom.lanes_out <= _MOST_LANES
    return few and max(atom.datapath.k, atom.datapath.n) <= _LONGEST_SIDE


def small_forms(kinds: Sequence[type[TiledAtom]]) -> list[TiledAtom]:
    """Return each kind's usual atoms that are quick to synthesise, in every form that they have."""
    forms: list[TiledAtom] = []
    for kind in kinds:
        usual = kind.default_sweep()
        for atom in list(filter(_is_small, usual)) or usual:
            builds = (form for family in FAMILIES.values() for form in atom.builds(family)[:3])
            forms += [a.narrowed(narrow) for a in builds for narrow in (0, 1)]
    return list(dict.fromkeys(forms))


def usual_samples(kinds: Sequence[type[TiledAtom]], family: Family) -> list[Sample]:
    """Return the samples for a whole calibration. In a small array the elements are lost among the
    rest, so each kind that multiplies also gives a larger one, in each of its builds."""
    samples = choose_samples(small_forms(kinds), family, shared_blocks=True)
    for kind in kinds:
        usual = kind.default_sweep()
        arrays = [a for a in usual if min(a.datapath) > 1 and a.macs <= _LARGER_MACS]
        arrays = arrays or [atom for atom in usual if 0 < atom.macs <= _MOST_MACS]
        if arrays:
            atom = min(
                arrays,
                key=lambda a: (-a.macs, sum(a.datapath[1:]), a.datapath.n, a.port("results").width),
            )
            samples += map(_alone, atom.builds(family)[:3])
    return samples


def extension_samples(kinds: Sequence[type[TiledAtom]]) -> list[Sample]:
    """Return a small, a middling and a larger form of each atom's extensions, for their parts."""
    samples: list[Sample] = []
    for kind in kinds:
        usual = [a for a in kind.default_sweep() if a.macs <= 2 * _MOST_MACS and a.lanes_out <= 8]
        usual.sort(key=lambda atom: (atom.macs, -abs(atom.datapath.k - atom.datapath.n)))
        for atom in (usual[0], usual[len(usual) // 2], usual[-1]) if usual else ():
            samples += map(_alone, atom.extensions())
    return samples + _option_samples(kinds) + _width_samples(kinds)


def _option_samples(kinds: Sequence[type[TiledAtom]]) -> list[Sample]:
    """Return a block with each option: a look-up table, short requantisers, rolling buffers, a
    stride, a second layer of RAMs, and four banks.

    These parts are small and alike in all blocks. In a large one, they would be lost in the error
    of the rest.
    """
    sweeps = (kind.default_sweep() for kind in kinds if "table" in kind.parameters())
    arrays = [[atom.narrowed(1) for atom in sweep if _is_small(atom)] for sweep in sweeps]
    widest = min(chain(*arrays), key=lambda atom: (-atom.lanes_out, atom.macs))
    smallest = (min(own, key=lambda atom: atom.macs) for own in arrays if own)
    striding: Any = next(kind for kind in kinds if "strided" in kind.parameters())
    strided = striding(width=16, lanes=1, narrow=1, strided=4)
    layered = [
        Hardware((widest,), Scratchpads(3 * 2**power, 2**12, 256), Bus(bus, 32, 32))
        for power, bus in ((14, 8), (16, 16))
    ]
    banked = [
        Hardware((widest, other), Scratchpads(2**18, 2**12, 256, banks=4), Bus(8, 32, 32))
        for other in (strided, replace(strided, width=32))
    ]
    return [
        *(
            Sample(each, ACTIVATIONS, parts_by_block(each)[ACTIVATIONS])
            for each in layered + banked
        ),
        *(_alone(widest.with_scaled_bits(bits)) for bits in SCALED_BITS[:-1]),
        _alone(strided),
        _alone(replace(widest, **{"table": 1})),
        *(_alone(atom, rolling=1) for atom in smallest),
    ]


def _width_samples(kinds: Sequence[type[TiledAtom]]) -> list[Sample]:
    """Return blocks with narrow multipliers, packed weights, and each stage for other widths.

    Each kind of array gives one of about `_MOST_MACS`, with few requantisers to hide its changes.
    """
    in_logic = {"narrow": 1, "per_dsp": 0}
    widths: list[dict[str, int]] = [
        {**in_logic, "weight_bits": 4, "packed_bits": 4},
        {**in_logic, "weight_bits": 3, "packed_bits": 1, "activation_bits": 4},
        {"narrow": 1, "packed_bits": 3},
        {"bits": 16, "weight_bits": 8},
    ]
    atoms: list[TiledAtom] = []
    for kind in kinds:
        usual = [atom for atom in kind.default_sweep() if atom.macs <= _MOST_MACS]
        if "packed_bits" in kind.parameters():
            array = max(usual, key=lambda a: (a.macs, -a.lanes_out, -abs(a.datapath.n - 8)))
            atoms += (replace(array, **each) for each in widths)
        elif "interpolate" in kind.parameters():
            options = {"fine_bias": 1}, {"interpolate": 1}, {"interpolate": 1, "normalize": 1}
            small = (atom for atom in usual if atom.lanes_out in (1, _MOST_LANES))
            atoms += (replace(atom, bits=16, **each) for atom in small for each in options)
    return list(map(_alone, atoms))


def choose_samples(
    atoms: Sequence[TiledAtom], family: Family, *, shared_blocks: bool
) -> list[Sample]:
    """Choose a greedy D-optimal design from the atoms' blocks; with `shared_blocks`, from all."""
    distinct = {
        frozenset(part_counts.counts.items()): Sample(hardware, block, part_counts)
        for hardware in _designs(atoms)
        for block, part_counts in parts_by_block(hardware).items()
        if shared_blocks or block in hardware.units
    }
    candidates = list(distinct.values())
    counts = [itemise(sample.part_counts, family)[1] for sample in candidates]
    parts = sorted({part for named in counts for part in named})
    rows = np.array([[named.get(part, 0) for part in parts] for named in counts], float)
    rows /= rows.sum(axis=0) / np.count_nonzero(rows, axis=0)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) ** 0.75
    information = 1e-6 * np.eye(len(parts))
    chosen: list[int] = []
    while len(chosen) < len(candidates):
        leverage = np.sum(rows * np.linalg.solve(information, rows.T).T, axis=1)
        leverage[chosen] = 0
        # Rounded, so that every machine breaks a tie alike.
        if leverage[best := int(np.log1p(leverage).round(4).argmax())] < _LEVERAGE:
            break
        chosen.append(best)
        information += np.outer(rows[best], rows[best])
    return [candidates[index] for index in chosen]


def _designs(atoms: Sequence[TiledAtom]) -> Iterator[Hardware]:
    rng = random.Random(0)
    for draw in range(max(_DRAWS, len(atoms))):
        others = rng.choices(atoms, k=rng.randrange(3))
        sizes = Scratchpads(*(2 ** rng.randint(*ends) for ends in ((13, 19), (12, 18), (7, 9))))
        bus = Bus(rng.choice((4, 8, 16)), rng.choice((12, 32, 32)), rng.choice((24, 32, 32, 40)))
        yield Hardware((atoms[draw % len(atoms)], *others), sizes, bus)


def pipeline_samples(kinds: Sequence[type[ComposedAtom[Any]]]) -> list[Sample]:
    """Return each specimen of those kinds, and those of its arrays that are unlike the others'."""
    found: dict[object, Sample] = {}
    for number, atom in enumerate(atom for kind in kinds for atom in kind.specimens()):
        sizes = Scratchpads(2 ** (13 + number % 3), 2**12, 256)
        hardware = Hardware((atom,), sizes, Bus(4 << number % 3, 32, 32))
        for block, part_counts in parts_by_block(hardware).items():
            if (memory := hardware.memories.get(block)) and (array := memory.gathered):
                found[array.item, array.span] = Sample(hardware, block, part_counts)
            elif block in hardware.units:
                found[atom] = Sample(hardware, block, part_counts)
    return list(found.values())
