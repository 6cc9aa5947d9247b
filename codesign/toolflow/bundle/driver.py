"""The C driver: the host's operations and the accelerator's launches, in order."""

import re
from collections.abc import Iterable, Iterator, Mapping

from codesign.base.numbers import round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.registers import Command, Register, Status
from codesign.ir.dtypes import Spec, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.kernels.indexed import Einsum, Recode
from codesign.ir.sparse.tensor import VALUES, SparseSpec, format_of, parts_of
from codesign.schedule.image import CACHE_LINE
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program, Stored
from codesign.schedule.scheduler import Launch
from codesign.schedule.steps import HOST, Step, unit_of
from codesign.software.ccode.elements import C_TYPES
from codesign.software.ccode.host import host_function
from codesign.software.ccode.prelude import integer_helpers, prelude
from codesign.software.streams.kernel import driver_function, helpers
from codesign.toolflow.bundle.template import filled

_CALLED, _DEFINED = re.compile(r"(\w+) ?\("), re.compile(r"^static [\w ]+ (\w+)\(", re.MULTILINE)
_KEYWORDS = {"for", "if", "return", "sizeof", "switch", "while"}


def driver_files(plan: Plan, program: Program, design: str) -> dict[str, str]:
    hosted = [
        s for s in plan.steps if unit_of(s) == HOST and s.results[0] not in plan.mapping.laid_out
    ]
    streams = helpers() * any(isinstance(step.kernel, Einsum) for step in hosted)
    functions = "".join(map(_host_function, hosted, range(len(hosted))))
    defines = _defines(plan.hardware, program)
    header = "\n".join(f"#define ACCELERATOR_{name} {value}" for name, value in defines.items())
    files = {
        "driver/accelerator.h": filled("accelerator.h", design=design, defines=header),
        "driver/accelerator.c": filled(
            "accelerator.c",
            design=design,
            prelude=_prelude(functions, streams),
            host_operations=functions,
            phases="\n".join(_phases(plan, program)),
        ),
    }
    if plan.hardware:
        places = {"inputs": _places(program.inputs), "outputs": _places(program.outputs)}
        files["driver/simulate.cpp"] = filled("simulate.cpp", **places)
    return files


def _places(tensors: Mapping[str, Stored]) -> str:
    pairs = [f"{{{each.offset}, {each.spec.bytes}}}" for each in tensors.values()]
    return ", ".join(pairs or ["{0, 0}"])


def _defines(hardware: Hardware | None, program: Program) -> dict[str, str]:
    defines = {"MEMORY_BYTES": f"{program.image.size}u", "ALIGNMENT": f"{program.image.word}u"}
    defines["CACHE_LINE"] = f"{CACHE_LINE}u"
    for side, tensors in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        for number, (offset, spec) in enumerate(tensors.values()):
            defines[f"{side}{number}_OFFSET"] = f"{offset}u /* {spec} */"
            defines[f"{side}{number}_BYTES"] = f"{spec.bytes}u"
            for name, part in spec.parts.items() if isinstance(spec, SparseSpec) else ():
                place = f"{offset + part.offset}u /* {part.dtype}[{part.length}] */"
                defines[f"{side}{number}_{name.upper()}_OFFSET"] = place
    defines["STARTS"] = str(len(program.launches))
    longest = max((launch.timing.cycles for launch in program.first_launches), default=0)
    # A poll takes at least two cycles.
    defines["AMPLE_POLLS"] = f"{min(longest + 1000, 2**32 - 1)}u /* twice the longest start */"
    if preload := program.preload:
        defines |= {"PRELOAD": f"{preload.entry}u", "PRELOAD_BYTES": f"{preload.entry_bytes}u"}
    if hardware:
        defines["IDENTITY"] = f"{hardware.identity:#010x}u"
        defines["LAST_ADDRESS"] = f"{2**hardware.bus.address_bits - 1:#x}ull"
        for table in (Register, Command, Status):
            prefix = table.__name__.upper()
            defines |= {f"{prefix}_{entry.name}": f"{entry.value:#04x}u" for entry in table}
    return defines


