"""The command line's grammar, and its exit codes. It imports nothing heavy until a command runs."""

import argparse
import gc
import json
import os
import re
import sys
from collections.abc import Sequence

from codesign.api.cli.search_options import explore_options, search_options, sweep_options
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
    """Its name, its file, and its format if it has one. A file's name may hold a colon."""
    if not (found := re.fullmatch(r"\s*(\w+)\s*=(.+?)(?::(\w+))?", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"expected NAME=FILE or NAME=FILE:FORMAT, not {text!r}")
    return found[1], found[2], found[3]


def _shard(text: str) -> tuple[list[tuple[int | None, int]], str | None]:
    """Each count with its axis, if it has one; and the operation."""
    name, _, parts = text.replace(" ", "").rpartition(":")
    operation = text.rpartition(":")[0] if name else None
    if re.fullmatch(r"\d{1,9}", parts):
        return [(None, int(parts))], operation
    if not re.fullmatch(r"\d{1,9}=\d{1,9}(,\d{1,9}=\d{1,9})*", parts):
        raise argparse.ArgumentTypeError(f"expected 4, 0=2,1=3 or matmul:2=4, not {text!r}")
    return [(int(axis), int(n)) for axis, n in re.findall(r"(\d+)=(\d+)", parts)], operation


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="codesigner",
        description="Explore the ways to split a tensor workload between hardware and software.",
        epilog="Exit codes: 0 done, 1 a check failed, 2 bad input, 3 a tool or device is missing.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"codesign {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, **positional: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=does, description=f"{does[0].upper()}{does[1:]}.", allow_abbrev=False
        )
        for argument, meaning in positional.items():
            sub.add_argument(argument, metavar=argument.upper(), help=meaning)
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        sub.add_argument(
            "--plugin",
            metavar="FILE",
            action="append",
            default=[],
            help="add the kernels, rules and atoms of a .py or .yaml file; repeatable",
        )
        if "source" in positional:
            dims(sub)
        if positional and name != "synth":
            meaning = "of a design for several workloads, only this one"
            sub.add_argument("--workload", metavar="NAME", help=meaning)
        return sub

    def dims(sub: argparse.ArgumentParser) -> None:
        meaning = "set a symbolic size, such as batch=4; repeatable"
        sub.add_argument(
            "--dim", metavar="NAME=N", type=_dim, action="append", default=[], help=meaning
        )

    def destination(sub: argparse.ArgumentParser, metavar: str, meaning: str) -> None:
        sub.add_argument("-o", dest="output", metavar=metavar, required=True, help=meaning)

    def target(sub: argparse.ArgumentParser) -> None:
        meaning = "xc7 (default), xc7z020, xc7a35t, ecp5-85f, ecp5-25f, or a TOML file"
        sub.add_argument("--target", metavar="NAME|FILE", help=meaning)

    def backend(sub: argparse.ArgumentParser, also: str) -> None:
        meaning = f"{also}cpu, cuda, cuda-emulated or auto (default)"
        sub.add_argument("--backend", metavar="B", default="auto", help=meaning)
        sub.add_argument("--threads", metavar="N", type=int, help="for cpu (default: all cores)")

    def samples(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--inputs",
            metavar="F",
            help=".npy for one tensor, or .npz by name; one extra leading axis holds several "
            "samples (default: the workload's own, or a seeded random one)",
        )
        tensors(sub, "NAME=FILE", "one input, from a .mtx, .tns or .npy file")
        meaning = "save the results as .npy or .npz, or one result's entries as .mtx or .tns"
        sub.add_argument("--outputs", metavar="F", help=meaning)

    def tensors(sub: argparse.ArgumentParser, metavar: str, meaning: str) -> None:
        meaning += "; repeatable"
        sub.add_argument(
            "--tensor", type=_tensor, action="append", default=[], metavar=metavar, help=meaning
        )

    def searching(name: str, does: str) -> argparse.ArgumentParser:
        sub = command(name, does)
        several = f"{_WORKLOAD}; several share one accelerator"
        sub.add_argument("workload", metavar="WORKLOAD", nargs="+", help=several)
        dims(sub)
        search_options(sub)
        return sub

    explore = searching("explore", "find the front of area against latency")
    destination(explore, "DIR", "the folder for front.csv, report.html and the designs")
    target(explore)
    explore_options(explore)

    sweep = searching("sweep", "find a front for each target, bus width and batch size")
    destination(sweep, "F.csv", "one table of them all")
    sweep_options(sweep)

    build = command(
        "build", "write a design's Verilog, program, driver, testbench and scripts", design=_DESIGN
    )
    destination(build, "DIR", "the folder to write into")

    verify = command(
        "verify", "check a design's values and cycles in RTL simulation", design=_DESIGN
    )
    samples(verify)
    verify.add_argument(
        "--rtl", metavar="FILE", help="check this Verilog in place of the generated"
    )
    verify.add_argument(
        "--waves",
        metavar="F.vcd",
        nargs="?",
        const="waves.vcd",
        help="write a trace (default: waves.vcd)",
    )
    verify.add_argument(
        "--simulator",
        metavar="S",
        default="auto",
        help="verilator, icarus, amaranth or auto (default)",
    )

    run = command("run", "run a design or a workload in software", source=_EITHER)
    samples(run)
    backend(run, "numpy, ")

    tune = command("tune", "find and remember this machine's fastest schedules", source=_EITHER)
    backend(tune, "")
    tune.add_argument(
        "--budget", metavar="SECONDS", type=float, default=30, help="about how long (default 30)"
    )
    tune.add_argument(
        "--fit-host",
        metavar="F.toml",
        help="write the target, with its host fitted to this machine",
    )
    target(tune)

    synth = command("synth", "synthesise a design for its target with Yosys", design=_DESIGN)
    synth.add_argument(
        "--place", action="store_true", help="also place and route with nextpnr (ECP5 only)"
    )
    synth.add_argument(
        "--netlist", metavar="F.v", help="write the netlist, for verify --rtl (ECP5 only)"
    )

    calibrate = command("calibrate", "fit a target's area model to Yosys")
    destination(calibrate, "DIR", "the folder for target.toml and measurements.csv")
    target(calibrate)
    calibrate.add_argument("--atoms", metavar="FILE", help="measure only this library's atoms")

    explain = command(
        "explain", "say where each operation runs, and what bounds it", design=_DESIGN
    )
    explain.add_argument("-o", dest="output", metavar="F.csv", help="also write the table as CSV")

    check = command("check", "validate and summarise a workload or a design", source=_EITHER)
    check.add_argument(
        "--dialect",
        metavar="D",
        help="abstract, operation, application, accelerator or a plugin's (default: by its nodes)",
    )

    convert = command("convert", "write a workload or a design as a loom graph", source=_EITHER)
    destination(convert, "F.json", "the graph; its constants go in F.data.npz")
    convert.add_argument("--dialect", metavar="D", help="operation, application or accelerator")
    convert.add_argument(
        "--shard",
        metavar="SPEC",
        type=_shard,
        nargs="?",
        const="2",
        action="append",
        default=[],
        help="cut operations into shards: N for about so many (default 2), or AXIS=N,... along "
        "axes of the index; OPERATION: before either picks a label or a kernel; repeatable",
    )

    einsum = command("einsum", "make a workload from index notation")
    einsum.add_argument("expression", metavar="EXPR", help="such as 'y(i) = A(i,j) * x(j)'")
    formats = "csr, csc, dcsr, dcsc, csf or dense"
    tensors(einsum, "NAME=FILE[:FORMAT]", f"a .mtx, .tns or .npy file, to be held as {formats}")
    einsum.add_argument("--format", metavar="F", help="the result's (default: by its operands)")
    destination(einsum, "F.json", "the graph; its tensors go in F.data.npz")

    show = command("show", "draw a workload or a design with Graphviz", source=_EITHER)
    destination(show, "F.svg", "the picture: .svg, .png, .pdf or .dot")
    show.add_argument(
        "--view",
        metavar="V",
        help="graph (default), shards, egraph, or blocks (a design's default)",
    )
    show.add_argument(
        "--only", metavar="WHICH", help="operations by number, as 10:20, or by name, as 'conv*'"
    )
    sub = command("prove", "check the proofs of the rules, the streams and the gateware")
    sub.add_argument("names", metavar="NAME", nargs="*", help="only these, such as 'gateware/*'")
    command("doctor", "list the tools found, and how to get the missing ones")
    return parser


def program() -> int:
    """The entry point of the process."""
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
        from codesign.api.cli import commands, searching

        with protecting_inputs():
            commands.load_plugins(arguments.plugin)
            home = searching if arguments.command in ("explore", "sweep") else commands
            outcome = getattr(home, arguments.command)(arguments)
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
