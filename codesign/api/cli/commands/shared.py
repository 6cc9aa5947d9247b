"""What the commands share: their result, and the ways to open their arguments."""

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from codesign.api.design import Design, load_design
from codesign.api.sources import opened
from codesign.base.errors import InputError, check_choice
from codesign.ir.workload import Workload

T = TypeVar("T")


class Outcome(NamedTuple):
    data: dict[str, Any]  # for --json
    text: str
    passed: bool = True


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def options_of(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def chosen(source: T, arguments: Namespace) -> T | Design:
    """Return the part of a design that --workload picks, or else the source as it is."""
    if (name := arguments.workload) is None:
        return source
    if not isinstance(source, Design) or not source.workloads:
        raise InputError("--workload picks from a design for several workloads, and this is none")
    check_choice("workload", name, source.workloads)
    return source.workloads[name]


def chosen_design(arguments: Namespace) -> Design:
    return chosen(load_design(arguments.design), arguments)


def chosen_source(arguments: Namespace) -> Workload | Design:
    rounding = vars(arguments).get("rounding", "litert")
    return chosen(opened(arguments.source, dict(arguments.dim), rounding), arguments)


def named_source(arguments: Namespace) -> Any:
    """Return the source for a call that opens files by itself: a name, unless --workload picks."""
    return arguments.source if arguments.workload is None else chosen_source(arguments)


def written(files: list[Path]) -> Outcome:
    return Outcome({"files": list(map(str, files))}, "\n".join(map(str, files)))
