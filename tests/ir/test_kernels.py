import math
from fractions import Fraction

import numpy as np
import pytest

import codesign as cd
from codesign.ir.fixed_point import rescale, scale_parts
from codesign.ir.geometry import Projection, Range
from codesign.ir.loom import INDEX, SIGNATURE
from tests.support.designs import SMALL, assert_same, random_plan, random_samples
from tests.support.workloads import any_workload


def _away(value):
    return math.floor(abs(value) + Fraction(1, 2)) * (1 if value > 0 else -1)


def _twice(value, shift):
    first = min(shift, 31)
    return _away(
        Fraction(math.floor(Fraction(value, 2**first) + Fraction(1, 2)), 2 ** (shift - first))
    )


EXACT = {
    "away": lambda value, shift: _away(Fraction(value, 2**shift)),
    "even": lambda value, shift: round(Fraction(value, 2**shift)),
    "double": _twice,
    "up": lambda value, shift: math.floor(Fraction(value, 2**shift) + Fraction(1, 2)),
}


@pytest.mark.parametrize("rounding", EXACT)
def test_rescale_agrees_with_exact_fractions(rounding):
    rng = np.random.default_rng(0)
    values = np.r_[rng.integers(-(2**31), 2**31, 1000), rng.integers(-40, 40, 2000), -(2**31)]
    multipliers = np.where(
        rng.random(len(values)) < 0.5, 2**30, rng.integers(0, 2**31, len(values))
    )
    shifts = np.where(
        abs(values) < 50, rng.integers(29, 36, len(values)), rng.integers(1, 63, len(values))
    )
    cases = zip(values.tolist(), multipliers.tolist(), shifts.tolist(), strict=True)
    wanted = [EXACT[rounding](value * multiplier, shift) for value, multiplier, shift in cases]
    assert rescale(values, multipliers, shifts, rounding).tolist() == wanted


def test_ties_at_a_scale_of_a_quarter():
    parts = map(np.array, scale_parts(0.25))
    arguments = np.array([1, 2, -2, 6]), *parts
    assert rescale(*arguments, "double").tolist() == [1, 1, -1, 2]
    assert rescale(*arguments, "away").tolist() == [0, 1, -1, 2]
    assert rescale(*arguments, "even").tolist() == [0, 0, 0, 2]


def test_a_tiny_scale_becomes_zero():
    assert scale_parts(2.0**-40)[0] == 0


def test_products_wrap_in_int32():
    graph = cd.Graph()
    w = [[2**31 - 1], [2**31 - 5]]
    graph.output("y", graph.input("x", (2,), "int32") @ graph.constant(w, "int32"))
    exact = (2**31 - 1) * (2**31 - 1) + 77 * (2**31 - 5)
    got = graph.workload().evaluate(np.array([2**31 - 1, 77], np.int32))
    assert got.tolist() == [(exact + 2**31) % 2**32 - 2**31]


@pytest.mark.parametrize("seed", range(40))
def test_a_signature_names_all_that_a_shard_reads(seed):
    """Changing the operands outside a shard's projection leaves that shard's result alone."""
    rng = np.random.default_rng(seed)
    signed = []
    while not signed:
        mapping = random_plan(rng, any_workload(rng), SMALL).mapping
        signed = [call for call in mapping.calls if SIGNATURE in call.operation.tags]
    values = mapping.trace(next(iter(random_samples(rng, mapping))))
    for call in signed:
        whole = Range.from_json(call.operation.tags[INDEX])
        start = [int(rng.integers(size)) for size in whole.shape]
        shard = Range(
            tuple(start),
            tuple(int(rng.integers(a, b)) + 1 for a, b in zip(start, whole.end, strict=True)),
        )
        inputs = call.operation.tags[SIGNATURE]["inputs"]
        projections = [
            Projection.from_json(p) for name in call.kernel.OPERANDS for p in inputs[name]
        ]
        spoilt = []
        for read, projection in zip(call.operands, projections, strict=True):
            spoilt.append(np.ones_like(values[read.tensor]))
            box = projection(shard).slices(read.range)
            spoilt[-1][box] = values[read.tensor][box]
        box = shard.slices(whole)
        assert_same(call.kernel.evaluate(*spoilt)[0][box], values[call.results[0].tensor][box])
