import numpy as np
import pandas as pd
import pytest

import codesign as cd
from codesign.api.cli.main import main
from codesign.rtl.generate import accelerator_verilog
from tests.support.designs import assert_same, constant
from tests.support.tflite_networks import Network
from tests.support.workloads import random_convnet

LIBRARY = """
[[systolic]]
rows = [2, 4, 8]
cols = [2, 8]
residual = [0, 1]
[[depthwise]]
width = [4, 16]
[[vector]]
lanes = [1, 4]
[scratchpad]
activations = [1024, 4096, 32768]
weights = [512, 4096]
"""


@pytest.fixture(scope="module")
def atoms(tmp_path_factory):
    (path := tmp_path_factory.mktemp("library") / "atoms.toml").write_text(LIBRARY)
    return path


@pytest.fixture(scope="module")
def front():
    return cd.explore("example:convnet", max={"macs": 100})


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(s, marks=pytest.mark.slow) for s in (0, *range(2, 8)))]
)
def test_more_memory_bandwidth_or_budget_is_never_slower(atoms, tmp_path, seed):
    workload = random_convnet(np.random.default_rng(seed)) if seed else cd.load("example:convnet")

    def best(**options):
        return cd.explore(workload, atoms=atoms, **options).fastest().figures["latency_cycles"]

    def bus(width):
        (path := tmp_path / "target.toml").write_text(f"[bus]\nbytes = {width}")
        return path

    unlimited = best()
    ladders = {
        "sram_bytes": (5000, 9000, 16000),
        "macs": (4, 20, 64),
        "area": (15000, 30000, 50000),
    }
    for column, limits in ladders.items():
        latencies = [*(best(max={column: limit}) for limit in limits), unlimited]
        assert latencies == sorted(latencies, reverse=True), column
    latencies = [best(target=bus(4)), best(target=bus(8)), unlimited, best(target=bus(64))]
    assert latencies == sorted(latencies, reverse=True)


def test_unlike_atoms_beat_every_single_array_of_their_area(shared_data):
    table = cd.explore(shared_data / "tflite" / "dscnn.tflite", all=True).table
    mixed = table[table.on_front & table.atoms.str.contains("+depthwise", regex=False)]
    single = table[~table.atoms.str.contains("+", regex=False)]
    assert len(single) > 100
    assert any(
        row.latency_cycles < single[single.area <= 2 * row.area].latency_cycles.min()
        for row in mixed.itertuples()
    )


def test_a_residual_is_fused_where_the_array_can_add_it(tmp_path):
    network = Network(np.random.default_rng(4), (1, 12, 12, 8))
    first = network.conv(network.x, 8, same_size=True)
    second = network.conv(network.conv(first, 8, same_size=True), 8, same_size=True)
    total = network.operator(
        "ADD", [first, second], network.tensor((1, 12, 12, 8), "int8", 0.1), "AddOptions"
    )
    path = network.save(tmp_path / "block.tflite", total)
    for residual, unit in ((0, "host"), (1, "systolic0")):
        (atoms := tmp_path / "atoms.toml").write_text(f"[[systolic]]\nresidual = {residual}")
        last = cd.explore(path, atoms=atoms).fastest().layers.iloc[-1]
        assert (last.unit, "fuse-residual" in last.rewrites) == (unit, bool(residual))


def test_the_layers_account_for_the_whole_design(front):
    for design in front:
        layers, row = design.layers, design.figures
        assert layers.cycles.sum() == row["latency_cycles"]
        assert layers[layers.unit == "host"].macs.sum() == row["host_macs"]
        assert 0.5 * row["dram_bytes"] <= layers.dram_bytes.sum() <= row["dram_bytes"]
        assert ((layers.bound == "host") == (layers.unit == "host")).all()
    rewrites = front.fastest().layers.rewrites
    assert {"im2col", "pack-taps", "fuse-epilogue"} <= set(rewrites[0].split())
    assert any("pointwise-as-product" in each for each in rewrites)


def test_the_bound_follows_the_bus(tmp_path):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    graph.output("y", graph.input("x", (1, 512)) @ constant(graph, rng, (512, 64)))
    for width, bound in ((2, "compute"), (64, "memory")):
        (atoms := tmp_path / "atoms.toml").write_text(f"[[dot]]\nwidth = {width}")
        assert list(cd.explore(graph, atoms=atoms).fastest().layers.bound) == [bound]


def test_explain_writes_the_layers_and_keeps_names_inert(front, tmp_path, capsys):
    front.save(tmp_path)
    path = tmp_path / "designs" / f"{front.fastest().id}.json"
    path.write_text(path.read_text().replace('"label": "', '"label": "=cmd'))
    assert main(["explain", str(path), "-o", str(tmp_path / "layers.csv")]) == 0
    assert "floor" in capsys.readouterr().out
    assert "im2col" in (tmp_path / "layers.csv").read_text()
    written = pd.read_csv(tmp_path / "layers.csv")
    assert list(written.cycles) == list(front.fastest().layers.cycles)
    assert written.operation.str.startswith("'=cmd").all()


def test_another_workload_maps_onto_existing_hardware(atoms, tmp_path):
    owner = cd.explore("example:mlp", atoms=atoms, max={"macs": 4}).fastest()
    software, borrowed = cd.explore("example:convnet", hardware=owner)
    assert accelerator_verilog(borrowed._plan.hardware) == accelerator_verilog(owner._plan.hardware)
    assert not borrowed.figures["host_macs"]
    assert_same(borrowed.run(backend="numpy"), cd.load("example:convnet").evaluate())

    (narrow := tmp_path / "narrow.toml").write_text("[bus]\nbytes = 4")
    mistakes = [({"target": narrow}, "is built for"), ({"atoms": atoms}, "not both")]
    for options, message in [*mistakes, ({"hardware": software}, "all software")]:
        with pytest.raises(cd.InputError, match=message):
            cd.explore("example:convnet", **{"hardware": owner, **options})
