"""The testbench and the self-test: one seeded sample, and the memory that it must leave."""

import zlib
from collections.abc import Iterator

from amaranth.lib.wiring import Out

from codesign.base.numbers import ceil_log2
from codesign.hardware.accelerator import Hardware
from codesign.hardware.registers import Command, Register, Status
from codesign.ir.samples import Samples
from codesign.ir.sparse.tensor import parts_of
from codesign.rtl.ports import axi_lite_master, axi_master
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program
from codesign.schedule.steps import HOST, unit_of
from codesign.toolflow.bundle.template import filled
from codesign.toolflow.verify.driver import HANDSHAKE_LIMIT, STALE, cycle_limit
from codesign.toolflow.verify.memory_model import MemoryModel
from codesign.toolflow.verify.testbench import image_text, wiring


def self_test_files(plan: Plan, program: Program, hardware: Hardware) -> dict[str, str]:
    bus = hardware.bus
    before, after, written = _memories(plan, program)
    steps = [*_steps(program, hardware), ("CHECKSUM", Register.CONTROL, zlib.crc32(after))]
    labels = [*map(str, range(len(steps) - 1)), "default"]
    words = program.image.size // bus.bytes
    sizes = {
        "words": words,
        "word_bytes": bus.bytes,
        "last_data_bit": 8 * bus.bytes - 1,
        "last_index_bit": max(ceil_log2(words), 1) - 1,
    }
    table = (
        f"    {label}: {{action, offset, value}} = {{{action}, 8'h{offset:02x}, 32'd{value}}};"
        for label, (action, offset, value) in zip(labels, steps, strict=True)
    )
    memory = axi_master(bus.address_bits, bus.bytes).members
    outputs = [f"m_axi_{n}" for n, port in memory.items() if port.flow == Out]
    outputs += [f"s_axi_{n}" for n, port in axi_lite_master().members.items() if port.flow != Out]
    results = (
        f"@{span.start // bus.bytes:x}\n{image_text(after[span], bus.bytes)}" for span in written
    )
    return {
        "sim/system.v": filled("system.v", **sizes, **wiring(MemoryModel(bus, words))),
        "sim/self_test.v": filled(
            "self_test.v", **sizes, steps="\n".join(table), last_step_bit=len(steps).bit_length()
        ),
        "sim/testbench.v": filled(
            "testbench.v",
            **sizes,
            outputs=",\n".join(f"    test.chip.{name}" for name in [*outputs, "irq"]),
            cycles=program.cycles,
            cycle_limit=sum(map(cycle_limit, program.first_launches)) + HANDSHAKE_LIMIT + words,
        ),
        "sim/memory.hex": image_text(before, bus.bytes),
        "sim/results.hex": "".join(results),
        "sim/lint.vlt": filled("lint.vlt"),
    }


def _memories(plan: Plan, program: Program) -> tuple[bytes, bytes, list[slice]]:
    """Return the image before and after the accelerator's launches, and the words they write."""
    image = program.image
    [sample] = Samples.of(None, plan.mapping.inputs)
    values = plan.mapping.trace(sample)
    before, after, written = bytearray(image.contents), bytearray(image.contents), []
    given = [(tensor, False) for tensor in plan.inputs.values()]
    made = [(tensor, unit_of(step) != HOST) for step in plan.steps for tensor in step.results]
    for tensor, accelerated in (each for each in given + made if image.has(each[0])):
        first, content = image.tensor(tensor), values[tensor].tobytes()
        for part in parts_of(plan.mapping.spec(tensor)).values():
            own = content[part.offset :][: part.length * part.item]
            span = slice(first + part.offset, first + part.offset + len(own))
            after[span] = own
            before[span] = bytes([STALE]) * len(own) if accelerated else own
            written += [slice(span.start, span.stop + -span.stop % image.word)] * accelerated
    return bytes(before), bytes(after), written


def _steps(program: Program, hardware: Hardware) -> Iterator[tuple[str, int, int]]:
    yield "EXPECT", Register.IDENTITY, hardware.identity
    for launch in program.first_launches:
        yield "WRITE", Register.ENTRY, launch.entry
        yield "WRITE", Register.ENTRY_BYTES, launch.entry_bytes
        yield "WRITE", Register.CONTROL, Command.START.value
        yield "AWAIT", Register.STATUS, 0
        yield "EXPECT", Register.STATUS, Status.DONE.value
        yield "EXPECT", Register.CYCLES, launch.timing.cycles % 2**32
