"""The files that `build` writes."""

from typing import Any

from codesign.base.files import json_bytes
from codesign.machine.isa import Register
from codesign.rtl.generate import TOP, accelerator_verilog
from codesign.schedule.loops import blocks, schedule_text
from codesign.schedule.plan import Plan
from codesign.schedule.program import HostCall, Start, Stored, compile_program

FORMAT = 1


def bundle(plan: Plan, design_id: str) -> dict[str, bytes]:
    """Contents by file name. An all-software design has no Verilog."""
    program = compile_program(plan, blocks)
    manifest = {
        "format": FORMAT,
        "design": design_id,
        "image": {
            "file": "memory.bin",
            "bytes": program.image.size,
            "alignment": program.image.word,
        },
        "registers": {register.name: register.value for register in Register}
        if plan.hardware
        else {},
        "inputs": {name: _tensor(stored) for name, stored in program.inputs.items()},
        "outputs": {name: _tensor(stored) for name, stored in program.outputs.items()},
        "phases": [_phase(phase) for phase in program.phases],
    }
    verilog = {f"{TOP}.v": accelerator_verilog(plan.hardware).encode()} if plan.hardware else {}
    return verilog | {
        "memory.bin": bytes(program.image.contents()),
        "schedule.txt": schedule_text(plan).encode(),
        "program.json": json_bytes(manifest),
    }


def _tensor(stored: Stored) -> dict[str, Any]:
    return {"offset": stored.offset, "shape": list(stored.spec.shape), "dtype": stored.spec.dtype}


def _phase(phase: HostCall | Start) -> dict[str, Any]:
    if isinstance(phase, Start):
        return {
            "on": "accelerator",
            "operations": list(phase.names),
            "entry": phase.entry,
            "entry_bytes": phase.entry_bytes,
            "cycles": phase.timing.cycles,
        }
    return {
        "on": "host",
        "operations": [phase.name],
        "kernel": phase.kernel.NAME,
        "params": phase.kernel.params(),
        "operands": list(map(_tensor, phase.operands)),
        "results": list(map(_tensor, phase.results)),
    }
