"""Index notation and pruned layers, from a front to a verified design."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import codesign as cd
from codesign.ir.sparse.convert import densified
from codesign.ir.sparse.tensor import unpacked
from tests.support.sparse import Case, kernel_case, random_case, values

SHELL = "[scratchpad]\nactivations = 8192\nweights = 4096\n[bus]\nbytes = 16\n"


@pytest.fixture
def atoms(tmp_path):
    def write(text):
        (path := tmp_path / "atoms.toml").write_text(text + SHELL)
        return path

    return write


def rewrites(design):
    return set(" ".join(design.layers.rewrites).split())


def pruned_network(rows, density, hidden=96):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x = graph.input("x", (rows, 128))
    for shape, zero_point in (((128, hidden), 0), ((hidden, 24), -7)):
        w = graph.constant(values(rng, shape, "int8", density), "int8")
        sums = graph.bias(
            graph.matmul(x, w, x_zero_point=zero_point),
            graph.constant(rng.integers(-999, 999, shape[1]), "int32"),
        )
        x = graph.relu(graph.requantize(sums, rng.uniform(0.004, 0.012, shape[1]), zero_point=-7))
    graph.output("y", x)
    return graph.workload()


def test_sparse_hardware_wins_at_a_low_density_and_dense_hardware_at_a_high_one(atoms):
    library = atoms("[[sparse]]\nlanes = [1, 8]\n[[systolic]]\nrows = 8\ncols = 8\n")
    for density, kind, rule in ((0.02, "sparse", "sparse-compose"), (0.9, "systolic", "densify")):
        case = kernel_case("spmm", density, sizes=(96, 96, 32))
        fastest = cd.explore(case.workload, atoms=library).fastest()
        assert fastest.figures["atoms"].startswith(kind)
        assert rule in rewrites(fastest)
        for backend in ("numpy", "cpu"):
            case.check(fastest.run(backend=backend))


def test_the_search_turns_a_matrix_that_lies_the_wrong_way(atoms):
    case = kernel_case("spmv", 0.3, sizes=(80, 60), formats={"A": "csc"})
    design = cd.explore(case.workload, atoms=atoms("[[sparse]]\n")).fastest()
    assert "reformat" in rewrites(design)
    assert design.figures["host_macs"] == 0


def test_the_search_fuses_a_thin_mask_and_splits_off_the_product_under_a_thick_one(atoms):
    library = atoms("[[sparse]]\n[[systolic]]\nrows = 16\ncols = 16\n")
    thin, thick = (kernel_case("sddmm", density, sizes=(64, 64, 64)) for density in (0.005, 0.8))
    assert "precompute" not in rewrites(cd.explore(thin.workload, atoms=library).fastest())
    design = cd.explore(thick.workload, atoms=library).fastest()
    assert {"precompute", "densify"} <= rewrites(design)
    thick.check(design.run(backend="cpu"))


def test_a_chain_of_products_takes_one_pipeline_twice(atoms, icarus):
    rng = np.random.default_rng(0)
    A, x = values(rng, (60, 60), "int8", 0.2), values(rng, (60,), "int32")
    workload = cd.einsum("y(i) = A(i,j) * A(j,k) * x(k)", {"A": A, "x": x}, {"A": "csr"})
    design = cd.explore(workload, atoms=atoms("[[sparse]]\n")).fastest()
    assert list(design.layers.unit) == ["sparse0"] * 2
    result = design.verify(simulator="icarus")
    assert result.passed
    Case(workload, A.astype(int) @ (A.astype(int) @ x)).check(result.outputs)


@pytest.mark.parametrize("rows", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_pruned_layers_run_on_a_pipeline(rows, atoms, icarus, tmp_path):
    workload = pruned_network(rows, 0.05)
    front = cd.explore(workload, atoms=atoms("[[sparse]]\nlanes = 4\n[[dot]]\nwidth = 4\n"))
    front.save(tmp_path / "front")
    design = cd.load_front(tmp_path / "front").fastest()
    assert list(design.layers.unit) == ["sparse0"] * 2
    result = design.verify(simulator="icarus")
    assert result.passed
    assert result.simulated_cycles == front.fastest().figures["accel_cycles"]
    assert len(np.unique(result.outputs)) > 4
    np.testing.assert_array_equal(design.run(backend="cpu"), workload.evaluate())


def test_the_default_library_has_pipelines_only_for_a_pruned_network():
    for density in (0.05, 0.5):
        table = cd.explore(pruned_network(1, density), max={"macs": 4}).table
        assert table.atoms.str.contains("sparse").any() == (density < 0.1)


@pytest.mark.parametrize(
    ("name", "dtype", "most"),
    [("spmv", "int8", 0.02), ("add", "int8", 0.02), ("sddmm", "int16", 0.005)],
)
def test_real_tensors_are_quantised_and_the_error_is_stated(name, dtype, most, atoms, tmp_path):
    case = kernel_case(name, 0.3, "float32", sizes=(90, 70, 20))
    cd.explore(case.workload, atoms=atoms("[[sparse]]\n"), quantize=dtype).save(tmp_path / "front")
    front = cd.load_front(tmp_path / "front")
    got = densified(front.fastest().run(backend="cpu"))
    error = np.linalg.norm(got - case.wanted) / np.linalg.norm(case.wanted)
    assert front.summary["quantization_error"]["relative_rms"] == pytest.approx(error, rel=0.01)
    assert 0 < error < most
    np.testing.assert_array_equal(got, densified(front.fastest().run(backend="numpy")))
    result = front.smallest().verify()
    assert result.passed
    case.check(result.outputs)


@pytest.mark.slow
def test_a_design_verifies_on_another_pattern_from_the_command_line(
    ask, atoms, icarus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    A, B, C = (
        scipy.sparse.coo_array(values(rng, (60, 50), "float32", d)) for d in (0.2, 0.3, 0.05)
    )
    for name, matrix in zip("ABC", (A, B, C), strict=True):
        scipy.io.mmwrite(f"{name}.mtx", matrix)
    ask(
        "einsum",
        "Y(i,j) = A(i,j) - B(i,j)",
        "--tensor",
        "A=A.mtx",
        "--tensor",
        "B=B.mtx:csc",
        "-o",
        "g.json",
    )
    design = ask("explore", "g.json", "--atoms", atoms("[[sparse]]\n"), "-o", "front")["fastest"]
    ask("convert", design, "-o", "placed.json")
    shutil.rmtree("front")
    words = "verify", "placed.json", "--simulator", "icarus", "--outputs"
    first, second = ask(*words, "y.mtx"), ask(*words, "y.npy", "--tensor", "B=C.mtx")
    assert first["simulated_cycles"] > second["simulated_cycles"] == second["predicted_cycles"]
    assert abs(scipy.io.mmread("y.mtx", spmatrix=False) - (A - B)).max() < 0.03
    assert abs(np.load("y.npy") - (A - C)).max() < 0.03


MAIN = """
#include <stdio.h>
#include "accelerator.h"
static int memory[ACCELERATOR_MEMORY_BYTES / 4 + 1];
int main(void) {
  accelerator_device device = {0};
  device.memory = (void *)memory;
  if (!fread(memory, 1, sizeof memory, stdin) || accelerator_run(&device, 0)) return 1;
  return !fwrite(memory, 1, sizeof memory, stdout);
}
"""


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))]
)
def test_the_driver_computes_what_is_left_to_the_host(seed, atoms, tmp_path):
    case = kernel_case("spgemm", 0.2) if seed == 1 else random_case(seed, real=seed % 3 == 0)
    design = cd.explore(case.workload, atoms=atoms("[[sparse]]\n")).smallest()
    design.build(out := tmp_path / "out")
    (out / "main.c").write_text(MAIN)
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-Idriver"]
    subprocess.run(["cc", *flags, "main.c", "driver/accelerator.c", "-lm"], cwd=out, check=True)
    image, program = (
        bytearray((out / "memory.bin").read_bytes()),
        json.loads((out / "program.json").read_text()),
    )
    for name, entry in program["inputs"].items():
        content = case.workload.inputs.defaults[name].tobytes()
        image[entry["offset"] : entry["offset"] + len(content)] = content
    after = subprocess.run([out / "a.out"], input=image, capture_output=True, check=True).stdout
    case.check(unpacked(after, case.workload.outputs["Y"], program["outputs"]["Y"]["offset"]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_every_design_of_a_random_statement_is_right(seed, atoms, icarus, tmp_path):
    case = random_case(seed + 500, real=seed % 4 == 0, longest=24)
    library = atoms("[[sparse]]\nlanes = [1, 4]\n[[systolic]]\nrows = 2\ncols = 2\n")
    cd.explore(case.workload, atoms=library, all=True).save(tmp_path / "front")
    for design in list(cd.load_front(tmp_path / "front"))[:4]:
        result = design.verify(simulator="icarus")
        assert result.failure is None
        assert result.simulated_cycles == design.figures["accel_cycles"]
        if seed % 4:
            case.check(result.outputs)


def test_a_stored_front_of_pipelines_opens_whole():
    folder = Path(__file__).parents[1] / "samples/format2/sparse"
    stored, front = pd.read_csv(folder / "front.csv"), cd.load_front(folder)
    assert list(front.table.design) == list(stored.design)
    assert list(front.table.accel_cycles) == list(stored.accel_cycles)
    np.testing.assert_array_equal(
        front.fastest().run(backend="numpy").toarray(), np.load(folder / "outputs.npy")
    )


def test_a_pruned_layer_needs_no_dense_atom_and_its_design_takes_it_again(atoms):
    workload = pruned_network(1, 0.05)
    design = cd.explore(workload, atoms=atoms("[[sparse]]\nlanes = 1\n")).fastest()
    assert "sparse-compose" in rewrites(design)
    again = cd.explore(workload, hardware=design).fastest()
    assert again.figures["latency_cycles"] == design.figures["latency_cycles"]


def on_pipeline(workload, **options):
    return next(
        d for d in cd.explore(workload, all=True, **options) if "sparse-compose" in rewrites(d)
    )


def ring(size, dtype):
    return scipy.sparse.csr_array(
        scipy.sparse.eye_array(size, k=1) + scipy.sparse.eye_array(size, k=-2), dtype=dtype
    )


def test_one_pipeline_serves_its_factors_in_any_order(atoms):
    tensors = {"A": ring(400, "int8"), "x": np.arange(400, dtype="int16")}
    library = atoms("[[sparse]]\nlanes = 1\n")
    design = on_pipeline(cd.einsum("y(i)=A(i,j)*x(j)", tensors), atoms=library)
    turned = cd.explore(cd.einsum("z(r)=x(c)*A(r,c)", tensors), hardware=design, all=True)
    assert any(each.figures["host_macs"] == 0 for each in turned)


@pytest.mark.parametrize(
    ("expression", "library", "cause"),
    [
        ("y(i)=A(i,i)*x(i)", "lanes = 1", "its loops do not follow the levels"),
        ("Y(i,j)=A(i,j)+A(i,j)", "lanes = 2", "only `lanes = 1`"),
        ("y(i)=A(i,j)*x(j)", "lanes = 1\nheld = 512", "needs to hold 600 entries, not 512"),
    ],
)
def test_a_notice_says_what_keeps_a_statement_off_the_pipelines(
    atoms, caplog, expression, library, cause
):
    given = {"A": ring(600, "int8"), "x": np.ones(600, "int8")}
    workload = cd.einsum(expression, {k: v for k, v in given.items() if k in expression})
    with caplog.at_level("INFO"):
        cd.explore(workload, atoms=atoms(f"[[sparse]]\n{library}\n"), all=True)
    assert cause in caplog.text


def test_exploring_follows_the_entries_and_not_the_rows():
    matrix = scipy.sparse.coo_array(([1, 2], ([0, 7], [5, 1])), (2**31 - 1,) * 2, dtype="int8")
    assert len(cd.explore(cd.einsum("y(i)=A(i,j)", {"A": matrix}))) == 1


@pytest.mark.parametrize("expression", ["0.5*A(i,k)*A(k,j)+A(i,j)", "sqrt(sum(k,A(i,k)*A(k,j)))"])
def test_a_sum_of_integers_among_floats_is_computed_first_and_does_not_wrap(expression):
    matrix = ring(4000, "int32") * 2**20
    schedule = cd.loops(cd.einsum(f"Y(i,j)={expression}", {"A": matrix}), "cpu")
    assert "for k" in str(schedule)
    square = matrix.astype(float) @ matrix.astype(float)
    expected = square.sqrt() if "sqrt" in expression else square / 2 + matrix
    assert abs(schedule.run() - expected).max() <= 1e-6 * expected.max()


def test_an_empty_default_leaves_no_inner_products_for_a_full_matrix():
    empty = scipy.sparse.csr_array((3000, 3000), dtype="float32")
    schedule = cd.loops(cd.einsum("Y(i,j)=A(i,k)*A(k,j)", {"A": empty}), "cpu")
    matrix = ring(3000, "float32")
    assert (schedule.run({"A": matrix}) != matrix @ matrix).nnz == 0
    [replanned] = schedule._fuller.values()
    assert "for k" in str(replanned)


def test_inputs_may_have_either_order_of_bytes_and_one_matrix_serves_a_batch():
    workload = cd.einsum("y(i)=A(i,j)*x(j)", {"A": ring(9, "float32"), "x": np.ones(9)})
    matrix, xs = 2 * ring(9, "float32").T, np.arange(27, dtype=">f4").reshape(3, 9)
    schedule = cd.loops(workload, "cpu")
    assert np.array_equal(schedule.run({"A": matrix, "x": xs}), xs @ matrix.T.toarray())
    assert np.array_equal(schedule.run({"A": matrix, "x": xs[1]}), matrix.toarray() @ xs[1])


def test_a_quantised_design_refuses_inputs_that_wrap_its_sums(atoms):
    tensors = {"A": scipy.sparse.eye_array(64), "x": np.ones(64)}
    workload, library = cd.einsum("y(i)=A(i,j)*x(j)", tensors), atoms("[[sparse]]\nlanes = 1\n")
    design = on_pipeline(workload, atoms=library, quantize="int16")
    assert np.allclose(design.run({"A": np.eye(64)[::-1]}, "numpy"), 1, atol=1e-3)
    for use in (design.run, design.verify):
        with pytest.raises(cd.InputError, match="reaches 64, but its quantised sums wrap"):
            use({"A": np.ones((64, 64))})


def test_a_default_of_zeros_is_taken_to_span_one(atoms):
    workload = cd.einsum("y(i)=A(i,j)*x(j)", {"A": ring(64, "float32"), "x": np.zeros(64)})
    design = on_pipeline(workload, atoms=atoms("[[sparse]]\nlanes = 1\n"))
    assert design.run({"x": np.full(64, 0.4)}, "numpy")[9] == pytest.approx(0.8, abs=0.01)


def test_a_driven_result_is_the_users_own(atoms):
    workload = cd.einsum("Y(i,j)=A(i,j)+A(i,j)", {"A": ring(40, "int8")})
    design = on_pipeline(workload, atoms=atoms("[[sparse]]\nlanes = 1\n"))
    design.drive(None, lambda *_: None).eliminate_zeros()
    assert design.drive(None, lambda *_: None).nnz == ring(40, "int8").nnz
