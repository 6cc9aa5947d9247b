"""The DRAM model's own laws. tests/toolflow/test_systems.py holds it against a real controller."""

from dataclasses import replace

import numpy as np
import pytest

import codesign as cd
from codesign.hardware.fpga.bus import Bus, Dram
from codesign.schedule.dram import port_cycles
from codesign.schedule.plan import Plan
from codesign.schedule.program import compile_program, outline
from codesign.schedule.table import Transfer
from codesign.search import exploration
from tests.support.cases import any_plan

LOSSES = {"row_cycles": 9, "seek_cycles": 4, "refresh_cycles": 30, "turnaround_cycles": 8}


def lossless(latency):
    return Dram(1024, 0, 0, 400, 0, 0, latency, burst_beats=256, outstanding_reads=1024)


def on_dram(plan, **figures):
    bus = plan.hardware.bus
    dram = replace(lossless(bus.latency), **figures)
    hardware = replace(plan.hardware, bus=replace(bus, dram=dram))
    return Plan(plan.mapping, hardware, resident=plan.resident)


@pytest.mark.parametrize("seed", range(8))
def test_an_outline_takes_as_long_as_its_program_which_is_the_same_on_any_memory(seed):
    _, plan = any_plan(seed)
    slowed = on_dram(plan, **LOSSES)
    ideal, program = compile_program(plan), compile_program(slowed)
    assert program.image.contents == ideal.image.contents
    assert outline(slowed).cycles == program.cycles >= ideal.cycles


@pytest.mark.parametrize("seed", range(8))
def test_a_lossless_dram_differs_from_an_ideal_memory_only_by_sharing_its_port(seed):
    _, plan = any_plan(seed)
    ideal, shared = outline(plan), outline(on_dram(plan))
    beats = sum(each.timing.bus_bytes for each in ideal.first_launches) // plan.hardware.bus.bytes
    assert max(ideal.cycles, beats) <= shared.cycles <= ideal.cycles + beats


def test_a_transfer_pays_for_rows_refresh_and_short_bursts():
    dram = replace(lossless(40), **LOSSES | {"refresh_cycles": 80}, outstanding_reads=8)
    bus, beats = Bus(4, 40, 32, dram), np.array([1024, 64, 64])
    shapes = Transfer(0, 0, rows=np.array([1, 64, 64]), stride=np.array([0, 16, 4096]))
    wanted = [1024 + 4 + 4 * 9, 64 * 5 + 4 + 63 / 64 * 9, 64 * 5 + 4 + 63 * 9]
    assert np.allclose(port_cycles(beats, shapes, bus, reads=True), np.array(wanted) * 1.25)


def test_the_search_cost_sees_a_drams_bandwidth(tmp_path, monkeypatch):
    points, front_of = [], exploration.front_of

    def spy(request, timed, left_out):
        points.extend(point for point in timed if point.hardware)
        return front_of(request, timed, left_out)

    monkeypatch.setattr(exploration, "front_of", spy)
    graph = cd.Graph()
    graph.output("y", graph.input("x", (4, 256)) @ graph.constant(np.ones((256, 256)), "int8"))
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 8\ncols = 8")
    slow = tmp_path / "slow.toml"
    slow.write_text('base = "arty-a7-100"\n[dram]\nrefresh_cycles = 700')
    cd.explore(graph.workload(), atoms=atoms, target=slow)
    assert points
    for point in points:
        assert point.figures["accel_cycles"] > 256 * 256 / 16 * 782 / (782 - 700)
        assert point.estimate == pytest.approx(point.figures["latency_cycles"], rel=0.2)
