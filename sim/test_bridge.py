"""The accelerator's bridge, between a stalling AXI master and a model of LiteDRAM's native port."""

from collections import deque
from itertools import cycle as forever

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge
from cocotbext.axi import AxiBus, AxiMaster

from codesign.hardware.fpga.boards import BOARDS
from codesign.hardware.fpga.bus import Bus
from codesign.toolflow.boards.bridges import AcceleratorBridge
from sim.bench import launch, parameters, start

WORD, LATENCY, SIZE = 16, 9, 8192


async def native_port(dut, memory, rng):
    """Serve commands in order, with pauses. It takes and gives data without asking."""
    commands, reads, writing = deque(), deque([None] * LATENCY), None
    while True:
        await RisingEdge(dut.aclk)
        if writing is not None:
            data, mask = int(dut.port_wdata_data.value), int(dut.port_wdata_we.value)
            for lane in (lane for lane in range(WORD) if mask >> lane & 1):
                memory[writing + lane] = data >> 8 * lane & 255
        if dut.port_cmd_valid.value and dut.port_cmd_ready.value:
            commands.append((bool(dut.port_cmd_we.value), int(dut.port_cmd_addr.value) * WORD))
        is_write, at = commands.popleft() if commands and rng.random() < 0.8 else (False, None)
        writing = at if is_write else None
        reads.append(None if is_write or at is None else bytes(memory[at : at + WORD]))
        read = reads.popleft()
        dut.port_cmd_ready.value = int(len(commands) < 8 and rng.random() < 0.9)
        dut.port_wdata_ready.value = int(is_write)
        dut.port_rdata_valid.value = int(read is not None)
        dut.port_rdata_data.value = int.from_bytes(read or rng.bytes(WORD), "little")


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def behaves_as_a_memory(dut):
    """Reads of one half go on while the other half is written."""
    rng = np.random.default_rng(parameters()["bus"])
    ports = ("port_cmd_ready", "port_wdata_ready", "port_rdata_valid", "port_rdata_data")
    await start(dut, *ports, "axi_awvalid", "axi_wvalid", "axi_arvalid", "axi_rready", "axi_bready")
    master = AxiMaster(AxiBus.from_prefix(dut, "axi"), dut.aclk)
    stalls = [*(rng.random(97) < 0.3), *[True] * 60]
    for channel in (master.read_if.r_channel, master.write_if.w_channel, master.write_if.b_channel):
        channel.set_pause_generator(forever(stalls))
    memory = bytearray(rng.bytes(SIZE))
    wanted = bytearray(memory)
    cocotb.start_soon(native_port(dut, memory, rng))
    for turn in range(12):
        (to, source), (length, count) = rng.integers(3000, size=2), rng.integers(1, 1000, size=2)
        to, source = int(to + turn % 2 * SIZE // 2), int(source + (turn + 1) % 2 * SIZE // 2)
        wanted[to : to + length] = content = rng.bytes(length)
        reading = cocotb.start_soon(master.read(source, int(count), arid=0))
        await master.write(to, content, awid=0)
        assert memory == wanted
        assert (await reading).data == wanted[source : source + count]


@pytest.mark.parametrize("bus", [4, pytest.param(16, marks=pytest.mark.slow)])
def test_bridge(icarus, bus, tmp_path):
    bridge = AcceleratorBridge(Bus(bus, 18, 28), BOARDS["arty"])
    launch(icarus, bridge, "sim.test_bridge", tmp_path, bus=bus)
