from collections import deque

import cocotb
import numpy as np
import pytest

from codesign.hardware.isa import READ_LATENCY
from codesign.hardware.memory import Memory, Port
from codesign.rtl.scratchpad import Scratchpad
from sim.bench import cycle, launch, pack, parameters, start


def ports(reads, writes):
    return tuple(Port("", "", n, writes=own is writes) for own in (writes, reads) for n in own)


MEMORIES = {
    "two banks": Memory("activations", 2, 64, ports=ports((8, 3), (8, 4))),
    "four banks": Memory("activations", 4, 32, ports=ports((8, 3, 1, 4), (8, 4, 2))),
    "table": Memory("biases", 1, 128, (32,), ports=ports((4, 16), (8,))),
}


@cocotb.test()
async def behaves_as_an_array_of_bytes(dut):
    """Every cycle, each bank serves one reader and one writer, drawn at random."""
    rng, memory = np.random.default_rng(0), MEMORIES[parameters()["memory"]]
    ports = {"write": memory.writers, "read": memory.readers}
    enables = [f"{side}{index}_en" for side in ports for index in range(len(ports[side]))]
    await start(dut, *enables)
    model = np.zeros((memory.banks, memory.bank_bytes), np.uint8)
    landing, expected = deque([[], []]), deque([[]] * (READ_LATENCY - 1))
    for _ in range(1500):
        for bank, places, data in landing.popleft():
            model[bank, places] = data
        inputs, writes, reads = dict.fromkeys(enables, 0), [], []
        for side, widths in ports.items():
            for bank, index in zip(
                rng.permutation(memory.banks), rng.permutation(len(widths)), strict=False
            ):
                name, width = f"{side}{index}", widths[index]
                address = rng.integers(memory.bank_bytes)
                address -= address % width * memory.aligned
                places = (address + np.arange(width)) % memory.bank_bytes
                inputs |= {f"{name}_en": 1, f"{name}_bank": bank, f"{name}_addr": address}
                if side == "read":
                    reads.append((name, pack(model[bank, places], 8)))
                else:
                    data, mask = (
                        rng.integers(256, size=width),
                        (rng.random(width) < 0.7) | memory.aligned,
                    )
                    inputs |= {f"{name}_data": pack(data, 8), f"{name}_mask": pack(mask, 1)}
                    writes.append((bank, places[mask], data[mask]))
                    if memory.aligned:  # a table is read late, so a write lands at once
                        model[bank, places] = data
        landing.append([] if memory.aligned else writes)
        expected.append(reads)
        await cycle(dut, **inputs)
        for name, wanted in expected.popleft():
            assert getattr(dut, f"{name}_data").value.to_unsigned() == wanted


@pytest.mark.parametrize("memory", MEMORIES)
def test_scratchpad(simulator, tmp_path, memory):
    launch(simulator, Scratchpad(MEMORIES[memory]), "sim.test_scratchpad", tmp_path, memory=memory)
