"""Whole LiteX systems: the driver on a simulated processor and controller, and the projects."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

import codesign as cd
from codesign.base.tools import run_tool
from codesign.hardware.fpga.target import load_target
from codesign.ir.samples import Samples
from codesign.search.on_cpu import software_plan
from codesign.toolflow.boards import system
from codesign.toolflow.boards.litex_project.client import RUN, Board, BoardError, Monitor
from codesign.toolflow.boards.project import MEMORY_ADDRESS
from codesign.toolflow.boards.simulated import SimulatedSystem
from tests.support.fronts import ONE_ARRAY
from tests.support.kernel_cases import CASES, case
from tests.support.workloads import any_workload


def network():
    """Two layers for an array, with a pool between them that is left to the processor."""
    graph, rng = cd.Graph("network"), np.random.default_rng(0)
    x = graph.input("x", (1, 10, 10, 4))
    x = graph.conv(x, graph.constant(rng.integers(-9, 9, (3, 3, 4, 8)), "int8"), padding=[1] * 4)
    x = graph.reshape(graph.pool(graph.requantize(x, 0.02), "max", (2, 2)), (1, 200))
    graph.output("y", x @ graph.constant(rng.integers(-9, 9, (200, 30)), "int8"))
    return graph.workload()


def small_design(folder, board, bus=4, workload=None, **options):
    (atoms := folder / "atoms.toml").write_text(ONE_ARRAY.replace("bytes = 16", f"bytes = {bus}"))
    return cd.explore(workload or network(), atoms=atoms, target=board, **options).fastest()


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return small_design(tmp_path_factory.mktemp("ulx3s"), "ulx3s-85f")


@pytest.fixture
def inputs():
    return np.random.default_rng(1).integers(-128, 128, (2, 1, 10, 10, 4), np.int8)


def assert_true_to_its_prediction(result):
    assert result.failure is None
    assert result.simulated_cycles == pytest.approx(result.predicted_cycles, rel=0.05)
    assert result.system_cycles == pytest.approx(result.predicted_system_cycles, rel=0.10)


def test_a_design_and_its_client_work_on_the_simulated_board(litex, design, inputs, tmp_path, ask):
    """These share one test so that the system is compiled once, however tests are spread."""
    design.to_loom().save(path := tmp_path / "design.json")
    np.save(x := tmp_path / "x.npy", inputs)
    said = ask("verify", path, "--system", "--inputs", x, "--outputs", y := tmp_path / "y.npy")
    assert_true_to_its_prediction(result := SimpleNamespace(**said))
    assert np.array_equal(np.load(y), wanted := network().evaluate(inputs))
    assert result.system_cycles - result.simulated_cycles > 5000

    design.build(bundle := tmp_path / "a bundle")
    run_tool(["make", "build/driver.bin"], cwd=bundle / "board")
    simulated = SimulatedSystem(design._built, design._target, "the test")
    with simulated.started(100_000) as port:
        board = Board(port, bundle / "board")
        assert np.array_equal(board.run(inputs), wanted)
        assert np.array_equal(board.run({"x": inputs[1]}), wanted[1])
        assert board.cycles[0].accelerator == pytest.approx(result.simulated_cycles, rel=0.01)

        monitor, entry = Monitor(port), board._settings["driver_address"]
        monitor.write(MEMORY_ADDRESS, bytes(len((bundle / "memory.bin").read_bytes())))
        with pytest.raises(BoardError, match="illegal instruction"):
            monitor.call(entry, RUN, 0)
        with pytest.raises(BoardError, match="written at 0x0 are damaged"):
            monitor.write(0, b"the ROM keeps its own")


@pytest.mark.slow
def test_a_wrong_value_or_a_hang_fails(litex, design, inputs, monkeypatch):
    honest = system.driver_files

    def with_driver(old, new):
        def edited(*arguments):
            return {name: text.replace(old, new) for name, text in honest(*arguments).items()}

        monkeypatch.setattr(system, "driver_files", edited)
        return design.verify(inputs, system=True)

    assert "the output 'y' is wrong" in with_driver("if (x0 > sum0)", "if (x0 < sum0)").failure
    assert "hung" in with_driver("  host0(", "  __builtin_trap(); host0(").failure


@pytest.mark.slow
def test_the_clients_command_runs_over_a_terminal(litex, design, inputs, tmp_path):
    design.build(tmp_path)
    np.save(tmp_path / "x.npy", inputs)
    simulated, (near, far) = (
        SimulatedSystem(design._built, design._target, "the test"),
        os.openpty(),
    )
    with simulated.started(100_000) as port:
        relays = [
            subprocess.Popen(["cat"], stdin=source, stdout=sink)
            for source, sink in ((near, port._to), (port._from, near))
        ]
        try:
            files = f"INPUTS={tmp_path / 'x.npy'}", f"OUTPUTS={tmp_path / 'y.npy'}"
            said = run_tool(
                ["make", "run", f"PORT={os.ttyname(far)}", *files], cwd=tmp_path / "board"
            )
        finally:
            for relay in relays:
                relay.kill()
                relay.wait()
    assert said.count("of them the accelerator's") == 2
    assert np.array_equal(np.load(tmp_path / "y.npy"), network().evaluate(inputs))


@pytest.mark.slow
@pytest.mark.parametrize("bus", [4, 8, 16])
def test_each_bus_width_works_on_the_ddr3(litex, bus, inputs, tmp_path):
    design = small_design(tmp_path, "arty-a7-100", bus)
    assert_true_to_its_prediction(design.verify(inputs, system=True))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_other_workloads_are_right_on_built_hardware(litex, design, seed):
    workload = any_workload(np.random.default_rng(seed))
    *_, moved = cd.explore(workload, hardware=design, resident=seed % 4 == 3)
    result = moved.verify(system=True)
    assert result.failure is None
    # Images this small lie in rows that stay open, which the model does not know.
    assert 0.93 <= result.simulated_cycles / result.predicted_cycles <= 1.05


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_host_kernel_is_right_on_the_processor(litex, name):
    workload, _, inputs = case(name)
    samples, figures = Samples.of(inputs, workload.inputs), {"accel_cycles": 0, "latency_cycles": 0}
    target = load_target("ulx3s-85f")
    found = system.verify_on_system(workload, software_plan(workload), target, samples, figures)
    assert found.failure is None


@pytest.mark.slow
def test_a_compressed_result_is_right_on_the_processor(litex):
    rng = np.random.default_rng(0)
    matrix = csr_array(rng.integers(9, size=(20, 20), dtype=np.int8) * (rng.random((20, 20)) < 0.2))
    workload = cd.einsum("C(i,k) = A(i,j) * B(j,k)", {"A": matrix, "B": matrix})
    software = next(iter(cd.explore(workload, target="ulx3s-85f")))
    assert software._built is None and software.verify(system=True).failure is None


@pytest.mark.slow
@pytest.mark.parametrize("board", ["ulx3s-85f", "arty-a7-100"])
def test_a_boards_host_is_what_its_command_fits(litex, board, ask, tmp_path):
    ask("calibrate", "--system", "--target", board, "-o", tmp_path)
    fitted, stock = load_target(tmp_path / "target.toml"), load_target(board)
    assert replace(fitted, host=stock.host) == stock
    for kind in ("mac", "depthwise_mac", "requantize", "pool_sum"):
        assert dict(fitted.host.costs)[kind] == pytest.approx(dict(stock.host.costs)[kind], rel=0.1)
    assert fitted.host.start_cycles == pytest.approx(stock.host.start_cycles, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["ulx3s-85f", "arty-a7-100"])
def test_the_rest_of_the_system_fits_what_is_reserved(litex, board, tmp_path):
    design = small_design(tmp_path, board, load_target(board).bus.bytes)
    whole, alone = design.synth(system=True), design.synth()
    for name, reserved in design._target.reserved.items():
        assert 0.7 * reserved <= getattr(whole, name) - getattr(alone, name) <= reserved


@pytest.mark.slow
def test_the_ulx3s_project_makes_its_bitstream(litex, design, tmp_path):
    design.build(tmp_path)
    run_tool(["make"], cwd=tmp_path / "board")
    assert (tmp_path / "board/build/top.bit").stat().st_size > 100_000
    assert 'LOCATE COMP "wifi_gpio0"' in (tmp_path / "board/build/top.lpf").read_text()


@pytest.mark.slow
def test_the_arty_project_makes_all_that_vivado_reads(litex, tmp_path):
    small_design(tmp_path, "arty-a7-100", 16).build(tmp_path / "out")
    run_tool(["make", "build/top.v", "build/driver.bin"], cwd=tmp_path / "out/board")
    build = tmp_path / "out/board/build"
    script = (build / "top.tcl").read_text()
    read = [
        line.split()[-1].strip("{}") for line in script.splitlines() if line.startswith("read_")
    ]
    assert len(read) == 5 and all((build / name).exists() and "/" not in name for name in read)
    assert script.index("if {[get_property SLACK") < script.index("write_bitstream")
    assert "xc7a100tcsg324-1" in script and "ddram_dq" in (build / "top.xdc").read_text()


def test_a_missing_cross_compiler_names_its_package(design, ask, tmp_path, monkeypatch):
    design.to_loom().save(path := tmp_path / "design.json")
    monkeypatch.setenv("RISCV_CC", "no-such-compiler")
    assert "apt install gcc-riscv64-unknown-elf" in ask("verify", path, "--system", status=3)


@pytest.mark.parametrize(("target", "cause"), [("xc7", "is no board"), ("pynq-z2", "Zynq")])
def test_a_system_needs_a_litex_board(target, cause, tmp_path):
    design = small_design(tmp_path, target)
    for attempt in (design.verify, design.synth):
        with pytest.raises(cd.InputError, match=cause):
            attempt(system=True)


def test_the_projects_scripts_stand_alone(design, tmp_path):
    design.build(tmp_path)
    forbid = "import sys; sys.modules['codesign'] = None; import client, firmware, tensors"
    subprocess.run([sys.executable, "-c", forbid], cwd=tmp_path / "board", check=True)
