"""The whole accelerator on cocotbext-axi's models, which check the protocol and can stall."""

import logging
from itertools import count

import cocotb
import numpy as np
from cocotb.triggers import RisingEdge, with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam

import codesign as cd
from codesign.machine.registers import Register, Status
from codesign.rtl.accelerator import Accelerator
from codesign.schedule.program import compile_program
from sim.bench import launch, parameters, start

# Bursts must split where the image straddles a 4 KiB page.
BASE = 0x1F40
LIBRARY = "[[systolic]]\nrows = 8\ncols = 8\n[scratchpad]\nactivations = 2048\nweights = 16384"


@cocotb.test()
@cocotb.parametrize(stalls=[0.0, 0.6])
async def values_survive_stalls_on_every_channel(dut, stalls):
    rng, design = np.random.default_rng(0), cd.load_design(parameters()["design"])
    logging.getLogger("cocotb.block").setLevel(logging.WARNING)
    clocking = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), size=2**20, **clocking)
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), **clocking)
    for side in (ram, host):
        for interface, names in ((side.write_if, ("aw", "w", "b")), (side.read_if, ("ar", "r"))):
            for name in names:
                channel = getattr(interface, f"{name}_channel")
                channel.set_pause_generator(rng.random() < stalls for _ in count())
    await start(dut)

    program = compile_program(design._plan)
    [run], [x], [y] = program.phases, program.inputs.values(), program.outputs.values()
    ram.write(BASE, program.image.contents())
    settings = {
        Register.BASE_LOW: BASE,
        Register.ENTRY: run.entry,
        Register.ENTRY_BYTES: run.entry_bytes,
    }
    for register, value in settings.items():
        await host.write_dword(register, value)
        assert await host.read_dword(register) == value

    for _ in range(2):
        sample = rng.integers(-128, 128, x.spec.shape, np.int8)
        ram.write(BASE + x.offset, sample.tobytes())
        await host.write_dword(Register.CONTROL, 1)
        await host.write_dword(Register.BASE_LOW, 0)  # ignored while it runs
        assert await host.read_dword(Register.STATUS) == Status.BUSY
        await with_timeout(RisingEdge(dut.irq), 2, "ms")
        assert (
            ram.read(BASE + y.offset, y.spec.bytes)
            == design._source.workload.evaluate(sample).tobytes()
        )
        assert await host.read_dword(Register.STATUS) == Status.DONE
        assert await host.read_dword(Register.CYCLES) > design._source.workload.macs / 64
        await host.write_dword(Register.STATUS, int(Status.DONE))
        assert await host.read_dword(Register.STATUS) == 0


def test_bus(simulator, tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text(LIBRARY)
    front = cd.explore("example:mlp", atoms=atoms)
    front.save(tmp_path)
    design = tmp_path / "designs" / f"{front.fastest().id}.json"
    launch(
        simulator,
        Accelerator(front.fastest()._plan.hardware),
        "sim.test_bus",
        tmp_path,
        design=str(design),
    )
