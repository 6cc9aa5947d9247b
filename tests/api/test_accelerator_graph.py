"""Designs as graphs in the accelerator dialect."""

import json

import numpy as np
import pytest

import codesign as cd
from codesign.api.accelerator_graph import lowered, read_placed, self_contained
from codesign.ir import loom
from codesign.loom import validate
from codesign.schedule.program import compile_program
from tests.support.blocks import random_blocks
from tests.support.designs import extended, random_hardware, random_plan, target_of
from tests.support.workloads import any_workload


@pytest.mark.parametrize("seed", range(24))
def test_any_design_validates_and_comes_back_as_the_same_program(seed, tmp_path):
    rng = np.random.default_rng(seed)
    workload = any_workload(rng) if seed % 4 else random_blocks(rng)
    hardware = extended(random_hardware(rng), 8)
    plan = random_plan(rng, workload, hardware)
    self_contained(lowered(plan, target_of(hardware))).save(path := tmp_path / "placed.json")
    assert validate(path, "accelerator") == []
    again = read_placed(cd.load(path))[0]
    assert again.hardware == hardware
    assert compile_program(again).image.contents == compile_program(plan).image.contents


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    (atoms := tmp_path_factory.mktemp("atoms") / "atoms.toml").write_text(
        "[[dot]]\nwidth = 4\n[scratchpad]\nactivations = 16384\nweights = 1024\n[bus]\nbytes = 8"
    )
    return cd.explore("example:mlp", atoms=atoms).fastest()


@pytest.fixture
def edited(design, tmp_path):
    def edited(change):
        design.to_loom().save(path := tmp_path / "placed.json")
        document = json.loads(path.read_text())
        change(Parts(document["nodes"]))
        path.write_text(json.dumps(document))
        return path

    return edited


class Parts:
    def __init__(self, nodes):
        self.nodes = nodes
        self.machine, self.memory, self.buffers = (
            [node["body"] for node in nodes if node["type"] == uri]
            for uri in (loom.MACHINE, loom.MEMORY, loom.BUFFER)
        )
        self.kept = next(body for body in self.buffers if body["holds"] == "result")
        self.streamed = next(body for body in self.buffers if body["holds"] == "operand blocks")
        self.steps = [node["tags"] for node in nodes if loom.ORDER in node.get("tags", {})]

    def drop(self, body):
        self.nodes[:] = [node for node in self.nodes if node["body"] is not body]

    def swap_steps(self):
        first, second = self.steps[:2]
        first[loom.ORDER], second[loom.ORDER] = second[loom.ORDER], first[loom.ORDER]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: p.kept.update(address=8190), "but a bank of activations holds 8,192"),
        (lambda p: p.kept.update(bank=2), "has no bank 2"),
        (
            lambda p: p.kept.update(bank=p.streamed["bank"], address=1),
            "Two buffers share the bytes",
        ),
        (lambda p: p.kept["live"].update(end=1), "no longer live when"),
        (lambda p: p.kept["live"].update(start=1), "not live in the step of its operation"),
        (lambda p: p.kept.update(bytes=p.kept["bytes"] - 1), "The result of"),
        (lambda p: p.streamed.update(bytes=1), "These blocks take"),
        (lambda p: p.streamed.update(operand=1), "streams no operand 1"),
        (lambda p: p.streamed.update(memoryId=p.streamed["operationId"]), "is no Memory"),
        (lambda p: p.drop(p.streamed), "lacks a buffer"),
        (lambda p: p.drop(p.machine[0]), "one Machine"),
        (lambda p: p.memory[0].update(bankBytes=2**20), "Memory nodes must have"),
        (lambda p: p.machine[0].update(busBytes=3), "bus_bytes must be"),
        (Parts.swap_steps, "Step 0 reads what step 1 writes"),
        (lambda p: p.steps[0][loom.ORDER].update(step=7), "Expected step 0"),
        (lambda p: p.steps[0].pop(loom.ORDER), "go together"),
        (lambda p: p.steps[0][loom.PLACEMENT].update(unit="dot1"), "unknown unit"),
        (lambda p: p.steps[0][loom.TILING]["sizes"].update(k=10**4, n=10**4), "bytes for weights"),
    ],
)
def test_a_wrong_edit_is_refused(edited, change, words):
    path = edited(change)
    assert words in validate(path, "accelerator")[0].summary
    with pytest.raises(cd.InputError):
        cd.load_design(path)


@pytest.mark.slow
def test_the_program_takes_its_buffers_from_the_graph(design, edited, simulator):
    moved = cd.load_design(edited(lambda parts: parts.kept.update(address=4003)))
    images = [compile_program(each._placed).image.contents for each in (design, moved)]
    assert images[0] != images[1]
    result = moved.verify()
    assert result.passed and result.simulated_cycles == moved.figures["accel_cycles"]
    assert np.array_equal(result.outputs, cd.load("example:mlp").evaluate())


def test_the_commands_take_designs_and_their_graphs(ask, tmp_path):
    graph = cd.Graph()
    graph.output("y", graph.input("x", (8, 32), "float32") @ graph.constant(np.eye(32), "float32"))
    (front := cd.explore(graph, max={"macs": 2})).save(tmp_path)
    for design in (front.smallest(), front.fastest()):
        file, path = tmp_path / "designs" / f"{design.id}.json", tmp_path / "placed.json"
        assert ask("check", file, "--dialect", "accelerator")["valid"]
        ask("convert", file, "-o", path)
        assert ask("explain", path) == ask("explain", file)
        assert np.array_equal(cd.load_design(path).run(None, "numpy"), design.run(None, "numpy"))
        assert ask("build", path, "-o", tmp_path / design.id)["files"]
    assert "only a design" in ask(
        "convert", "example:mlp", "-o", path, "--dialect", "accelerator", status=2
    )
