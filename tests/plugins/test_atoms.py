"""Atoms that plugins add."""

import numpy as np
import pytest
from amaranth.hdl import Mux, Signal, signed

import codesign as cd
from codesign import plugin
from codesign.atoms.vector import Vector
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.fpga.target import load_target
from codesign.hardware.memory import Scratchpads
from codesign.rtl import generate
from codesign.schedule.program import outline
from codesign.schedule.steps import AtomStep
from codesign.toolflow.verify.compare import verify
from tests.support.designs import assert_same, constant, pick, random_plan, random_samples

pytestmark = pytest.mark.usefixtures("plugins")


def chooser(**changes):
    """Three operands of two sizes, no latency."""
    members = {
        "KIND": "choose",
        "INPUTS": {"flag": "uint8", "x": "int32", "y": "int32"},
        "OUTPUT": "int32",
        "REWRITE": "cd:select($flag, $x, $y)",
        "latency": 0,
        "model": staticmethod(lambda flag, x, y: np.where(flag, x, y)),
        "resources": lambda self: {"luts": 35},
        "lane": lambda self, m, start, flag, x, y: Mux(flag, x, y),
    }
    kept = {name: value for name, value in (members | changes).items() if value is not None}
    return plugin.atom(type("Chooser", (plugin.StreamAtom,), kept))


def squarer(short_by=0):
    @plugin.atom
    class Squarer(plugin.StreamAtom):
        """It takes `step` bits of a factor each cycle, and so only every so many cycles a start."""

        KIND = "square"
        INPUTS, OUTPUT = {"x": "uint8"}, "int16"
        REWRITE = "cd:cast(cd:multiply($x, $x), dtype=int16)"
        SWEEP = {"lanes": [1, 2], "step": [2, 4]}

        step: int = 4

        @property
        def latency(self):
            return 8 // self.step + 1

        @property
        def interval(self):
            return max(self.latency - short_by, 1)

        @staticmethod
        def model(x):
            return (x.astype(int) ** 2).astype(np.int16)

        def resources(self):
            return {"luts": 12 * self.step, "ffs": 24}

        def lane(self, m, start, x):
            left, total = Signal(8), Signal(signed(16))
            m.d.sync += left.eq(Mux(start, x, left << self.step))
            m.d.sync += total.eq(Mux(start, 0, (total << self.step) + x * left[-self.step :]))
            return total

    return Squarer


def workload_for_both(rng):
    graph, shape = cd.Graph(), (int(rng.integers(1, 12)), int(rng.integers(1, 40)))
    x = graph.input("x", shape, "uint8")
    y = graph.requantize(x, 0.7, dtype="uint8")
    square = graph.apply("cd:cast", graph.apply("cd:multiply", y, y), dtype="int16")
    sums = graph.input("a", shape, "int32") + constant(graph, rng, shape, "int32")
    other = pick(rng, [sums, constant(graph, rng, shape, "int32")])
    flags = graph.requantize(x, 0.004, dtype="uint8")
    graph.output("square", square)
    graph.output("y", graph.relu(graph.apply("cd:select", flags, sums, other)))
    return graph.workload()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_mappings_onto_plugin_atoms_are_bit_exact_and_cycle_exact(simulator, seed):
    rng = np.random.default_rng(seed)
    atoms = (
        chooser()(pick(rng, [1, 2, 4])),
        squarer()(pick(rng, [1, 2, 8]), pick(rng, [1, 2, 4, 8])),
    )
    hardware = Hardware(
        (*atoms, Vector(1)), Scratchpads(1024, 512, 64), Bus(pick(rng, [4, 16]), 7, 24)
    )
    used = set()
    for case in range(60):
        # Only one random mapping in five uses the chooser, so a dozen may miss it.
        if case >= 12 and used == set(hardware.units):
            break
        workload = workload_for_both(rng)
        samples, plan = random_samples(rng, workload), random_plan(rng, workload, hardware)
        result = verify(workload, plan, samples, simulator=simulator.NAME)
        assert result.failure is None and result.simulated_cycles == outline(plan).cycles
        used |= {step.unit for step in plan.steps if isinstance(step, AtomStep)}
    assert used == set(hardware.units)


def test_plugin_atoms_are_searched_from_a_library_file_and_run_as_c(tmp_path):
    chooser(), squarer()
    (atoms := tmp_path / "atoms.toml").write_text(
        "[[square]]\nlanes = [1, 8]\nstep = [1, 8]\n[[choose]]"
    )
    workload = workload_for_both(np.random.default_rng(0))
    cd.explore(workload, atoms=atoms).save(tmp_path)
    design = cd.load_front(tmp_path).fastest()
    assert "square(lanes=8,step=8)" in design.figures["atoms"]
    assert_same(design.run(None, "cuda-emulated"), workload.evaluate())


def test_an_edit_to_a_lane_never_meets_stale_verilog(monkeypatch):
    keys = []
    monkeypatch.setattr(generate, "cached", lambda kind, key, make: keys.append(key) or 1 / 0)
    for changes in ({}, {}, {"lane": lambda self, m, start, flag, x, y: x}):
        hardware = Hardware((chooser(**changes)(1),), Scratchpads(1024, 512, 64), Bus(4, 7, 24))
        with pytest.raises(ZeroDivisionError):
            generate.accelerator_verilog(hardware)
    assert keys[0] == keys[1] != keys[2]


def test_check_atom_finds_wrong_values_and_wrong_timing():
    assert plugin.check_atom(chooser()) and plugin.check_atom(squarer(), samples=200)
    assert "results are wrong" in plugin.check_atom(squarer(short_by=1), samples=200).failure
    wrong = chooser(lane=lambda self, m, start, flag, x, y: Mux(flag[:7], x, y))
    assert "for flag=128" in plugin.check_atom(wrong, samples=4000).failure

    def late(self, m, start, flag, x, y):
        m.d.sync += (result := Signal(32)).eq(Mux(flag, x, y))
        return result

    assert "take 1 cycles, but its latency is 0" in plugin.check_atom(chooser(lane=late)).failure


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"model": staticmethod(lambda flag, x, y: np.where(flag, y, x))},
            "its REWRITE gives .* but its model",
        ),
        ({"model": lambda self, flag, x, y: x}, "must be a @staticmethod"),
        ({"lane": None, "OUTPUT": None}, "lacks OUTPUT, lane"),
        ({"KIND": 'x" (panic'}, "KIND must be"),
        ({"KIND": "vector"}, "is taken"),
        ({"OUTPUT": "float32"}, "unknown dtype"),
        ({"REWRITE": "cd:select($flag, $x, cd:softmax($y))"}, "not elementwise"),
        ({"interval": 2}, "interval must be a whole number from 1 to 1"),
        ({"resources": lambda self: {"lut": 1}}, "did you mean 'luts'"),
        ({"SWEEP": {"lanes": 4}}, "SWEEP must map"),
        ({"INPUTS": ["x"]}, "INPUTS must map"),
        ({"SWEEP": {"lanes": [3]}}, "power of two"),
    ],
)
def test_a_faulty_atom_is_refused(changes, message):
    with pytest.raises(cd.InputError, match=message):
        chooser(**changes)


@pytest.mark.slow
def test_calibration_replaces_an_authors_guess(ask, tmp_path):
    chooser(resources=lambda self: {"luts": 500})
    (atoms := tmp_path / "atoms.toml").write_text("[[choose]]\nlanes = [1, 4, 8]")
    ask("calibrate", "--atoms", atoms, "-o", tmp_path)
    assert 20 < load_target(tmp_path / "target.toml").model.costs["choose_lane"].luts < 60
