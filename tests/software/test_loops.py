"""Loop trees: any legal one gives the same integers, and an illegal one is refused."""

import numpy as np
import pytest

import codesign as cd
from tests.support.designs import assert_same, random_samples
from tests.support.schedules import chain, float_layers, random_products, random_schedule
from tests.support.workloads import any_workload


@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.slow) for s in range(6, 150))]
)
def test_any_legal_schedule_gives_the_same_integers(backend, seed):
    rng = np.random.default_rng(seed)
    workload = any_workload(rng) if seed % 3 == 2 else random_products(rng)
    schedule = cd.loops(workload, backend, plain=bool(seed % 2), threads=3)
    schedule = random_schedule(rng, schedule, len(schedule.nests) * (12 if seed % 2 else 4))
    inputs = random_samples(rng, workload, int(rng.integers(1, 4))).stacked
    assert_same(schedule.run(inputs), workload.evaluate(inputs))


def layer(dtype="int8"):
    graph = cd.Graph()
    x = graph.relu(graph.input("x", (10, 6), dtype))
    y = graph.relu(x @ graph.constant(np.ones((6, 20)), dtype))
    graph.output("y", y)
    graph.output("z", graph.relu(y))
    return cd.loops(graph, "cpu", plain=True)


def test_steps_leave_the_old_schedule_alone_and_show_in_the_tree():
    plain = layer()
    before, name = str(plain), "matmul_1"
    tiled = plain.fuse(name, "relu_2").split(name, "m", 4).split("relu_2", "n", 8)
    tiled = tiled.reorder(name, "no", "k", "mi", "ni").stage(name, "x", "mo")
    tiled = tiled.bind(name, "mo", "threads").unroll(name, "mi").vectorize(name, "ni")
    assert str(plain) == before and tiled.nests[name] == ["mo", "no", "k", "mi", "ni"]
    assert str(tiled).splitlines()[4:12] == [
        "# matmul_1, relu_2: int8[10, 6] -> int32[10, 20]",
        "for mo in range(0, rows, 4):  # threads",
        "  stage x",
        "  for no in range(0, 20, 8):",
        "    for k in range(6):",
        "      for mi in range(min(4, rows - mo)):  # unrolled",
        "        for ni in range(min(8, 20 - no)):  # vector",
        "          matmul+relu[m: mo + mi, n: no + ni, k: k]",
    ]
    assert "s0_0 = add_" in tiled.source and "s0_0" not in plain.source
    assert list(tiled.separate(name).nests) == list(plain.nests)
    assert_same(tiled.run(), plain.run())


@pytest.mark.parametrize(
    ("dtype", "step", "source", "sink"),
    [
        (
            "int8",
            lambda s: s.bind("matmul_1", "k", "threads"),
            "matmul_1[m=0, n=0, k=0]",
            "matmul_1[m=0, n=0, k=1]",
        ),
        (
            "float32",
            lambda s: s.vectorize("matmul_1", "k"),
            "matmul_1[m=0, n=0, k=0]",
            "matmul_1[m=0, n=0, k=1]",
        ),
        (
            "float32",
            lambda s: s.split("matmul_1", "k", 4).reorder("matmul_1", "ki", "ko"),
            "matmul_1[m=0, n=0, k=1]",
            "matmul_1[m=0, n=0, k=4]",
        ),
        ("int8", lambda s: s.fuse("relu_0", "matmul_1"), "relu_0[m=0, n=1]", "matmul_1[m=0, n=0]"),
        ("int8", lambda s: s.fuse("relu_2", "relu_3"), "relu_2", "an output"),
    ],
)
def test_a_refusal_names_the_dependence(dtype, step, source, sink):
    with pytest.raises(cd.BrokenDependence) as caught:
        step(layer(dtype))
    assert (caught.value.source, caught.value.sink) == (source, sink)
    assert f"{sink} depends on {source}" in str(caught.value)


def test_integers_may_be_summed_in_any_order_and_floats_in_blocks():
    backwards = layer().split("matmul_1", "k", 4).reorder("matmul_1", "ki", "ko")
    assert_same(backwards.vectorize("matmul_1", "ko").run(), layer().run())
    floats = layer("float32")
    assert_same(floats.split("matmul_1", "k", 4).reorder("matmul_1", "ko", "m").run(), floats.run())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.split("matmul", "m", 2), "did you mean 'matmul_1'"),
        (lambda s: s.split("matmul_1", "mo", 2), "unknown loop 'mo'"),
        (lambda s: s.split("matmul_1", "m", 0), "whole number from 1"),
        (lambda s: s.split("matmul_1", "m", "2"), "whole number from 1"),
        (lambda s: s.reorder("matmul_1", "m", "m"), "named twice"),
        (lambda s: s.stage("relu_0", "x", "m"), "only a product"),
        (lambda s: s.fuse("relu_0", "relu_3"), "does not read"),
        (lambda s: s.bind("matmul_1", "n", "threads").source, "must come first"),
        (lambda s: s.bind("matmul_1", "m", "blocks").run(), "no blocks or warps"),
    ],
)
def test_a_mistaken_step_is_explained(step, message):
    with pytest.raises(cd.InputError, match=message):
        step(layer())


def test_a_designs_plain_schedule_has_its_blocks():
    design = cd.explore("example:mlp", max={"macs": 2}).fastest()
    schedule = cd.loops(design, "cpu", plain=True)
    assert all("ko" in loops for loops in schedule.nests.values() if len(loops) > 2)
    assert_same(schedule.run(), cd.load("example:mlp").evaluate())


@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
def test_floats_are_close_and_an_elementwise_chain_is_one_exact_nest(backend):
    inputs = random_samples(np.random.default_rng(0), workload := float_layers()).stacked
    np.testing.assert_allclose(
        cd.loops(workload, backend).run(inputs), workload.evaluate(inputs), rtol=2e-4
    )
    fused = cd.loops(chain(), backend)
    assert len(fused.nests) == 1
    assert_same(fused.run(), chain().evaluate())


@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
def test_outputs_that_are_inputs_constants_or_each_other(backend, monkeypatch):
    monkeypatch.setattr("codesign.api.loops._BATCH_BYTES", 30)
    graph = cd.Graph()
    y = graph.relu(x := graph.input("x", (2, 3)))
    for name, value in {"same": x, "fixed": graph.constant([1, 2], "int8"), "a": y, "b": y}.items():
        graph.output(name, value)
    inputs = np.arange(-30, 30, dtype=np.int8).reshape(5, 2, 6)[..., ::2]
    assert_same(cd.loops(graph, backend).run(inputs), graph.workload().evaluate(inputs))
