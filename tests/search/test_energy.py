"""The counts behind the energy, against the gateware's own strobes."""

from collections import Counter

import numpy as np
import pytest
from amaranth.sim import Simulator

import codesign as cd
from codesign.atoms.product import engine
from codesign.hardware.tiling import Place, Staging
from codesign.schedule.loops import blocks
from codesign.schedule.steps import AtomStep
from tests.support.blocks import random_blocks
from tests.support.designs import extended, random_hardware, random_plan
from tests.support.workloads import any_workload


def strobes(atom, widths, fields, monkeypatch):
    """Of one instruction, in Amaranth's simulator."""
    made, real = [], engine.Loops
    monkeypatch.setattr(
        engine, "Loops", lambda *given, **more: made.append(real(*given, **more)) or made[-1]
    )
    simulator, counts = Simulator(dut := atom.gateware(widths)), Counter()
    monkeypatch.undo()

    async def bench(context):
        for name, value in fields.items():
            context.set(dut.instruction[name], int(value))
        await context.tick().repeat(4)
        context.set(dut.start, 1)
        await context.tick()
        context.set(dut.start, 0)
        while True:
            counts["activations"] += context.get(dut.activations.en)
            counts["weights"] += context.get(made[0].loading) if made else 0
            counts["results"] += (
                context.get(dut.results.en) * context.get(dut.results.mask).bit_count()
            )
            if context.get(dut.done):
                return
            await context.tick()

    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return +counts


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.slow) for s in range(3, 30))]
)
def test_an_atom_reads_and_writes_as_often_as_is_counted(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    hardware, checked = extended(random_hardware(rng, seed % 3), 8), set()
    for draw in (any_workload, random_blocks, any_workload, any_workload):
        for step in random_plan(rng, draw(rng), hardware).steps:
            if (
                not isinstance(step, AtomStep)
                or (key := (step.unit, step.job.head.NAME)) in checked
            ):
                continue
            job, atom, [*_, block] = step.job, hardware.atom(step.unit), blocks(step)
            (m, k, n), taps, at = map(len, block), step.tiling.taps, Place(0, 0, 64)
            if job.immediate is None and atom.cycles(job, m, k, n, taps, True) < 1500:
                fields = atom.instruction(job, block, Staging((at, at), at, 0, 0, at), taps)
                wanted = {
                    **atom.port_reads(job, m, k, n, taps),
                    "results": job.output.bytes(m * n),
                }
                assert strobes(atom, hardware.widths(atom), fields, monkeypatch) == wanted, key
                checked.add(key)
    assert len(checked) > 1


def test_each_cost_in_the_table_meets_its_own_count(tmp_path):
    graph = cd.Graph()
    graph.output("y", graph.input("x", (24, 16)) @ graph.constant(np.ones((16, 8)), "int8"))
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 8\ncols = 8")
    design = cd.explore(graph, atoms=atoms).fastest()
    row, [step] = design.figures, design._plan.steps
    calls = len(list(blocks(step)))
    assert step.tiling.sizes[1:] == (16, 8)
    counts = {
        "mac": 24 * 16 * 8,
        "wide_mac": 0,
        "result": 24 * 8,
        "sram_byte": 24 * 16 + calls * 16 * 8 + 24 * 8 * 4 + row["dram_bytes"],
        "dram_byte": row["dram_bytes"],
        "host_cycle": row["host_cycles"],
    }
    for name, count in counts.items():
        table = "".join(f"{key} = {10**6 * (key == name)}\n" for key in counts)
        (target := tmp_path / "target.toml").write_text(f"[energy]\n{table}")
        cd.explore(graph, hardware=design, target=target).save(tmp_path)
        stored = cd.load_front(tmp_path).fastest()
        assert stored.figures["energy_uj_estimate"] == count
        assert stored._target.energy.source == "the target's file"
