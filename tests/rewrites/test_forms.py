"""The forms of a 1x32 by 32x32 product on arrays of 16 or 32 rows and columns."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import codesign as cd
from codesign.atoms.systolic import Systolic
from codesign.hardware.memory import Scratchpads
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.samples import random_array
from codesign.rewrites.saturate import ENode
from codesign.schedule.interpret import interpret
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep
from codesign.toolflow.verify.compare import verify
from tests.support.designs import SMALL, assert_same, egraph_of, random_samples
from tests.support.forms import Invoke, Pad, Split, forms, lower_form

ARRAYS = {(rows, cols): Systolic(rows, cols, 1, 4) for rows in (16, 32) for cols in (16, 32)}
FOUR = replace(SMALL, atoms=tuple(ARRAYS.values()), scratchpads=Scratchpads(2048, 2048, 64))


def call(rows, cols):
    return Invoke(ARRAYS[rows, cols].site)


def concatenated(left, right):
    return Split("n", 16, left, right)


def added(first, second):
    return Split("k", 16, first, second)


HALF = added(call(16, 16), call(16, 16))
FIVE = {
    "one 32x32": (call(32, 32), 1),
    "two 32x16, concatenated": (concatenated(call(32, 16), call(32, 16)), 2),
    "two 16x32, added": (added(call(16, 32), call(16, 32)), 2),
    "four 16x16": (concatenated(HALF, HALF), 4),
    "32x16 beside two 16x16": (concatenated(call(32, 16), HALF), 3),
}


def forms_of(workload, hardware, m, k, n):
    egraph = egraph_of(workload, hardware)
    assert egraph.stop_reason == "saturated"
    box = ENode("Box", ("product", m, k, n))
    [eclass] = [eclass for eclass, nodes in egraph.classes.items() if box in nodes]
    return forms(egraph, eclass, {atom.site for atom in hardware.atoms})


def lowered(workload, hardware, form):
    draft, [product] = Draft(), workload.calls
    x = draft.input("x", workload.inputs["x"])
    w = draft.constant(workload.constants[product.operands[1].tensor])
    units = {hardware.atom(unit).site: unit for unit in hardware.units}
    draft.output("y", lower_form(draft, form, product.kernel, x, w, units))
    return Plan(draft.finish("form"), hardware)


@pytest.fixture(scope="module")
def vecmat():
    return cd.load("example:vecmat32")


@pytest.fixture(scope="module")
def found(vecmat):
    return set(forms_of(vecmat, FOUR, 1, 32, 32))


@pytest.mark.parametrize(("form", "calls"), FIVE.values(), ids=FIVE)
def test_each_of_the_five_forms_is_found_and_lowers(vecmat, found, form, calls):
    assert form in found
    plan = lowered(vecmat, FOUR, form)
    assert sum(isinstance(step, AtomStep) for step in plan.steps) == calls
    for sample in random_samples(np.random.default_rng(0), vecmat):
        assert_same(interpret(plan, sample)["y"], vecmat.evaluate(sample))


@pytest.mark.parametrize(
    "wrong",
    [
        call(16, 16),
        added(call(32, 16), call(32, 16)),
        concatenated(call(16, 32), call(16, 32)),
        concatenated(call(32, 16), call(16, 16)),
        HALF,
    ],
)
def test_no_wrong_form_is_found(found, wrong):
    assert wrong not in found


def test_every_form_that_is_found_is_right(vecmat, found):
    [sample] = random_samples(np.random.default_rng(0), vecmat, 1)
    assert len(found) > len(FIVE)
    for form in found:
        assert_same(interpret(lowered(vecmat, FOUR, form), sample)["y"], vecmat.evaluate(sample))


def test_padded_forms_keep_zero_points_and_remainders():
    rng, graph = np.random.default_rng(0), cd.Graph()
    w = graph.constant(random_array(rng, Spec((5, 7), "uint8")))
    graph.output("y", graph.matmul(graph.input("x", (9, 5)), w, x_zero_point=-7, w_zero_point=99))
    workload, hardware = graph.workload(), replace(SMALL, atoms=(Systolic(4, 4, 1, 8),))
    assert workload.calls[0].kernel == Matmul(-7, 99)
    [sample] = random_samples(rng, workload, 1)
    some = list(islice(forms_of(workload, hardware, 9, 5, 7), 40))
    assert some and all(Pad.__name__ in repr(form) and "axis='m'" in repr(form) for form in some)
    for form in some:
        assert_same(
            interpret(lowered(workload, hardware, form), sample)["y"], workload.evaluate(sample)
        )


@pytest.mark.slow
def test_the_five_forms_run_in_rtl(vecmat, simulator):
    for form, _ in FIVE.values():
        samples = random_samples(np.random.default_rng(0), vecmat)
        assert verify(vecmat, lowered(vecmat, FOUR, form), samples).failure is None