def _host_function(step: Step, number: int) -> str:
    name, result = f"host{number}", step.result_specs[0]
    if isinstance(step.kernel, Einsum):
        return "\n" + driver_function(name, step.kernel, step.specs, result)
    if isinstance(step.kernel, Recode):
        return _recoding(name, step.kernel, step.specs[0], result)
    return "\n".join(["", f"/* {kernel_name(step.kernel)} */", *host_function(name, step), ""])


def _prelude(functions: str, streams: str) -> str:
    """Return the helpers that the host's functions need. Only floats bring in math.h."""
    on_integers = integer_helpers() + streams
    code = re.sub(r"/\*.*?\*/", "", functions, flags=re.DOTALL)
    # A plugin's kernel may call anything, so whatever is not known to need no math.h does.
    unknown = set(_CALLED.findall(code)) - set(_CALLED.findall(on_integers)) - _KEYWORDS
    if unknown - set(_DEFINED.findall(code)) or re.search(r"\b(float|double)\b", code):
        return f"#include <math.h>\n\n{prelude()}{streams}"
    return on_integers if functions else ""


def _recoding(name: str, kernel: Recode, x: Spec, y: Spec) -> str:
    """Return a C function that recodes the values. A change of format is made with the image."""
    require(format_of(x) == format_of(y), "a driver can change the format only of an input")
    source, result, step = parts_of(x)[VALUES], parts_of(y)[VALUES], f"(float){kernel.step!r}"
    value = f"((const {C_TYPES[x.dtype]}*)((const char*)x + {source.offset}))[i]"
    if x.dtype != "float32" and y.dtype == "float32":
        value = f"(float){value} * {step}"
    elif x.dtype == "float32" and y.dtype != "float32":
        low, high = limits(y.dtype)
        value = f"encode({value} / {step}, 0, {low}LL, {high}LL)"
    index = "int" if result.length < 2**31 else "wide"
    return (
        f"\nstatic void {name}(const void* x, void* y) {{\n"
        f"  for ({index} i = 0; i < {result.length}; ++i)\n"
        f"    (({C_TYPES[y.dtype]}*)((char*)y + {result.offset}))[i] = {value};\n}}\n"
    )


def _phases(plan: Plan, program: Program) -> Iterator[str]:
    """Yield the statements of `accelerator_run`: each phase, and the cache's upkeep around it.

    What the host wrote is flushed before the next launch. What the accelerator wrote is
    invalidated before the host first reads it.
    """
    made = (tensor for step in plan.steps if unit_of(step) != HOST for tensor in step.results)
    stale = {program.image.tensor(tensor) for tensor in made if program.image.has(tensor)}
    # The caller may have written over the last outputs, and those lines must not be evicted
    # onto the new ones.
    dirty = [*program.inputs.values(), *(t for t in program.outputs.values() if t.offset in stale)]

    def invalidated(tensors: Iterable[Stored]) -> list[str]:
        due = [tensor for tensor in tensors if tensor.offset in stale]
        stale.difference_update(tensor.offset for tensor in due)
        return _by_range("INVALIDATE", due)

    hosted, conversions = 0, {step.operation for step in plan.steps if plan.converts(step)}
    for phase in program.phases:
        if isinstance(phase, Launch):
            yield from _by_range("FLUSH", dirty)
            dirty.clear()
            call = f"start(device, counters, {phase.entry}u, {phase.entry_bytes}u)"
            yield f"  if ((result = {call}) != ACCELERATOR_OK) return result;"
            continue
        yield from invalidated(phase.operands)
        tensors = (*phase.operands, *phase.results)
        pointers = (f"({C_TYPES[spec.dtype]} *)(memory + {offset}u)" for offset, spec in tensors)
        call = f"host{hosted}({', '.join(pointers)})"
        yield f"  ACCELERATOR_CONVERT({call});" if phase.operation in conversions else f"  {call};"
        dirty += phase.results
        hosted += 1
    yield from invalidated(program.outputs.values())


def _by_range(action: str, tensors: Iterable[Stored]) -> list[str]:
    """Return a call of the macro `ACCELERATOR_<action>` on the cache lines of each tensor."""
    ranges = {(offset, round_up(spec.bytes, CACHE_LINE)) for offset, spec in tensors}
    return [f"  ACCELERATOR_{action}(memory + {at}u, {size}u);" for at, size in sorted(ranges)]
