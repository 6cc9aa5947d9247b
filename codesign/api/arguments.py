"""The arguments of `explore`: checked, read from their files, and handed to the search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from codesign.api.accuracy import Limits, least_rate
from codesign.api.datasets import Dataset
from codesign.api.design import Design, load_design
from codesign.api.mix import as_workload, checked_weights, for_each, named
from codesign.api.quantization import Variants
from codesign.api.searches import Search, Searches, side_by_side
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.library import default_library, read_library
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path
from codesign.base.numbers import python_number
from codesign.base.progress import notice
from codesign.base.table import Table
from codesign.frontends.load import check_rounding
from codesign.frontends.quantize.precision import MIXED, NONE, Precision
from codesign.hardware.fpga.bus import NARROWEST_BUS, WIDEST_BUS
from codesign.hardware.fpga.target import DEFAULT, Target, check_board, load_target
from codesign.hardware.library import Library
from codesign.hardware.memory import MemoryConfig
from codesign.ir.batching import batched
from codesign.ir.builder import Graph
from codesign.ir.dims import Dims
from codesign.ir.expand import expanded
from codesign.ir.workload import Workload
from codesign.search.budget import Budget
from codesign.search.columns import (
    ACCURACY,
    ANY,
    DATAFLOW,
    ENGINE,
    ERROR,
    LATENCY,
    RATE,
    STREAM_COLUMNS,
    checked_objectives,
    mapping_columns,
)
from codesign.search.request import MOST_SETS, Request, Subject
from codesign.search.space import MAX_SETS, Space, hardware_columns

Given: TypeAlias = Workload | Graph | PathLike
Several: TypeAlias = Given | Sequence[Given] | Mapping[str, Given]


class Arguments:
    """The arguments of `explore`, checked and with every file read, as the `searches` to run."""

    def __init__(
        self,
        workload: Several,
        *,
        target: PathLike | None = None,
        atoms: PathLike | None = None,
        hardware: Design | PathLike | None = None,
        max: Mapping[str, float] | None = None,
        all: bool = False,
        dims: Mapping[str, int] | None = None,
        quantize: str = "int8",
        calibrate: Any = None,
        weights: Sequence[float] | None = None,
        objectives: Sequence[str] | str | None = None,
        resident: bool = False,
        bus: int | None = None,
        batch: int | None = None,
        max_sets: int = MOST_SETS,
        rounding: str = "litert",
        validate: Any = None,
        labels: Any = None,
        min: Mapping[str, float] | None = None,
        style: str = ENGINE,
    ) -> None:
        given = named(workload)
        names, shares = list(given), checked_weights(weights, len(given))
        if resident and len(given) > 1:
            raise InputError("weights can stay on chip for one workload, but not for several")
        _check_style(style, len(given), hardware=hardware, resident=resident)
        accurate, is_mixed = Limits.of(max, min), quantize == MIXED
        aims = checked_objectives(objectives, names, bool(resident))
        if objectives is None and is_mixed and accurate == Limits():
            aims += (ERROR if labels is None else ACCURACY,)
        if labels is None and (ACCURACY in aims or accurate.accuracy):
            raise InputError(
                f"there is a column {ACCURACY} only with labels, and samples to validate on"
            )
        # A search knows nothing of values. It is run for each precision, whose error is one number.
        searched = tuple(column for column in aims if column not in (ERROR, ACCURACY))
        is_named = searched != aims or accurate != Limits()
        measures = is_named or is_mixed or validate is not None
        columns = searched or checked_objectives(None, names, bool(resident))
        # Unless its weights are resident, an engine's rate is one over its latency.
        rate, speed = least_rate(min), RATE if resident else LATENCY
        counts_rate = bool(rate) or RATE in aims
        columns = tuple(
            dict.fromkeys([*(speed if c == RATE else c for c in columns), *[speed] * counts_rate])
        )
        limits = Table({"max_sets": max_sets}, "explore", ["max_sets"])
        most_sets, count = limits.integer("max_sets", 1, MAX_SETS), python_number(batch) or 1
        own_library, machine = _machine(target, atoms, hardware, bus)
        asked = {k: n for k, n in max.items() if k != ERROR} if isinstance(max, Mapping) else max
        named_columns = {*aims, *(asked if isinstance(asked, Mapping) else ())}
        for column in named_columns.intersection(STREAM_COLUMNS) if style != DATAFLOW else ():
            raise InputError(f"{column} can be a limit or an objective only with --style dataflow")
        mapped = mapping_columns(names, bool(resident)) + [*STREAM_COLUMNS] * (style == DATAFLOW)
        budget = Budget({} if asked is None else asked, machine, mapped)
        library = own_library or default_library(machine)
        if library.fixed:
            built = Space(library, machine).hardware(0)
            budget.check_fits(hardware_columns(built, machine), f"the hardware {built}")
        if quantize not in (MIXED, NONE):
            Precision.parse(quantize)
        check_rounding(rounding, list(given.values()))

        sizes, choices = Dims(dims, shared=len(given) > 1), list[Variants]()
        workloads = [as_workload(each, sizes, rounding) for each in given.values()]
        sizes.shared = False
        sizes.check_used(", ".join(each.name for each in workloads))
        options = {"calibrate": calibrate, "validate": validate, "labels": labels}
        files = (for_each(name, own, len(given)) for name, own in options.items())
        for one, *own in zip(workloads, *files, strict=True):
            whole = batched(single := expanded(one), batch)
            data = Dataset.read(single, *own, batch=count)  # type: ignore[misc]
            choices.append(Variants(whole, quantize, data, measures=measures, limits=accurate))
            if hardware is None and target in (None, DEFAULT):
                library, machine = _widened(choices[-1].found[0].workload, library, machine)
        searches = []
        for variants in side_by_side(choices):
            sources = [StoredWorkload(each.workload) for each in variants]
            subjects = [
                Subject(each.workload, name, share, each.parent.workload if each.parent else None)
                for each, name, share in zip(sources, names, shares, strict=True)
            ]
            request = Request(
                subjects, library, machine, budget, columns, is_default_library=own_library is None,
                every_atom=bool(all), resident=bool(resident), batch=count, most_sets=most_sets,
                style=style, counts_rate=counts_rate,
            )  # fmt: skip
            searches.append(Search(request, sources, variants))
        self.searches = Searches(
            searches, aims, accurate, rate, [each.original for each in choices]
        )
        self.target = machine


def _check_style(style: str, workloads: int, **for_engines: Any) -> None:
    check_choice("style", style, (ENGINE, DATAFLOW, ANY))
    if style != ENGINE and workloads > 1:
        raise InputError(
            f"a layer pipeline is built for one workload, so --style {style} takes one"
        )
    for option in (name for name, given in for_engines.items() if given and style != ENGINE):
        raise InputError(f"--{option} is only for --style {ENGINE}")


def _widened(workload: Workload, library: Library, target: Target) -> tuple[Library, Target]:
    """Return the library and the target with as many address bits as the workload's tensors need.

    This is only for the default target, which is no particular device.
    """
    held = {*workload.input_ids.values(), *workload.output_ids.values()}
    for call in (call for call in workload.calls if not workload.is_fixed(call)):
        held.update(
            read.tensor for read in call.operands if workload.spec(read.tensor).dtype != "int32"
        )
    needed = sum(workload.spec(tensor).bytes for tensor in held)
    if needed < 2 ** (target.bus.address_bits - 1):
        return library, target
    bits = min(needed.bit_length() + 2, 64)  # with space for the program
    notice(
        f"{workload.name}: its tensors take {needed:,} bytes, so the bus gets {bits} address bits"
    )
    widened = partial(replace, address_bits=bits)
    configs = tuple(MemoryConfig(sizes, widened(bus)) for sizes, bus in library.memory_configs)
    return replace(library, memory_configs=configs), replace(target, bus=widened(target.bus))


def _machine(
    target: PathLike | None,
    atoms: PathLike | None,
    hardware: Design | PathLike | None,
    bus: int | None,
) -> tuple[Library | None, Target]:
    """Return the library that the arguments name, if they name one, and their target."""
    if hardware is None:
        machine = _with_bus(load_target(DEFAULT if target is None else target), bus)
        if atoms is None:
            return None, machine
        library = read_library(as_path(atoms), machine, own_bus=bus is None)
        widest = max(config.bus.bytes for config in library.memory_configs)
        return library, machine.with_bus(max(widest, machine.bus.bytes))
    if atoms is not None:
        raise InputError("give either a library of atoms or a design's hardware, not both")
    owner = hardware if isinstance(hardware, Design) else load_design(hardware)
    if (built := owner._built) is None:
        raise InputError(f"{hardware}: this design is all software, so it has no hardware to use")
    if any(atom.contents for atom in built.atoms):
        raise InputError(
            f"{hardware}: a layer pipeline has its weights built in, so it runs no other workload"
        )
    machine = _with_bus(owner._target if target is None else load_target(target), bus)
    if built.bus.bytes > (bus or machine.widest_bytes):
        widths = f"{built.bus.bytes} bytes, but {machine.name} has {machine.bus.bytes}"
        raise InputError(f"{hardware}: it is built for a bus of {widths}")
    machine = machine.with_bus(max(built.bus.bytes, machine.bus.bytes))
    machine = replace(machine, bus=replace(machine.bus, address_bits=built.bus.address_bits))
    check_board(machine, str(hardware))
    # The memory is the target's. All else about the bus is built in.
    own = replace(machine.bus, bytes=built.bus.bytes).built_to_await(built.bus.reads_in_flight)
    return Library(built.atoms, (MemoryConfig(built.scratchpads, own),), fixed=True), machine


def _with_bus(target: Target, width: int | None) -> Target:
    if width is None:
        return target
    width = Table({"bus": width}, "explore", ["bus"]).power_of_two("bus", NARROWEST_BUS, WIDEST_BUS)
    return target.with_bus(width)
