"""The command line's grammar, and its exit codes. It imports nothing heavy until a command runs."""

import argparse
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from codesign.base.errors import CodesignError, InputError, ToolError
from codesign.base.overwrites import protecting_inputs
from codesign.base.progress import tell, write_line
from codesign.base.version import VERSION

FAILED, BAD_INPUT, MISSING_TOOL, INTERRUPTED = 1, 2, 3, 130

_WORKLOAD = (
    "a .tflite or .onnx model, a loom .json graph, a SCALE-Sim .csv topology, "
    "or example:NAME (bert-base, convnet, mlp, residual, vecmat32)"
)
_DESIGN = "a file that explore wrote into DIR/designs"
_EITHER = f"{_DESIGN}, or {_WORKLOAD}"


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.strip().isdecimal() and len(size) < 20):
        raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, as in batch=4, not {text!r}")
    return name.strip(), int(size)


def _tensor(text: str) -> tuple[str, str, str | None]:
    """Return a tensor's name, its file and its format, if any. A file's name may hold a colon."""
    if not (found := re.fullmatch(r"\s*(\w+)\s*=(.+?)(?::(\w+))?", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"expected NAME=FILE or NAME=FILE:FORMAT, not {text!r}")
    return found[1], found[2], found[3]


def _shard(text: str) -> tuple[list[tuple[int | None, int]], str | None]:
    """Return each count of shards with its axis, if it has one, and the operation to cut."""
    name, _, parts = text.replace(" ", "").rpartition(":")
    operation = text.rpartition(":")[0] if name else None
    if re.fullmatch(r"\d{1,9}", parts):
        return [(None, int(parts))], operation
    if not re.fullmatch(r"\d{1,9}=\d{1,9}(,\d{1,9}=\d{1,9})*", parts):
        raise argparse.ArgumentTypeError(f"expected 4, 0=2,1=3 or matmul:2=4, not {text!r}")
    return [(int(axis), int(n)) for axis, n in re.findall(r"(\d+)=(\d+)", parts)], operation


def _limit(text: str) -> tuple[str, float]:
    column, _, value = text.partition("=")
    try:
        return column.strip(), float(value)
    except ValueError:
        message = f"expected COLUMN=NUMBER, as in macs=256, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def read(text: str) -> list[Any]:
        try:
            return [kind(word.strip()) for word in text.split(",")]
        except ValueError:
            message = f"expected numbers, as in 4,8, not {text!r}"
            raise argparse.ArgumentTypeError(message) from None

    return read


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="codesigner",
        description="Explore the ways to split a tensor workload between hardware and software.",
        epilog="Exit codes: 0 done, 1 a check failed, 2 bad input, 3 a tool or device is missing.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"codesign {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, **positional: str) -> _Command:
        description = f"{does[0].upper()}{does[1:]}."
        sub = _Command(
            commands.add_parser(name, help=does, description=description, allow_abbrev=False)
        )
        for argument, meaning in positional.items():
            sub.value(argument, argument.upper(), meaning)
        sub.flag("--json", "print one JSON object")
        sub.repeated("--plugin", "FILE", "add the kernels, rules and atoms of a .py or .yaml file")
        if "source" in positional:
            sub.dims()
        if positional and name != "synth":
            sub.value("--workload", "NAME", "of a design for several workloads, only this one")
        return sub

    sub = command("explore", "find the front of area against latency")
    sub.search()
    sub.output("DIR", "the folder for front.csv, report.html and the designs")
    sub.target()
    sub.value("--bus", "BYTES", "in place of the target's bus width", type=int)
    sub.value("--batch", "N", "take so many samples at a time", type=int)
    sub.value("--hardware", "DESIGN", "map the workload onto that design's accelerator, unchanged")
    sub.flag("--verify", "simulate every design, and add the results")
    sub.flag("--synth", "synthesise every design, and add the results")

    sub = command("sweep", "find a front for each target, bus width and batch size")
    sub.search()
    sub.output("F.csv", "one table of them all")
    sub.value("--targets", "NAME|FILE,...", "such as xc7z020,ecp5-85f", type=_list_of(str))
    sub.value("--buses", "BYTES,...", "bus widths, such as 8,16,32", type=_list_of(int))
    sub.value("--batches", "N,...", "batch sizes, such as 1,4,16", type=_list_of(int))

    does = "write a design's Verilog, program, driver, testbench and scripts"
    sub = command("build", does, design=_DESIGN)
    sub.output("DIR", "the folder to write into")

    sub = command("verify", "check a design's values and cycles in RTL simulation", design=_DESIGN)
    sub.samples()
    sub.value("--rtl", "FILE", "check this Verilog in place of the generated")
    meaning = "write a trace (default: waves.vcd)"
    sub.value("--waves", "F.vcd", meaning, nargs="?", const="waves.vcd")
    sub.value("--simulator", "S", "verilator, icarus, amaranth or auto (default)", default="auto")
    sub.flag("--system", "run the driver on the board's simulated processor and DRAM controller")
    sub.flag("--stream", "run a layer pipeline's core alone, on several samples back to back")

    sub = command("run", "run a design or a workload in software", source=_EITHER)
    sub.samples()
    sub.backend("numpy, ")
    sub.rounding()

    does = "write a software schedule as a folder that runs with only NumPy, or CuPy"
    sub = command("export", does, source=_EITHER)
    sub.output("DIR", "the folder for model.py, the kernels and the weights")
    sub.value("--backend", "B", "cpu (default) or cuda", default="cpu")
    sub.rounding()

    sub = command("tune", "find and remember this machine's fastest schedules", source=_EITHER)
    sub.backend("")
    sub.value("--budget", "SECONDS", "about how long (default 30)", type=float, default=30)
    sub.value("--fit-host", "F.toml", "write the target, with its host fitted to this machine")
    sub.target()

    sub = command("synth", "synthesise a design for its target with Yosys", design=_DESIGN)
    sub.flag("--place", "also place and route with nextpnr (ECP5 only)")
    sub.flag("--system", "take the board's whole SoC; with --place, go on to a bitstream")
    sub.value("--netlist", "F.v", "write the netlist, for verify --rtl (ECP5 only)")

    sub = command("calibrate", "fit a target's area model to Yosys, or a board's host costs")
    sub.output("DIR", "the folder for target.toml and measurements.csv")
    sub.target()
    sub.value("--atoms", "FILE", "measure only this library's atoms")
    sub.flag("--system", "fit the host's costs instead, to the board's simulated processor")

    sub = command("explain", "say where a design's cycles go, and what would help", design=_DESIGN)
    sub.value("-o", "F.csv", "also write the table as CSV", dest="output")

    does = "show two designs of one workload side by side, layer by layer"
    sub = command("compare", does, a=_DESIGN, b="another such file")
    sub.value("-o", "F.csv", "also write the table as CSV", dest="output")

    sub = command("check", "validate and summarise a workload or a design", source=_EITHER)
    meaning = "abstract, operation, application, accelerator or a plugin's (default: by its nodes)"
    sub.value("--dialect", "D", meaning)

    sub = command("convert", "write a workload or a design as a loom graph", source=_EITHER)
    sub.output("F.json", "the graph; its constants go in F.data.npz")
    sub.rounding()
    sub.value("--dialect", "D", "operation, application or accelerator")
    meaning = (
        "cut operations into shards: N for about so many (default 2), or AXIS=N,... along "
        "axes of the index; OPERATION: before either picks a label or a kernel"
    )
    sub.repeated("--shard", "SPEC", meaning, type=_shard, nargs="?", const="2")

    sub = command("einsum", "make a workload from index notation")
    sub.value("expression", "EXPR", "such as 'y(i) = A(i,j) * x(j)'")
    meaning = "a .mtx, .tns or .npy file, to be held as csr, csc, dcsr, dcsc, csf or dense"
    sub.repeated("--tensor", "NAME=FILE[:FORMAT]", meaning, type=_tensor)
    sub.value("--format", "F", "the result's (default: by its operands)")
    sub.output("F.json", "the graph; its tensors go in F.data.npz")

    sub = command("show", "draw a workload or a design with Graphviz", source=_EITHER)
    sub.output("F.svg", "the picture: .svg, .png, .pdf or .dot")
    sub.value("--view", "V", "graph (default), shards, egraph, or blocks (a design's default)")
    sub.value("--only", "WHICH", "operations by number, as 10:20, or by name, as 'conv*'")

    sub = command("prove", "check the proofs of the rules, the streams and the gateware")
    sub.value("names", "NAME", "only these, such as 'gateware/*'", nargs="*")

    command("doctor", "list the tools found, and how to get the missing ones")
    return parser


class _Command:
    """One command's parser, with the options that several commands share."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._add = parser.add_argument

    def flag(self, name: str, meaning: str) -> None:
        self._add(name, action="store_true", help=meaning)

    def value(self, name: str, metavar: str, meaning: str, **more: Any) -> None:
        self._add(name, metavar=metavar, help=meaning, **more)

    def repeated(self, name: str, metavar: str, meaning: str, **more: Any) -> None:
        self.value(name, metavar, f"{meaning}; repeatable", action="append", default=[], **more)

    def output(self, metavar: str, meaning: str) -> None:
        self.value("-o", metavar, meaning, dest="output", required=True)

    def dims(self) -> None:
        self.repeated("--dim", "NAME=N", "set a symbolic size, such as batch=4", type=_dim)

    def rounding(self) -> None:
        meaning = (
            "whose integers a .tflite model gives: litert (default), or micro for TFLite Micro's"
        )
        self.value("--rounding", "R", meaning, default="litert")

    def target(self) -> None:
        meaning = (
            "a board: ulx3s-85f, arty-a7-100 or pynq-z2; a bare part on an ideal memory: "
            "xc7 (default), xc7z020, xc7a35t, ecp5-85f or ecp5-25f; or a TOML file"
        )
        self.value("--target", "NAME|FILE", meaning)

    def backend(self, also: str) -> None:
        meaning = f"{also}cpu, cuda, cuda-emulated or auto (default)"
        self.value("--backend", "B", meaning, default="auto")
        self.value("--threads", "N", "for cpu (default: all cores)", type=int)

    def samples(self) -> None:
        meaning = (
            ".npy for one tensor, or .npz by name; one extra leading axis holds several "
            "samples (default: the workload's own, or a seeded random one)"
        )
        self.value("--inputs", "F", meaning)
        meaning = "one input, from a .mtx, .tns or .npy file"
        self.repeated("--tensor", "NAME=FILE", meaning, type=_tensor)
        meaning = "save the results as .npy or .npz, or one result's entries as .mtx or .tns"
        self.value("--outputs", "F", meaning)

    def search(self) -> None:
        self.value("workload", "WORKLOAD", f"{_WORKLOAD}; several share one accelerator", nargs="+")
        self.dims()
        self.rounding()
        self.value("--atoms", "FILE", "a TOML library of atoms to sweep")
        meaning = "a budget on a column of front.csv, such as macs=256"
        self.repeated("--max", "COLUMN=VALUE", meaning, type=_limit)
        self.repeated(
            "--min", "COLUMN=VALUE", "a lower limit: fps=30, or accuracy=0.9", type=_limit
        )
        meaning = "the columns of the front, such as dsps,brams,latency_cycles"
        self.value("--objectives", "COLUMNS", meaning)
        self.flag("--all", "also list each atom alone, dominated or not")
        meaning = "for several workloads, how many samples of each count, such as 3,1"
        self.value("--weights", "N,...", meaning, type=_list_of(float))
        meaning = "keep weights on chip between samples, and find the most samples a second"
        self.flag("--resident", meaning)
        meaning = (
            "engine (default) for a programmable accelerator, dataflow for a layer pipeline, or any"
        )
        self.value("--style", "STYLE", meaning, default="engine")
        meaning = (
            "what a float workload becomes: int8 (default), int16, widths such as w4a8 or w8a16, "
            "mixed for a choice at each operation, or none"
        )
        self.value("--quantize", "TYPE", meaning, default="int8")
        meaning = "samples for that, as .npy or .npz, once for each workload (default: seeded ones)"
        self.value("--calibrate", "F", meaning, action="append")
        meaning = "samples on which to measure the column error, once for each workload"
        self.value("--validate", "F", meaning, action="append")
        meaning = "the class of each of those, for the column accuracy"
        self.value("--labels", "F.npy", meaning, action="append")
        meaning = "cost at most so many hardware sets (default 1000000)"
        self.value("--max-sets", "N", meaning, type=int, default=1_000_000)
        self.value("--jobs", "N", "work on so many processes", type=int)
        self.value("--scheduler", "ADDRESS", "work on the Dask cluster there")


def program() -> int:
    """Run the command line as a process of its own, and return its exit code."""
    # A standard stream that was closed would lend its number to the next file that is opened.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    try:
        return main()
    finally:
        gc.freeze()  # or Python would walk a search's millions of objects on its way out
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, complain, and exit with 120
                os.dup2(null, stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        from codesign.api.cli import commands

        with protecting_inputs():
            commands.load_plugins(arguments.plugin)
            outcome = getattr(commands, arguments.command)(arguments)
        _print_result(json.dumps(outcome.data, indent=1) if arguments.json else outcome.text)
    except CodesignError as error:
        tell(f"error: {error}")
        return MISSING_TOOL if isinstance(error, ToolError) else BAD_INPUT
    except MemoryError as error:
        detail = f": {error}" if str(error) else ""
        tell(f"error: {arguments.command} ran out of memory{detail}")
        return BAD_INPUT
    except KeyboardInterrupt:
        tell("interrupted")
        return INTERRUPTED
    return 0 if outcome.passed else FAILED


def _print_result(text: str) -> None:
    try:
        write_line(sys.stdout, text)
    except BrokenPipeError:
        pass  # the reader, such as `head`, has had enough
    except OSError as error:
        raise InputError(f"standard output: cannot write it: {error.strerror or error}") from error
