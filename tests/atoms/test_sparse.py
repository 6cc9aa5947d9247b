"""Pipelines in simulation: their values against dense NumPy, and their cycles against the model."""

import numpy as np
import pytest
import scipy.sparse

import codesign as cd
from codesign.ir.samples import Samples
from codesign.toolflow.verify.compare import verify
from tests.support.cases import pipeline_plans as plans
from tests.support.sparse import Case, kernel_case, random_case, values


def check(case, plan, simulator, inputs=None):
    samples = Samples.of(inputs, case.workload.inputs)
    result = verify(case.workload, plan, samples, simulator=simulator)
    assert result.failure is None, f"{case.workload.name} on {plan.hardware}"
    assert result.simulated_cycles == result.predicted_cycles > 0
    case.check(result.outputs)
    return result


@pytest.mark.parametrize(
    ("name", "lanes", "bus"),
    [
        ("spmv", 4, 16),
        ("sddmm", 4, 8),
        ("add", 1, 16),
        pytest.param("spmm", 2, 4, marks=pytest.mark.slow),
        pytest.param("product", 1, 4, marks=pytest.mark.slow),
    ],
)
def test_the_usual_kernels_verify_in_several_blocks_and_with_no_entries(name, lanes, bus, icarus):
    case = kernel_case(name, 0.45, sizes=(70, 30, 3))
    plan = next(plans(case.workload, lanes, bus))
    cycles = check(case, plan, "icarus").simulated_cycles
    empty = kernel_case(name, 0, sizes=(70, 30, 3))
    assert check(empty, plan, "icarus", empty.workload.inputs.defaults).simulated_cycles < cycles


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 120))]
)
def test_any_pipeline_is_exact(seed, icarus):
    rng = np.random.default_rng(seed)
    lanes, bus = int(rng.choice([1, 1, 2, 4, 8])), int(rng.choice([4, 8, 16, 32]))
    cases = (random_case(1000 * seed + n, longest=int(rng.choice([5, 12]))) for n in range(1000))
    busy = (case for case in cases if len(case.workload.inputs) > 1 and case.wanted.any())
    check(
        *next((case, plan) for case in busy for plan in plans(case.workload, lanes, bus)), "icarus"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "formats", "lanes"),
    [
        ("t() = A(i,j) * B(i,j)", {"A": "dcsr", "B": "csr"}, 1),
        ("t() = A(i,j) * B(i,j)", {"A": "dcsr", "B": "dense"}, 8),
        ("Y(i,j) = A(i,j) * B(i,j)", {"A": "dcsr", "B": "dcsr", "Y": "dcsr"}, 1),
        ("Y(i,j) = A(i,j) - B(i,j)", {"A": "dcsr", "B": "csr", "Y": "dense"}, 1),
        ("y(i) = A(i,j) * B(i,j)", {"A": "dcsr", "B": "cd", "y": "c"}, 4),
    ],
)
def test_sums_and_outer_levels_go_on_from_block_to_block(expression, formats, lanes, simulator):
    rng = np.random.default_rng(0)
    A, B = (values(rng, (900, 21), "int16", 0.2) for _ in range(2))
    whole = A.astype(int) - B if "-" in expression else A.astype(int) * B
    wanted = whole.sum(axis={"t": None, "y": 1, "Y": ()}[expression[0]])
    case = Case(cd.einsum(expression, {"A": A, "B": B}, formats), np.asarray(wanted))
    check(case, next(plans(case.workload, lanes)), "auto")


@pytest.mark.slow
def test_coordinates_of_32_bits(simulator):
    size, rng = 2**31 - 1, np.random.default_rng(0)
    where = np.append(rng.integers(size, size=39), size - 1)
    A, B = (
        scipy.sparse.coo_array(
            (np.ones(700, np.int8), tuple(rng.choice(where, (2, 700)))), (size, size)
        )
        for _ in range(2)
    )
    workload = cd.einsum("Y(i,j) = A(i,j) * B(i,j)", {"A": A, "B": B})
    result = verify(workload, next(plans(workload, 1)), Samples.of(None, workload.inputs))
    assert result.passed
    assert (
        result.outputs.nnz
        == len({*zip(*A.coords, strict=True)} & {*zip(*B.coords, strict=True)})
        > 0
    )


def test_a_row_that_is_too_long_for_the_ring_is_refused():
    A = np.zeros((2, 3000), np.int8)
    workload = cd.einsum("y(i) = A(i,j)", {"A": A}, {"A": "csr"})
    with pytest.raises(
        cd.InputError, match="its longest row needs a ring of 3,257 entries, not 512"
    ):
        next(plans(workload, 1)).for_sample(Samples.of(A + 1, workload.inputs).sample(0))
