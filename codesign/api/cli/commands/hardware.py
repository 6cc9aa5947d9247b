"""The commands that build, verify and synthesise hardware."""

from argparse import Namespace

from codesign.api.cli.commands.shared import (
    Outcome,
    chosen_design,
    counted,
    options_of,
    written,
)
from codesign.api.cli.tensors import read_inputs, write_outputs
from codesign.api.design import load_design
from codesign.api.report.table import aligned, csv_bytes
from codesign.base.errors import InputError
from codesign.base.files import as_path, check_writable, write_files
from codesign.frontends.quantize.errors import describe_error, notice_destroyed
from codesign.hardware.fpga.resources import RESOURCES
from codesign.search.columns import STREAM_COLUMNS


def build(arguments: Namespace) -> Outcome:
    check_writable(as_path(arguments.output) / "program.json")
    return written(chosen_design(arguments).build(arguments.output))


def verify(arguments: Namespace) -> Outcome:
    design = chosen_design(arguments)
    has_files = (arguments.inputs, arguments.outputs) != (None, None) or arguments.tensor
    inputs = read_inputs(arguments, design._plan.mapping) if has_files else None
    result = design.verify(
        inputs, **options_of(arguments, "rtl", "waves", "simulator", "system", "stream")
    )
    has_hung = isinstance(result.outputs, dict) and not result.outputs
    if has_files and not has_hung:
        write_outputs(arguments, design._plan.mapping, result.outputs)
    text = (
        f"{'PASSED' if result.passed else 'FAILED'}: {design.figures['atoms']}, "
        f"simulator {result.simulator}\n"
        f"  {counted(result.samples, 'sample')}, {counted(result.mismatches, 'wrong element')}\n"
    )
    data = result.to_json()
    if arguments.system:
        text += _beside("accelerator:", result.simulated_cycles, result.predicted_cycles) + "\n"
        text += _beside("in all:", data["system_cycles"], data["predicted_system_cycles"])
    elif arguments.stream:
        text += "\n".join(
            f"  {c}: {data[c]:,} simulated, {design.figures[c]:,} predicted" for c in STREAM_COLUMNS
        )
    else:
        text += (
            f"  {result.simulated_cycles:,} cycles simulated, {result.predicted_cycles:,} predicted"
        )
        if design._built and design._built.bus.dram:
            text += f", on an ideal memory; {design.figures['accel_cycles']:,} modelled on the DRAM"
    text += f"\n  {result.failure}" if result.failure else ""
    if result.quantization_error:
        notice_destroyed(design.id, result.quantization_error)
        text += f"\n  {describe_error(result.quantization_error)}"
    text += f"\n  trace: {arguments.waves}" if arguments.waves else ""
    return Outcome(data, text, result.passed)


def _beside(what: str, measured: int, predicted: int) -> str:
    gap = f" ({measured / predicted - 1:+.1%})" if measured and predicted else ""
    return f"  {what:13}{measured:,} cycles measured, {predicted:,} predicted{gap}"


def synth(arguments: Namespace) -> Outcome:
    from codesign.api.synthesis import write_netlist

    design = load_design(arguments.design)
    if arguments.netlist is not None:
        if arguments.system:
            raise InputError("--netlist is of the accelerator alone; leave out --system")
        write_netlist(design._hardware("no netlist"), design._target, as_path(arguments.netlist))
    result, estimated = design.synth(**options_of(arguments, "place", "system")), design.figures
    rest = design._target.reserved if arguments.system else {}
    rows = [
        {
            "": name,
            "yosys": getattr(result, name),
            "estimated": estimated[name] + round(rest.get(name, 0)),
        }
        for name in RESOURCES
    ]
    lines = [f"{estimated['atoms']} on {design._target.name}", aligned(rows, list(rows[0]))]
    if path := result.critical_path:
        lines += [
            f"Up to {result.fmax_mhz:g} MHz; latency_us assumes {estimated['clock_mhz']:g} MHz.",
            f"Critical path: {path['logic_ns']} ns of logic and {path['routing_ns']} ns of routing",
            f"  from {path['from']}",
            f"  to   {path['to']}",
        ]
    lines += [f"Bitstream: {result.bitstream}"] * bool(result.bitstream)
    return Outcome(result.to_json(), "\n".join([*lines, *(f"Log: {log}" for log in result.logs)]))


def calibrate(arguments: Namespace) -> Outcome:
    from codesign.api.calibration import calibrated_target

    table, toml = (as_path(arguments.output) / name for name in ("measurements.csv", "target.toml"))
    check_writable(toml)
    check_writable(table)
    fitted, rows = calibrated_target(arguments.target, arguments.atoms, system=arguments.system)
    return written(write_files({table: csv_bytes(rows), toml: fitted.to_toml().encode()}))
