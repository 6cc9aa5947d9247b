"""Multiplying atoms that plugins add: in each order of weights, and the two worked examples."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from amaranth.hdl import Signal, signed

import codesign as cd
from codesign import plugin
from codesign.atoms import KINDS
from codesign.atoms.vector import Vector
from codesign.base.errors import CodesignError
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.rtl.parts import delay
from codesign.schedule.program import outline
from codesign.schedule.steps import AtomStep
from codesign.toolflow.verify.compare import verify
from tests.support.designs import pick, random_plan, random_samples
from tests.support.workloads import any_workload

pytestmark = pytest.mark.usefixtures("plugins")

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_MEMORIES = "[scratchpad]\nactivations = 8192\nweights = 4096\n[bus]\nbytes = 16\n"


def plain_array(order, *, late=0, flaw=lambda x: x, **changes):
    """An array in any order of weights, whose latency and interval are parameters."""

    def multiply(self, m, inputs):
        x = [flaw(each) for each in inputs.x]
        products, skewed = [], order == "skewed"
        for row, activation in enumerate(x):
            if order == "streamed":
                products.append([delay(m, activation * inputs.w[row], self.rows)])
                continue
            loaded, current = ([Signal(signed(9)) for _ in inputs.w] for _ in range(2))
            with m.If(inputs.load & (inputs.row == row)):
                m.d.sync += [own.eq(given) for own, given in zip(loaded, inputs.w, strict=True)]
            with m.If(inputs.first):
                m.d.sync += [own.eq(given) for own, given in zip(current, loaded, strict=True)]
            # In the skewed order, an activation waits for its own row of weights.
            waited, weights = (row + 1, loaded) if skewed else (1, current)
            activation = delay(m, activation, waited)
            products.append([delay(m, activation * w, self.rows - waited) for w in weights])
        return [delay(m, sum(column), self.extra + late) for column in zip(*products, strict=True)]

    members = {
        "KIND": "plain",
        "WEIGHTS": order,
        "__annotations__": dict.fromkeys(("rows", "cols", "extra", "pace", "lanes"), int),
        **{"rows": 3, "cols": 1 if order == "streamed" else 2, "extra": 1, "pace": 1, "lanes": 1},
        "tile": property(lambda self: (self.rows, self.cols)),
        "latency": property(lambda self: self.rows + self.extra),
        "interval": property(lambda self: self.pace),
        "resources": lambda self: {"dsps": self.rows * self.cols},
        "multiply": multiply,
    }
    kept = {name: value for name, value in (members | changes).items() if value is not None}
    return plugin.atom(type("Plain", (plugin.ProductAtom,), kept))


ORDERS = "preloaded", "skewed", "streamed"


@pytest.mark.parametrize("order", ORDERS)
def test_check_atom_finds_a_wrong_latency_and_a_wrong_value(order):
    assert plugin.check_atom(plain_array(order), samples=60)
    late = plugin.check_atom(plain_array(order, late=2), samples=60)
    assert late.failure.endswith("its results take 6 cycles, but its latency is 4")
    # It drops the ninth bit, which only an operand with a zero point needs.
    wrong = plugin.check_atom(plain_array(order, flaw=lambda x: x[:8].as_signed()), samples=60)
    assert not wrong and "the gateware gives" in wrong.failure and "the tile [[" in wrong.failure


def test_check_atom_finds_an_interval_that_is_too_short():
    kind = runpy.run_path(str(EXAMPLES / "bit_serial.py"))["BitSerial"]
    assert plugin.check_atom(kind(5, 2), samples=40)
    hasty = plugin.atom(type("Hasty", (kind,), {"KIND": "hasty", "interval": 8}))
    assert "results are wrong" in plugin.check_atom(hasty(5, 2), samples=40).failure


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tile": None}, "it lacks tile"),
        ({"tile": 4}, r"its tile must be \(rows, cols\)"),
        ({"tile": (4, 1000)}, "its tile: cols"),
        ({"WEIGHTS": "backwards"}, "order of weights 'backwards'"),
        ({"WEIGHTS": "skewed", "latency": 1}, "its last weights come 2 cycles after a vector"),
        ({"lanes": 4}, "cannot share 2 cols evenly among 4 lanes"),
        ({"bits": 9}, "`bits` is a member of ProductAtom"),
        ({"pack": lambda self: 0}, "`pack` is a member of ProductAtom"),
        ({"VERILOG": ["absent.v"]}, "absent.v"),
        ({"VERILOG": "tile.v"}, "VERILOG must be a list"),
    ],
)
def test_a_wrong_declaration_is_refused_as_it_loads(changes, message):
    with pytest.raises(cd.InputError, match=message):
        plain_array("preloaded", **changes)
    assert "plain" not in KINDS


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_mappings_onto_any_array_are_bit_exact_and_cycle_exact(simulator, seed):
    rng, order = np.random.default_rng(seed), ORDERS[seed % 3]
    rows, cols = pick(rng, [1, 2, 5, 8]), 1 if order == "streamed" else pick(rng, [1, 3, 4, 8])
    pace, lanes = pick(rng, [1, 2, 3, 7]), pick(rng, [n for n in (1, 2, 4) if cols % n == 0])
    atom = plain_array(order)(rows, cols, pace + int(rng.integers(3)), pace, lanes)
    hardware, calls = Hardware((atom, Vector(1)), Scratchpads(1024, 512, 64), Bus(8, 7, 24)), 0
    for _ in range(10):
        workload = any_workload(rng)
        samples, plan = random_samples(rng, workload), random_plan(rng, workload, hardware)
        result = verify(workload, plan, samples, simulator=simulator.NAME)
        assert result.failure is None and result.simulated_cycles == outline(plan).cycles, atom
        calls += sum(isinstance(step, AtomStep) and step.unit == "plain0" for step in plan.steps)
    assert calls >= 5


def test_faults_in_an_arrays_code_are_named():
    def raises(self, m, inputs):
        return [1 // 0]

    with pytest.raises(cd.InputError, match=r"ZeroDivisionError.*test_product_atoms.py: line \d+"):
        plugin.check_atom(plain_array("streamed", multiply=raises))
    with pytest.raises(cd.InputError, match="plain must give a list"):
        plugin.check_atom(plain_array("streamed", multiply=lambda self, m, inputs: inputs.x[0]))


@pytest.mark.parametrize(
    ("file", "right", "wrong", "message"),
    [
        ("mac_tile.v", "module mac_tile", "module top", "line 9: a module of ours is called top"),
        ("mac_tile.v", "`default_nettype none", '`include "x.vh"', "line 7: `include is not"),
        ("mac_tile.v", "held = 0;", "held = ;", "mac_tile.v:24"),
        ("verilog_tile.py", '("mac_tile.v",)', "()", "instantiates mac_tile, but its VERILOG"),
    ],
)
def test_faults_in_an_arrays_verilog_are_named(file, right, wrong, message, simulator, tmp_path):
    for name in ("verilog_tile.py", "mac_tile.v"):
        text = (EXAMPLES / name).read_text()
        (tmp_path / name).write_text(text.replace(right, wrong) if name == file else text)
    with pytest.raises(CodesignError, match=message):
        plugin.load(tmp_path / "verilog_tile.py")
        plugin.check_atom(KINDS["verilog_tile"](2, 2))


def example_design(kind, tmp_path, folder=EXAMPLES, workload="example:convnet"):
    plugin.load(folder / f"{kind}.py")
    (atoms := tmp_path / "atoms.toml").write_text(
        f"[[{kind}]]\nrows = 4\ncols = 4\n{SMALL_MEMORIES}"
    )
    design = cd.explore(workload, atoms=atoms).fastest()
    assert design.figures["atoms"].startswith(kind) and not design.figures["host_macs"]
    return design


@pytest.mark.parametrize("kind", ["bit_serial", "verilog_tile"])
def test_an_example_joins_the_default_library_and_its_array_is_right(kind, icarus, monkeypatch):
    monkeypatch.setattr("codesign.toolflow.verify.simulators.Verilator.find", lambda: None)
    plugin.load(EXAMPLES / f"{kind}.py")
    assert plugin.check_atom(KINDS[kind](3, 2), samples=50)
    front = cd.explore("example:vecmat32", all=True, max={"macs": 32})
    assert any(atoms.startswith(kind) for atoms in front.table.atoms)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bit_serial", "verilog_tile"])
def test_an_example_runs_a_convolutional_network_exactly(kind, simulator, tmp_path):
    design = example_design(kind, tmp_path)
    assert plugin.check_atom(KINDS[kind], samples=50)
    result = design.verify()
    assert result.passed and result.simulated_cycles == design.figures["accel_cycles"]


def test_the_bundle_has_the_verilog_file_as_it_is_now(icarus, tmp_path):
    for name in ("verilog_tile.py", "mac_tile.v"):
        shutil.copy(EXAMPLES / name, tmp_path)
    design = example_design("verilog_tile", tmp_path, tmp_path, "example:vecmat32")
    assert design.verify(simulator="icarus").passed
    with pytest.raises(cd.InputError, match="Amaranth's simulator reads no Verilog"):
        design.verify(simulator="amaranth")

    source = tmp_path / "mac_tile.v"
    source.write_text(source.read_text().replace("total + products", "total - products"))
    design.build(tmp_path / "bundle")
    assert source.read_text() in (tmp_path / "bundle" / "accelerator.v").read_text()
    assert not design.verify(simulator="icarus").passed


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dsps"), [("bit_serial", 4), ("verilog_tile", 4 + 16)])
def test_synthesis_counts_an_examples_array(kind, dsps, tmp_path):
    """The requantiser has four DSP blocks of its own."""
    design = example_design(kind, tmp_path)
    real = design.synth()
    assert real.dsps == design.figures["dsps"] == dsps
    assert real.luts == pytest.approx(design.figures["luts"], rel=0.15)
