"""`program.json`: where each tensor lies, and what runs when."""

from typing import Any

from codesign.base.files import json_bytes
from codesign.hardware.accelerator import Hardware
from codesign.hardware.registers import Register
from codesign.ir.loom import FORMAT as FORMAT_TAG
from codesign.ir.sparse.tags import format_tags
from codesign.ir.sparse.tensor import SparseSpec
from codesign.schedule.program import HostCall, Program, Stored
from codesign.schedule.scheduler import Launch

FORMAT = 1
MANIFEST = "program.json"


def manifest(program: Program, hardware: Hardware | None, design: str) -> bytes:
    image = program.image
    return json_bytes(
        {
            "format": FORMAT,
            "design": design,
            "image": {"file": "memory.bin", "bytes": image.size, "alignment": image.word},
            "registers": {each.name: each.value for each in Register} if hardware else {},
            "identity": hardware.identity if hardware else None,
            "inputs": {name: _tensor(stored) for name, stored in program.inputs.items()},
            "outputs": {name: _tensor(stored) for name, stored in program.outputs.items()},
            **({"preload": _phase(program.preload)} if program.preload else {}),
            "phases": [_phase(phase) for phase in program.phases],
        }
    )


def _tensor(stored: Stored) -> dict[str, Any]:
    offset, spec = stored
    entry = {"offset": offset, "shape": list(spec.shape), "dtype": spec.dtype}
    if isinstance(spec, SparseSpec):
        arrays = {k: p._replace(offset=offset + p.offset)._asdict() for k, p in spec.parts.items()}
        entry |= {"format": format_tags(spec)[FORMAT_TAG], "arrays": arrays}
    return entry


def _phase(phase: HostCall | Launch) -> dict[str, Any]:
    if isinstance(phase, Launch):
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
