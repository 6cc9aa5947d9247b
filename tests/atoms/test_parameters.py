"""Every atom that a library can name has gateware, whatever its parameters are combined with."""

from contextlib import suppress
from itertools import combinations

import numpy as np
import pytest
from amaranth.hdl import Fragment

from codesign.atoms import KINDS
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from tests.support.designs import pick

SIZES = "rows", "cols", "width"
# Every parameter that is not here is 0 or 1.
VALUES = {
    "rows": [1, 2, 3, 8],
    "cols": [1, 3, 4, 8],
    "width": [2, 6, 16],
    "lanes": [1, 2, 4, 8],
    "depth": [4, 12],
    "lut_cols": [0, 1, 2],
    "strided": [0, 1, 4],
    "bits": [8, 16, 32],
    "per_dsp": [0, 1, 2],
    "sum_bits": [18, 25, 32],
    "weight_bits": [2, 5, 8],
    "packed_bits": [1, 2, 5],
    "activation_bits": [2, 5],
}


def drawn_atoms(kind, rng, tries):
    """Yield the atoms that random tables make. A table leaves most parameters at their defaults."""
    for _ in range(tries):
        named = (name for name in kind.parameters() if rng.random() < 0.4 or name in SIZES)
        values = {name: int(pick(rng, VALUES.get(name, [0, 1]))) for name in named}
        with suppress(InputError):
            yield kind.parse(Table(values, kind.KIND, kind.parameters()))


def covering(atoms):
    """Return a few of the atoms, which between them have every pair of values that any has."""
    pairs = {atom: set(combinations(atom.values().items(), 2)) for atom in atoms}
    chosen, left = [], set().union(*pairs.values())
    while left:
        chosen.append(max(pairs, key=lambda atom: len(pairs[atom] & left)))
        left -= pairs[chosen[-1]]
    return chosen


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize("kind", ["systolic", "output_stationary", "dot", "depthwise", "vector"])
def test_every_pair_of_parameters_elaborates(kind, seed):
    rng = np.random.default_rng(seed)
    atoms = covering(drawn_atoms(KINDS[kind], rng, 1500))
    assert len(atoms) > 10
    for atom in atoms:
        hardware = Hardware((atom,), Scratchpads(4096, 4096, 128), Bus(pick(rng, [4, 16]), 12, 32))
        assert Fragment.get(atom.gateware(hardware.widths(atom)), None).statements, atom
