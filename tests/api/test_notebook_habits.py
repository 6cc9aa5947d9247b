"""What people do in notebooks: pass NumPy's numbers, copy results, and index them."""

import copy
import json
import pickle

import numpy as np
import pytest

import codesign as cd

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
KINDS = [(np.int64, np.float64), (np.uint8, np.float32), (np.int8, np.float16)]


@pytest.fixture(scope="module")
def front(libraries):
    return cd.explore("example:mlp", atoms=libraries.small)


@pytest.mark.parametrize(("whole", "real"), KINDS)
def test_numpy_numbers_give_the_same_front_and_files(whole, real, libraries):
    def explored(whole, real):
        limits = {"macs": whole(64), "brams": real(96.5)}
        options = {"bus": whole(8), "batch": whole(100), "max_sets": whole(99), "jobs": whole(1)}
        front = cd.explore(
            "example:vecmat32", atoms=libraries.one, max=limits, resident=True, **options
        )
        return json.dumps([front.summary, *(design.figures for design in front)])

    assert explored(whole, real) == explored(int, float)


def test_numpy_numbers_serve_a_sweep_of_a_mix(libraries):
    def swept(array):
        axes = {"buses": array([4, 8]), "batches": array([2]), "weights": array([1, 0.5])}
        return cd.sweep(["example:vecmat32"] * 2, atoms=libraries.one, **axes).to_json()

    assert swept(np.array) == swept(list)


@pytest.mark.parametrize(("whole", "real"), KINDS)
def test_numpy_numbers_build_and_shard_the_same_graph(whole, real, tmp_path):
    def saved(n, r):
        graph = cd.Graph()
        x = graph.input("x", (n(1), n(20), n(20), n(4)))
        w = graph.constant(np.ones((3, 3, 2, 4)), "int8")
        x = graph.conv(x, w, strides=(n(2), n(2)), groups=n(2), x_zero_point=n(3))
        x = graph.requantize(x, r(0.25), zero_point=n(1))
        x = graph.pool(graph.clamp(x, n(0), n(100)), "max", (n(2), n(2)))
        x = graph.transpose(graph.reshape(x, (n(16), n(4))), (n(1), n(0)))
        x = graph.matmul(x, graph.constant(np.ones((16, 6)), "int8"), w_zero_point=n(2))
        graph.output("y", graph.relu(x))
        sharded = graph.workload().shard({n(0): n(2), n(1): [n(3)]}, "matmul_6")
        sharded.shard(n(2), "relu_7").save(tmp_path / "graph.json")
        document = json.loads((tmp_path / "graph.json").read_text())
        return len(document["nodes"]), sharded.evaluate().tolist()

    assert saved(whole, real) == saved(int, float)


def test_numpy_numbers_serve_as_dims_threads_and_trips():
    dims = {"sequence": 100, "layers": 1, "hidden": 64}
    narrow = {name: np.int8(size) for name, size in dims.items()}
    assert cd.load("example:bert-base", dims=narrow).macs == (
        cd.load("example:bert-base", dims=dims).macs
    )
    schedule = cd.loops("example:vecmat32", "cpu", plain=True, threads=np.int8(64))
    split = schedule.split(next(iter(schedule.nests)), "n", np.int8(8))
    assert (split.run() == cd.load("example:vecmat32").evaluate()).all()


@pytest.mark.parametrize("bus", [np.True_, np.float64(8), np.int64(6)])
def test_numpy_values_that_are_no_width_are_still_refused(bus):
    with pytest.raises(cd.InputError, match="bus must be a power of two"):
        cd.explore("example:vecmat32", bus=bus)


def test_a_used_front_pickles_and_copies(front):
    wanted = front.fastest().run()
    assert len(front.fastest().layers) and front.fastest().schedule and front.fastest().to_loom()
    for twin in (pickle.loads(pickle.dumps(front)), copy.deepcopy(front), copy.copy(front)):
        assert twin.table.equals(front.table) and twin.summary == front.summary
        assert (twin.fastest().run() == wanted).all()


def test_a_front_is_indexed_by_the_rows_of_its_table(front):
    ids = list(front.table.design)
    assert [design.id for design in front[:2]] == ids[:2]
    assert front[0] is front.smallest() and front[-1].id == ids[-1]
    assert front[front.table.latency_cycles.idxmin()] is front.fastest()
    assert front[np.int64(1)] is front[ids[1]]
    for key, words in [(len(ids), "so no row"), (ids, "id, a row's number"), (1.0, "not 1.0")]:
        with pytest.raises(cd.InputError, match=words):
            front[key]
