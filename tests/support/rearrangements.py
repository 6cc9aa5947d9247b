"""Seeded chains of rearrangements, on tensors whose elements all differ."""

import numpy as np

from codesign.ir.dtypes import Spec
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose
from codesign.ir.runs import FILL, Arrangement, runs_of
from tests.support.designs import pick


def random_chain(rng):
    """An arrangement, the values of its sources by name, and its own values as NumPy has them."""
    sources = {}

    def source(shape):
        first = 1000 + sum(each.size for each in sources.values())
        sources[name := f"s{len(sources)}"] = first + np.arange(np.prod(shape)).reshape(shape)
        return name, sources[name]

    whole, values = source(tuple(rng.integers(1, [3, 20, 5, 5])))
    for _ in range(rng.integers(1, 4)):
        shape, axis, operands, indices = values.shape, int(rng.integers(4)), [(whole, values)], []
        match rng.integers(6):
            case 0:
                kernel = Transpose(tuple(rng.permutation(4).tolist()))
            case 1:
                taken = (range(rng.integers(n), n)[:: pick(rng, [1, 1, 2, -1])] for n in shape)
                kernel = Slice.taking(
                    [pick(rng, [t, range(n)]) for t, n in zip(taken, shape, strict=True)]
                )
            case 2:
                sides = (tuple(rng.choice([0, 0, 1], 4).tolist()) for _ in "ab")
                kernel = Pad(*sides, int(rng.integers(-3, 3)))
            case 3:
                kernel = Concat(axis)
                operands += [pick(rng, [operands[0], source(shape)])]
            case 4:
                repeated = np.arange(shape[axis]).repeat(rng.integers(1, 4))
                kernel, indices = Gather(axis), [pick(rng, [repeated, rng.integers(-9, 9, 5)])]
            case _:
                kernel = Broadcast(tuple(3 if n == 1 else n for n in shape))
        given = [own for _, own in operands]
        specs = [Spec(each.shape, "int32") for each in given + indices]
        runs = runs_of(kernel, specs, *indices)
        whole = Arrangement.of(runs, [name for name, _ in operands], [own.size for own in given])
        [values] = kernel.evaluate(*given, *indices)
    return whole, sources, values


def expanded(whole, sources):
    runs = whole.runs
    return np.concatenate(
        [
            np.full(length, first)
            if source == FILL
            else sources[whole.sources[source]].ravel()[first : first + length]
            for source, first, length in zip(runs.source, runs.first, runs.length, strict=True)
        ]
    )
