"""The C driver: the host's operations and the accelerator's starts, in order."""

from collections.abc import Iterator, Mapping

from codesign.bundle.template import filled
from codesign.ccode.elements import C_TYPES
from codesign.ccode.step import element_statements, parameters, prelude, row_statements
from codesign.ir.dtypes import Spec, limits
from codesign.ir.kernels.base import require
from codesign.ir.kernels.indexed import Einsum, Recode
from codesign.ir.sparse.tensor import VALUES, SparseSpec, format_of, parts_of
from codesign.machine.hardware import Hardware
from codesign.machine.registers import Command, Register, Status
from codesign.schedule.plan import HOST, Plan, Step, unit_of
from codesign.schedule.program import Program, Stored
from codesign.schedule.starts import Start
from codesign.streams.kernel import driver_function, helpers


def driver_files(plan: Plan, program: Program, design: str) -> dict[str, str]:
    hosted = [
        s for s in plan.steps if unit_of(s) == HOST and s.results[0] not in plan.mapping.laid_out
    ]
    streams = helpers() * any(isinstance(step.kernel, Einsum) for step in hosted)
    defines = _defines(plan.hardware, program)
    header = "\n".join(f"#define ACCELERATOR_{name} {value}" for name, value in defines.items())
    files = {
        "driver/accelerator.h": filled("accelerator.h", design=design, defines=header),
        "driver/accelerator.c": filled(
            "accelerator.c",
            design=design,
            prelude=prelude() + streams if hosted else "",
            host_operations="".join(map(_host_function, hosted, range(len(hosted)))),
            phases="\n".join(_phases(program)),
        ),
    }
    if plan.hardware:
        # A poll takes two cycles.
        polls = min(
            max((s.timing.cycles for s in program.first_starts), default=0) + 1000, 2**32 - 1
        )
        places = {"inputs": _places(program.inputs), "outputs": _places(program.outputs)}
        files["driver/simulate.cpp"] = filled("simulate.cpp", most_polls=f"{polls}u", **places)
    return files


def _places(tensors: Mapping[str, Stored]) -> str:
    pairs = [f"{{{each.offset}, {each.spec.bytes}}}" for each in tensors.values()]
    return ", ".join(pairs or ["{0, 0}"])


def _defines(hardware: Hardware | None, program: Program) -> dict[str, str]:
    defines = {"MEMORY_BYTES": f"{program.image.size}u", "ALIGNMENT": f"{program.image.word}u"}
    for side, tensors in (("INPUT", program.inputs), ("OUTPUT", program.outputs)):
        for number, (offset, spec) in enumerate(tensors.values()):
            defines[f"{side}{number}_OFFSET"] = f"{offset}u /* {spec} */"
            defines[f"{side}{number}_BYTES"] = f"{spec.bytes}u"
            for name, part in spec.parts.items() if isinstance(spec, SparseSpec) else ():
                place = f"{offset + part.offset}u /* {part.dtype}[{part.length}] */"
                defines[f"{side}{number}_{name.upper()}_OFFSET"] = place
    defines["STARTS"] = str(len(program.starts))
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
    if isinstance(step.kernel, Einsum):
        return "\n" + driver_function(
            f"host{number}", step.kernel, step.specs, step.result_specs[0]
        )
    if isinstance(step.kernel, Recode):
        return _recoding(f"host{number}", step.kernel, step.specs[0], step.result_specs[0])
    rows, cols = step.result_specs[0].rows, sum(spec.cols for spec in step.result_specs)
    terms = step.kernel.macs(*step.specs) // (rows * cols)
    element = element_statements(step, f"for (wide j = 0; j < {terms}; ++j)")
    lines = [
        f"/* {step.kernel.NAME} */",
        f"static void host{number}({parameters(step)}) {{",
        f"  for (wide row = 0; row < {rows}; ++row) {{",
        *(f"    {line}" for line in row_statements(step)),
        f"    for (wide col = 0; col < {cols}; ++col) {{",
        *(f"      {line}" for line in element),
        "    }",
        "  }",
        "}",
    ]
    return "\n" + "\n".join(lines) + "\n"


def _recoding(name: str, kernel: Recode, x: Spec, y: Spec) -> str:
    """Of the values alone. A change of format is made when the image is."""
    require(format_of(x) == format_of(y), "a driver can change the format only of an input")
    source, result, step = parts_of(x)[VALUES], parts_of(y)[VALUES], f"(float){kernel.step!r}"
    value = f"((const {C_TYPES[x.dtype]}*)((const char*)x + {source.offset}))[i]"
    if (x.dtype == "float32") != (y.dtype == "float32"):
        coded = "encode({} / {}, 0, {}LL, {}LL)"
        value = (
            f"(float){value} * {step}"
            if y.dtype == "float32"
            else coded.format(value, step, *limits(y.dtype))
        )
    return (
        f"\nstatic void {name}(const void* x, void* y) {{\n"
        f"  for (wide i = 0; i < {result.length}; ++i)\n"
        f"    (({C_TYPES[y.dtype]}*)((char*)y + {result.offset}))[i] = {value};\n}}\n"
    )


def _phases(program: Program) -> Iterator[str]:
    hosted = 0
    for phase in program.phases:
        if isinstance(phase, Start):
            call = f"start(device, counters, {phase.entry}u, {phase.entry_bytes}u)"
            yield f"  if ((result = {call}) != ACCELERATOR_OK) return result;"
            continue
        tensors = (*phase.operands, *phase.results)
        pointers = (f"({C_TYPES[spec.dtype]} *)(memory + {offset}u)" for offset, spec in tensors)
        yield f"  host{hosted}({', '.join(pointers)});"
        hosted += 1
