import re

import numpy as np
import pytest

import codesign as cd
from codesign.rtl.generate import generate_verilog
from codesign.toolflow.verify import simulators
from tests.support.designs import constant

LIBRARY = """
systolic = {rows = 2, cols = 2}
scratchpad = {activations = 1024, weights = 512, channels = 64}
"""


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    """Two layers. Only the second has a ReLU, and the first's result never leaves the chip."""
    (atoms := tmp_path_factory.mktemp("atoms") / "atoms.toml").write_text(LIBRARY)
    rng, graph = np.random.default_rng(0), cd.Graph()
    hidden = graph.requantize(graph.input("x", (3, 9)) @ constant(graph, rng, (9, 8)), 0.003)
    graph.output("y", graph.relu(graph.requantize(hidden @ constant(graph, rng, (8, 5)), 0.005)))
    return cd.explore(graph, atoms=atoms).fastest()


@pytest.fixture(scope="module")
def verilog(design, tmp_path_factory):
    design.build(folder := tmp_path_factory.mktemp("build"))
    return (folder / "accelerator.v").read_text()


def edited(tmp_path, text, pattern, replacement):
    text, count = re.subn(pattern, replacement, text)
    assert count
    (path := tmp_path / "edited.v").write_text(text)
    return path


def test_the_verilog_repeats_and_names_no_path(design, verilog):
    assert generate_verilog(design._plan.hardware) == verilog
    assert not re.search(r"\w/\w+/\w|\.py", verilog)


@pytest.mark.parametrize(
    "name", [pytest.param("verilator", marks=pytest.mark.slow), "icarus", "amaranth"]
)
def test_each_simulator_agrees_and_writes_a_trace(design, tmp_path, request, name):
    if (
        name != "amaranth"
        and name != request.getfixturevalue("icarus" if name == "icarus" else "simulator").NAME
    ):
        pytest.skip(f"no {name}")
    result = design.verify(simulator=name, waves=tmp_path / "trace.vcd")
    assert (result.passed, result.simulator) == (True, name)
    assert result.simulated_cycles == design.figures["accel_cycles"]
    assert "araddr" in (tmp_path / "trace.vcd").read_text()


def test_the_fall_backs_go_in_order_and_say_so(design, icarus, monkeypatch, capsys, tmp_path):
    for missing, used in ((simulators.Verilator, "icarus"), (simulators.Icarus, "amaranth")):
        monkeypatch.setattr(missing, "find", lambda: None)
        assert design.verify().simulator == used
        assert f"simulating with {used}" in capsys.readouterr().err
    with pytest.raises(cd.ToolError, match="install Verilator"):
        design.verify(rtl=tmp_path / "any.v")


def test_a_second_run_builds_nothing(design, icarus, monkeypatch):
    design.verify(simulator="icarus")
    monkeypatch.setattr(simulators.Icarus, "_compile", None)
    monkeypatch.setattr("codesign.rtl.generate.generate_verilog", None)
    assert design.verify(simulator="icarus").passed


def test_a_mismatch_names_the_first_wrong_operation_and_element(design, verilog, icarus, tmp_path):
    rtl = edited(tmp_path, verilog, r"(?m)^(\s*assign .*?) \* ", r"\1 + ")
    result = design.verify(rtl=rtl, simulator="icarus")
    assert not result.passed and result.mismatches
    assert re.search(
        r"first wrong operation is matmul_0: element \[0, 0\] is -?\d+, not", result.failure
    )


def test_a_hang_ends_on_the_cycle_limit(design, verilog, icarus, tmp_path):
    rtl = edited(
        tmp_path, verilog, r"\.m_axi__bvalid\(|\.bvalid\((?=m_axi_bvalid)", r"\g<0>1'b0 & "
    )
    result = design.verify(rtl=rtl, simulator="icarus")
    assert not result.passed and "hung: no interrupt within" in result.failure
    assert result.simulated_cycles > result.predicted_cycles


def test_right_values_in_the_wrong_time_fail(design, icarus, monkeypatch):
    monkeypatch.setattr("codesign.schedule.timing.BOOT_START", 4)
    result = design.verify(simulator="icarus")
    assert (result.passed, result.mismatches) == (False, 0)
    assert result.predicted_cycles == result.simulated_cycles + 1


def test_verilog_that_does_not_compile_is_bad_input(design, simulator, tmp_path):
    (rtl := tmp_path / "mine.v").write_text("module accelerator(;\n")
    with pytest.raises(cd.InputError, match=r"(?s)mine\.v: not a module.*its log is"):
        design.verify(rtl=rtl)
