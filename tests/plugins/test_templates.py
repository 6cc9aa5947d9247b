"""Kernels that templates declare."""

import numpy as np
import pytest

import codesign as cd
from codesign import plugin
from codesign.ir import loom
from codesign.loom import run_shards, validate
from tests.support.designs import assert_same
from tests.support.graphs import operation, tensor, written

pytestmark = pytest.mark.usefixtures("plugins")

PRODUCT = """
product:
  index: "[$shape..., $a, $c]"
  constraints:
    dtype: {enum: [int32, float32, complex64]}
  inputs:
    left:
      shape: "[$.shape..., $a, $b]"
      dtype: $dtype
      LEFT
    right:
      shape: "[$b, $c]"
      RIGHT
  outputs:
    out: {dtype: $.dtype}
"""
SPELLINGS = {
    "by names": ("", ""),
    "short": ('ipf: "[..., 1, 0] :> [..., 1, $b]"', 'ipf: "[..., 0, 1] >: [..., $b, 1]"'),
    "long": (
        'ipf: {map: "[..., 1, 0]", shape: "[ones($index.size - 2)..., 1, $b]"}',
        'ipf: {map: "[ones($index.size - 2)..., 0, 1]", shape: [$b, 1]}',
    ),
    "matrix": ("", "ipf: {map: [[0, 0, 0], [0, 0, 1]], shape: [$b, 1], offset: [0, 0]}"),
}


def product(left="", right=""):
    return PRODUCT.replace("LEFT", left).replace("RIGHT", right)


def applied(kernel, *specs, **params):
    graph = cd.Graph()
    inputs = (graph.input(f"x{i}", shape, dtype) for i, (dtype, *shape) in enumerate(specs))
    results = graph.apply(kernel, *inputs, **params)
    for number, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{number}", result)
    return graph.workload()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_signature_of_a_product(spelling):
    plugin.declare(product(*SPELLINGS[spelling]))
    specs = ("int32", 2, 3, 4), ("int32", 4, 5)
    [ours], [known] = (
        applied(name, *specs).graph.operations.values() for name in ("product", "cd:matmul")
    )
    assert ours.tags[loom.INDEX] == {"start": [0, 0, 0], "end": [2, 3, 5]}
    for side in ("inputs", "outputs"):
        assert [*ours.tags[loom.SIGNATURE][side].values()] == [
            *known.tags[loom.SIGNATURE][side].values()
        ]
    with pytest.raises(cd.InputError, match="no meaning is known for the kernels 'product'"):
        applied("product", *specs).evaluate()


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ([("int32", 3, 4), ("int32", 5, 6)], r"right is int32\[5, 6\].*\$b is 4 elsewhere"),
        ([("int32", 4), ("int32", 4, 6)], "too few axes"),
        ([("int32", 3, 4), ("int32", 1, 4, 6)], "too many axes"),
        ([("int32", 3, 4), ("float32", 4, 6)], r"\$dtype is int32 elsewhere"),
        ([("int8", 3, 4), ("int8", 4, 6)], "must be int32 or float32 or complex64, not int8"),
        ([("int32", 3, 4)], "takes left, right, not 1"),
    ],
)
def test_a_template_checks_its_arguments(specs, message):
    plugin.declare(product())
    with pytest.raises(cd.InputError, match=message):
        applied("product", *specs)


def test_a_graph_is_held_to_the_templates_of_its_kernels(tmp_path):
    shapes = {"a": (3, 4), "b": (4, 5), "c": (3, 6)}
    nodes = [tensor(name, "int32", shape) for name, shape in shapes.items()]
    path = written(tmp_path, *nodes, operation("f", "product", ["a", "b"], ["c"]))
    assert validate(path) == []
    plugin.declare(product())
    assert validate(path)[0].summary == "f: the result is int32[3, 5], not int32[3, 6]"


SLIDING = """
sliding:
  index: "[$rows..., $n - $width + 1]"
  params:
    width: {type: integer, default: 3}
  inputs:
    x: {shape: "[$rows..., $n]", dtype: int16, ipf: "[..., 1] :> [..., $width]"}
  outputs:
    total: {dtype: int32}
    first: {dtype: int16}
"""


def sliding(x, width):
    windows = np.lib.stride_tricks.sliding_window_view(x, width, axis=-1)
    return windows.sum(axis=-1, dtype=np.int32), windows[..., 0]


