"""Streams in C and in CUDA C, against dense NumPy."""

import re
import tracemalloc
from itertools import permutations

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import codesign as cd
from codesign.api.run import compiled
from codesign.ir.draft import Draft
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse import reference
from codesign.ir.sparse.terms import mentioned
from codesign.schedule.plan import Plan
from codesign.software.cpu import streams
from tests.support.sparse import KERNELS, Case, kernel_case, random_case


def in_order(workload, order):
    """A plan with just that order of loops, however badly it suits the formats."""
    draft, [call] = Draft(), workload.calls
    given = [
        draft.input(k, spec, workload.inputs.defaults[k]) for k, spec in workload.inputs.items()
    ]
    kernel = Einsum.of(call.kernel.statement, call.kernel.result_format, order)
    draft.output("Y", *draft.apply(kernel, given))
    return Plan(draft.finish(workload.name), None)


def same_entries(got, wanted):
    if scipy.sparse.issparse(wanted):
        np.testing.assert_array_equal(got.tocoo().coords, wanted.tocoo().coords)


@pytest.mark.parametrize("name", KERNELS)
def test_the_usual_kernels_agree_with_dense_numpy(name):
    for density, dtype in ((0.2, "int8"), (0, "int8"), (0.6, "float32")):
        case = kernel_case(name, density, dtype, sizes=(23, 43, 9, 5))
        case.check(case.workload.evaluate())
        case.check(cd.loops(case.workload, "cpu").run())
    case.check(cd.loops(case.workload, "cuda-emulated").run())


@pytest.mark.parametrize("name", ["Erdos971", "west0067", "lp_afiro", "zenios"])
@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda-emulated", marks=pytest.mark.slow)])
def test_real_matrices(name, backend, shared_data):
    path, rng = shared_data / "mtx" / f"{name}.mtx", np.random.default_rng(0)
    A = scipy.io.mmread(path, spmatrix=False).tocsr().astype(float)
    U, V = rng.normal(size=(A.shape[0], 6)), rng.normal(size=(A.shape[1], 6))
    for expression, others, wanted in (
        ("y(i) = A(i,j) * x(j)", {"x": V[:, 0]}, A @ V[:, 0]),
        ("Y(i,k) = A(i,j) * V(j,k)", {"V": V}, A @ V),
        ("Y(i,j) = A(i,j) * U(i,k) * V(j,k)", {"U": U, "V": V}, A.multiply(U @ V.T).toarray()),
        ("Y(i,j) = A(i,j) + 0.5 * B(i,j)", {"B": A[::-1]}, (A + A[::-1] / 2).toarray()),
        ("Y(i,k) = A(i,j) * A(k,j) * 1.0", {}, (A @ A.T).toarray()),
    ):
        case = Case(cd.einsum(expression, {"A": path, **others}), wanted)
        case.check(cd.loops(case.workload, backend).run())


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_the_reference_agrees_with_dense_numpy_on_random_statements(first, monkeypatch):
    monkeypatch.setattr(reference, "_ROWS_AT_ONCE", 40 if first % 200 else 2**22)
    for seed in range(first, first + 100):
        case = random_case(seed, real=seed % 3 == 0)
        case.check(case.workload.evaluate())


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 300))]
)
def test_any_statement_in_any_order_of_loops(seed, monkeypatch):
    monkeypatch.setattr(streams, "_WORTH_A_THREAD", 0)
    case, backend = random_case(seed, real=seed % 3 == 0), "cpu" if seed % 4 else "cuda-emulated"
    orders = list(permutations(mentioned(case.workload.calls[0].kernel.statement.body)))
    plan = in_order(case.workload, orders[np.random.default_rng(seed).integers(len(orders))])
    for schedule in (cd.loops(case.workload, backend, threads=2), compiled(plan, backend, 2)):
        case.check(got := schedule.run())
        same_entries(got, case.workload.evaluate())


def test_a_function_is_computed_only_where_its_mask_has_an_entry():
    size = 2**31 - 1  # no loop over all of a row would end
    S = scipy.sparse.coo_array(([2.0, 3.0], ([5, size - 1], [7, 9])), shape=(size, size))
    T = scipy.sparse.coo_array(([1.0, 4.0], ([5, 6], [7, 8])), shape=(size, size))
    workload = cd.einsum("Y(i,j) = S(i,j) * exp(T(i,j))", {"S": S, "T": T})
    for got in (cd.loops(workload, "cpu").run(), workload.evaluate()):
        assert [along.tolist() for along in got.coords] == [[5, size - 1], [7, 9]]
        np.testing.assert_allclose(got.data, [2 * np.e, 3], rtol=1e-6)


def test_memory_follows_the_entries_of_a_million_rows():
    size, rng = 10**6, np.random.default_rng(0)
    where = rng.integers(size, size=(2, 200_000))
    A = scipy.sparse.coo_array((rng.integers(1, 9, 200_000), tuple(where)), shape=(size, size))
    statement = "C(i,j) = A(i,k) * A(k,j) + A(j,i)"
    # Otherwise the peak would count whichever modules no earlier test has imported.
    cd.loops(cd.einsum(statement, {"A": scipy.sparse.coo_array(np.eye(2, dtype=int))}), "cpu").run()
    tracemalloc.start()
    got = cd.loops(cd.einsum(statement, {"A": A}), "cpu").run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (got != A @ A + A.T).nnz == 0
    assert peak < 200 * size


def test_other_patterns_and_several_samples_run_on_the_same_code():
    case, other = kernel_case("add", 0.2), kernel_case("add", 0.5, seed=1)
    schedule, A = cd.loops(case.workload, "cpu"), case.workload.inputs.defaults
    other.check(schedule.run(other.workload.inputs.defaults))
    empty, full = scipy.sparse.csc_array((23, 17), dtype=int), np.ones((23, 17), int)
    first, second = schedule.run({"A": [empty, scipy.sparse.coo_array(full)]})
    assert first.nnz == len(A["B"].values)
    np.testing.assert_array_equal((second - first).toarray(), full)
    with pytest.raises(cd.InputError, match="'A': it holds 300, which is no value of int8"):
        schedule.run({"A": 300 * full})


def test_no_name_of_a_users_enters_the_code():
    workload = cd.einsum(
        "exit(double) = system(double, goto)", {"system": np.eye(2)}, {"system": "csr"}
    )
    schedule = cd.loops(workload, "cpu")
    assert not re.search(r"\b(exit|system|goto)\b", schedule.source)
    assert schedule.run().tolist() == [1, 1]
    with pytest.raises(cd.InputError, match="no step changes them"):
        schedule.split("exit", "double", 2)
