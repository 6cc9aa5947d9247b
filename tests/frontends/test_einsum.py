"""Index notation, and the files that its tensors come from."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import codesign as cd
from codesign.frontends.tensor_files import text_of
from codesign.ir import loom
from codesign.ir.sparse.convert import densified
from tests.support.sparse import values

A, X = np.arange(6).reshape(2, 3), np.array([1, -2, 3])
HEADER = "%%MatrixMarket matrix coordinate {} {}\n"
GENERAL = HEADER.format("integer", "general")


def read(path, content, rank=2):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    indices = ",".join("ijkl"[:rank])
    return cd.einsum(f"Y({indices}) = A({indices})", {"A": path})


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("y(i) = A(i,j) * x(j) + 1", A @ X + 1),
        ("y(i) = (A(i,j) + 1) * x(j)", (A + 1) @ X),
        ("y[j] = x[j] - A[i,j]", X - A.sum(0)),
        ("t = A(i,j) - -x(j)", A.sum() + X.sum()),
        ("t() = sum(i, j, A(i,j) + x(j))", (A + X).sum()),
        ("t() = sum(j, x(j)) * sum(j, abs(x(j)))", X.sum() * abs(X).sum()),
        ("y(i) = relu(-A(i,j) * x(j))", np.maximum(-A @ X, 0)),
        ("Y(j,k) = x(j) * x(k) * 0.5", np.outer(X, X) / 2),
    ],
)
def test_where_an_index_is_summed(expression, wanted):
    tensors = {name: array for name, array in (("A", A), ("x", X)) if name in expression}
    np.testing.assert_array_equal(cd.einsum(expression, tensors).evaluate(), wanted)


@pytest.mark.parametrize(
    ("marked", "cause"),
    [
        ("y(i) = A(i,j) *^", "but it ends here"),
        ("y(i) = A(i,j) ^/ x(j)", "expected +, - or *"),
        ("y(i) = (A(i,j) * x(j)^", "expected ')'"),
        ("y(i) = A(i ^j)", "expected ',' or ')'"),
        ("y(i) = A(i,^2)", "expected an index"),
        ("y(i) ^+= A(i,j)", "expected '='"),
        ("^", "the result's name"),
        ("y(^k) = A(i,j)", "no tensor on the right has the index k"),
        ("y(i,^i) = A(i,j)", "twice"),
        ("y(i) = A(i,j) * ^A(j)", "1 indices here, but 2 before"),
        ("y(i) = A(i,j) * ^y(j)", "is the result"),
        ("y(i) = ^rellu(A(i,j))", "did you mean 'relu'"),
        ("y(i) = ^abs(A(i,j))", "say where j is summed"),
        ("y(i) = sum(^i, A(i,j))", "used outside too"),
        ("y(i) = sum(j, x(j) * sum(^j, A(i,j)))", "a sum around this one"),
        ("y(i) = A(i,j) * ^99999999999", "too large for int32"),
        ("y(i) = " + "(" * 32 + "^(A(i,j)" + ")" * 33, "nested deeper"),
    ],
)
def test_a_bad_expression_is_shown_with_a_caret(marked, cause):
    with pytest.raises(cd.InputError) as error:
        cd.einsum(marked.replace("^", ""), {"A": A, "x": X})
    words, shown, caret = str(error.value).split("\n")
    assert cause in words
    assert (shown + " ")[caret.index("^") :].strip() == marked.partition("^")[2][:40].strip()


def test_tensors_that_do_not_suit_the_expression_are_named(ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (
        np.save("a.npy", A),
        np.save("x:1.npy", X[:2]),
        np.save("c.npy", X * 1j),
        np.save("big.npy", X << 40),
    )
    for given, words in (
        (["x=x:1.npy"], "j has the size 3 in A(i,j) from a.npy, but 2 in x(j) from x:1.npy"),
        (["x=a.npy"], "x(j) from a.npy has 1 indices, but the shape [2, 3]"),
        ([], "reads x, but no tensor"),
        (["x=c.npy", "X=c.npy"], "unknown tensor 'X'"),
        (["x=c.npy"], "c.npy: it holds complex128"),
        (["x=big.npy"], "big.npy: it holds 1099511627776, which is no value of int32"),
        (["x=big.npy:csr"], "'csr' is for 2 axes, not 1"),
        (["x=big.npy:cs"], "unknown format 'cs'"),
        (["x=x.mtx.gz"], "unpack it first"),
    ):
        tensors = [word for each in ("A=a.npy", *given) for word in ("--tensor", each)]
        assert words in ask("einsum", "y(i) = A(i,j) * x(j)", *tensors, "-o", "g.json", status=2)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("listed", [False, True])
def test_matrix_market_as_scipy_writes_it(symmetry, dtype, listed, tmp_path):
    matrix = np.tril(values(np.random.default_rng(0), (9, 9), dtype, 0.4), -1)
    matrix = {
        "general": matrix,
        "symmetric": matrix + matrix.T + np.eye(9, dtype=dtype),
        "skew-symmetric": matrix - matrix.T,
    }[symmetry]
    path = tmp_path / "a.mtx"
    scipy.io.mmwrite(path, scipy.sparse.coo_array(matrix) if listed else matrix, symmetry=symmetry)
    workload = read(path, path.read_bytes())
    assert str(workload.inputs["A"]) == f"{dtype}[9, 9]" + " as csr" * listed
    np.testing.assert_array_equal(densified(workload.evaluate()), matrix)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_entries_in_any_order_and_twice_add_up(encoding, tmp_path):
    text = GENERAL.upper() + "% é\n\n  2 3 4\n2\t3 100\n1 1 -1 % why\n\n2 3 1.0D2\n1 2 0"
    workload = read(tmp_path / "a.MTX", text.replace("\n", "\r\n").encode(encoding))
    assert workload.inputs["A"].dtype == "int16"
    assert workload.evaluate().nnz == 3
    assert workload.evaluate().toarray().tolist() == [[-1, 0, 0], [0, 0, 200]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2 2 1\n1 1 1\n", "line 1: expected a header"),
        (HEADER.format("complex", "general"), "line 1: unknown field 'complex'"),
        (GENERAL + "%\n2 2\n", "line 3: expected the rows, columns, entries"),
        (GENERAL + "0 2 0\n", "line 2: 0 rows"),
        (GENERAL + "2 2 2\n1 1 1\n%\n1 x 1\n", "line 5: expected 3 numbers, not '1 x 1'"),
        (GENERAL + "2 2 2\n1 1\n1 2\n", "line 3: expected 3 numbers"),
        (
            GENERAL + "2 2 2\n1 1 1\n\n3 1 1\n",
            "line 5: the row is 3, not a whole number from 1 to 2",
        ),
        (GENERAL + "2 2 1\n1 0 1\n", "line 3: the column is 0"),
        (GENERAL + "2 2 1\n1 1 0.5\n", "line 3: the value is 0.5"),
        (
            GENERAL + "2 2 1\n1 1 1\n2 2 1\n",
            "line 4: the file has 2 entries, but its header says 1",
        ),
        (GENERAL + "2 2 2000000000\n1 1 1\n", "line 3: the file has 1 entries"),
        (HEADER.format("real", "symmetric") + "2 3 0\n", "line 2: a symmetric matrix is square"),
        (HEADER.format("real", "general") + "1 1 1\n1 1 1e99\n", "line 3: the value is too large"),
    ],
)
def test_a_malformed_matrix_names_its_line(text, words, tmp_path):
    with pytest.raises(cd.InputError) as error:
        read(tmp_path / "a.mtx", text)
    assert f"a.mtx: {words}" in str(error.value)


def test_a_frostt_file_takes_its_sizes_from_its_header_or_from_the_others(tmp_path):
    path, entries = tmp_path / "t.tns", "# a tensor\n2 1 1 1.5\n1 2 1 2\n"
    assert read(path, "3 2\n4 5 6\n" + entries, 3).inputs["A"].shape == (
        4,
        5,
        6,
    )
    assert str(read(path, entries, 3).inputs["A"]) == "float32[2, 2, 1] as csf"
    workload = cd.einsum("y(i) = T(i,j,k) * A(k,j)", {"T": path, "A": A + 1})
    assert workload.evaluate().tolist() == [4, 1.5]
    with pytest.raises(cd.InputError, match=r"t\.tns: line 4: coordinate 2 is 0"):
        read(path, entries + "1 0 1 1\n", 3)


@pytest.mark.parametrize(
    ("suffix", "shape"), [(".mtx", (6, 5)), (".mtx", (6,)), (".tns", (2, 3, 4))]
)
def test_a_result_is_written_with_all_its_bits(suffix, shape, tmp_path):
    tensor = values(np.random.default_rng(0), shape, "float32")
    again = read(tmp_path / f"y{suffix}", text_of(tensor, suffix), len(shape))
    np.testing.assert_array_equal(densified(again.evaluate()), tensor)


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "lil_array", "dia_array", "bsr_array"]
)
def test_scipy_matrices_are_copied(kind):
    matrix = getattr(scipy.sparse, kind)(A)
    workload = cd.einsum("y(i) = A(i,j) * x(j)", {"A": matrix, "x": X})
    matrix *= 0
    assert workload.evaluate().tolist() == (A @ X).tolist()


def test_formats_are_tags_and_a_damaged_pattern_is_refused(tmp_path):
    workload = cd.einsum("Y(i,j) = 2 * A(i,j)", {"A": A}, {"A": "csc", "Y": "dcsr"})
    graph, data = workload.save(tmp_path / "g.json")[::-1]
    tags = [node["tags"].get(loom.FORMAT) for node in json.loads(graph.read_text())["nodes"][:2]]
    assert tags == [
        {"levels": ["dense", "compressed"], "axes": [1, 0]},
        {"levels": ["compressed", "compressed"], "axes": [0, 1]},
    ]
    arrays = dict(np.load(data))
    for name, position, value in (("crd1", -1, 2), ("crd1", 1, 1), ("pos1", 1, 9), ("pos1", 0, -1)):
        damaged = arrays[f"input0.{name}"].copy()
        damaged[position] = value
        np.savez(data, **arrays | {f"input0.{name}": damaged})
        with pytest.raises(cd.InputError, match=f"its default is damaged: {name}"):
            cd.load(graph)


@pytest.mark.parametrize("given", [[0, 5, 0, 7, 0], [0, 1e5, 0], [0, 0], [[0, 0, 0], [2, 0, 0]]])
def test_a_written_tns_file_gives_back_its_sizes_and_its_kind_of_number(tmp_path, given):
    tensor, indices = np.array(given), ",".join("ij"[: np.ndim(given)])
    (path := tmp_path / "t.tns").write_bytes(text_of(tensor, ".tns"))
    result = cd.einsum(f"y({indices})=x({indices})*x({indices})", {"x": path}).evaluate()
    assert np.array_equal(densified(result), tensor * tensor)


def test_a_tns_vector_may_begin_at_2(tmp_path):
    (path := tmp_path / "t.tns").write_text("2 5\n4 7\n")
    assert cd.einsum("y(i)=x(i)", {"x": path}).evaluate().tolist() == [0, 5, 0, 7]