def test_a_function_gives_a_kernel_its_meaning_on_every_backend(tmp_path):
    workload_of = lambda: applied("sliding", ("int16", 3, 9), width=4)  # noqa: E731
    x = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 9), np.int16)
    wanted = {"y0": sum(x[:, i : i + 6].astype(np.int32) for i in range(4)), "y1": x[:, :6]}

    plugin.kernel(SLIDING)(sliding)
    assert_same(run_shards(workload_of().shard({0: 2, 1: 3}), x), wanted)
    design = cd.explore(workload_of()).fastest()
    assert_same(design.run(x), wanted)
    with pytest.raises(cd.InputError, match="no C can be made of it"):
        design.build(tmp_path)

    plugin.kernel(SLIDING, c=lambda x, width: (" + ".join(x), x[0]))(sliding)
    cd.explore(workload_of()).save(tmp_path)
    assert_same(cd.load_front(tmp_path).fastest().run(x, "cuda-emulated"), wanted)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, width: (x, x), r"gave int16\[3, 9\], not int32\[3, 7\]"),
        (lambda x, width: x, "must return total, first"),
        (lambda x, width: 1 // 0, "raised ZeroDivisionError"),
        (lambda x, width: x.fill(0), "read-only"),
    ],
)
def test_a_faulty_function_is_named(function, message):
    plugin.kernel(SLIDING)(function)
    with pytest.raises(cd.InputError, match=message):
        applied("sliding", ("int16", 3, 9)).evaluate()


def test_a_projection_may_run_backwards_and_must_cover_its_operand():
    template = """
    flip:
      index: "[$n]"
      inputs:
        x: {shape: "[$n]", ipf: {map: [-1], shape: [1], offset: "[$n - 1]"}}
      outputs: {y: }
    """
    plugin.kernel(template)(lambda x: x[::-1])
    x = np.arange(7, dtype=np.int8)
    assert_same(run_shards(applied("flip", ("int8", 7)).shard(3), x), x[::-1])
    plugin.declare(template.replace("$n - 1", "$n"))
    with pytest.raises(cd.InputError, match=r"reaches zr\[1:8\], not zr\[0:7\]"):
        applied("flip", ("int8", 7))


def test_a_body_is_tested_against_the_function():
    template = """
    total:
      index: "[$shape...]"
      constraints: {dtype: {enum: [int8, int32]}}
      inputs:
        terms: {shape: "[$shape...]", many: true, broadcast: true}
      outputs:
        out: {body: "op:add($terms...)"}
    """
    plugin.kernel(template)(lambda terms: np.asarray(sum(terms[1:], terms[0])))
    with pytest.raises(plugin.Counterexample, match="the kernel total is wrong"):
        plugin.kernel(template)(lambda terms: np.asarray(sum(terms[1:2], terms[0])))


@pytest.mark.parametrize(
    ("body", "more", "message"),
    [
        ("cd:matmul($x, $x)", "", "depend on more than its ipfs say"),
        ("cd:relu(cd:matmul($w, $v))", 'sums: {over: "[$k]"}', "not the sum of those"),
        ("cd:add($x, cd:literal(values=$n, dtype=int32))", "", None),
    ],
)
def test_a_signature_is_tested_against_the_meaning(body, more, message):
    template = f"""
    mine:
      index: "[$n, $n]"
      inputs:
        x: {{shape: "[$n, $n]", dtype: int32}}
        w: {{shape: "[$n, $k]", dtype: int32, ipf: "[1, 0] :> [1, $k]"}}
        v: {{shape: "[$k, $n]", dtype: int32, ipf: "[0, 1] :> [$k, 1]"}}
      outputs:
        y: {{dtype: int32, body: "{body}"}}
      {more}
    """
    if message:
        with pytest.raises(plugin.Counterexample, match=message):
            plugin.declare(template)
        return
    plugin.declare(template)
    workload = applied("mine", *[("int32", 4, 4)] * 3)
    assert_same(run_shards(workload.shard({0: 2, 1: 2})), workload.evaluate())


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("index:", "indx:", "product: unknown key 'indx' .did you mean 'index'"),
        (
            '"[$b, $c]"',
            '"[$b $c]"',
            r"inputs: right: shape: expected ',' or '\]'\n  \[\$b \$c\]\n      \^",
        ),
        ('"[$b, $c]"', '"[$b, $d]"', "unknown symbol '.c'"),
        ('"[$b, $c]"', "4", "must be a list"),
        ('"[$b, $c]"', f'"{"[" * 99}"', "nested deeper"),
        ("$.dtype}", "$dtype, body: cd:matmol($left)}", "did you mean 'cd:matmul'"),
        ("$.dtype}", "$dtype, body: product($left)}", "unknown kernel 'product'"),
        ("dtype: $dtype", "dtype: flot", "inputs: left: unknown dtype 'flot'"),
        ("$shape..., $a, $c", "..., $a, $c", "runs have names"),
        ("  inputs:", "  params: {p: {default: a}}\n  inputs:", "default must be of type integer"),
        ("product:", "cd:product:", "prefix is reserved"),
        ("product:", "format: 2\nproduct:", "format 2 is newer"),
        ("  outputs:", "  inputs: {}\n  outputs:", "line 14, column 3: .* 'inputs' appears twice"),
        ("product:", "x: !!python/object/apply:os.getcwd []\nproduct:", "not valid YAML"),
        ("product:", "x: &x [*x]\nproduct:", "nested deeper"),
        ("product:", f"{BOMB}product:", "over the limit of 100,000 values"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, old, new, message):
    (path := tmp_path / "kernels.yaml").write_text(product().replace(old, new))
    with pytest.raises(cd.InputError, match=f"(?s)kernels.yaml: .*{message}"):
        plugin.load(path)
