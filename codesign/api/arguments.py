"""The arguments of `explore`: checked, read from their files, and handed to the search."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from codesign.api.design import Design, load_design
from codesign.api.design_file import Mapped
from codesign.api.front import Front
from codesign.api.mix import as_workload, checked_weights, in_batches, named, samples_for
from codesign.api.quantization import for_hardware
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.library import default_library, read_library
from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path, digest
from codesign.base.numbers import python_number
from codesign.base.progress import notice
from codesign.base.table import Table
from codesign.base.workers import Task, Workers
from codesign.frontends.load import check_rounding
from codesign.frontends.quantize.calibrated import TYPES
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
from codesign.search.columns import checked_objectives, mapping_columns
from codesign.search.exploration import explore
from codesign.search.figures import Timed
from codesign.search.problem import Problem, search_sets
from codesign.search.request import MOST_SETS, Request, Subject
from codesign.search.space import MAX_SETS, Space, hardware_columns

_FEWEST_PARTS = 4  # of a search, so that an interrupted one has some to keep

Given: TypeAlias = Workload | Graph | PathLike
Several: TypeAlias = Given | Sequence[Given] | Mapping[str, Given]


class Arguments:
    """The arguments of `explore`, checked and with every file read, so they can go to a worker."""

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
    ) -> None:
        given = named(workload)
        names, shares = list(given), checked_weights(weights, len(given))
        if resident and len(given) > 1:
            raise InputError("weights can stay on chip for one workload, but not for several")
        columns = checked_objectives(objectives, names, bool(resident))
        limits = Table({"max_sets": max_sets}, "explore", ["max_sets"])
        most_sets, count = limits.integer("max_sets", 1, MAX_SETS), python_number(batch) or 1
        own_library, machine = _machine(target, atoms, hardware, bus)
        budget = Budget({} if max is None else max, machine, mapping_columns(names, bool(resident)))
        library = own_library or default_library(machine)
        if library.fixed:
            built = Space(library, machine).hardware(0)
            budget.check_fits(hardware_columns(built, machine), f"the hardware {built}")
        check_choice("type to quantize to", quantize, (*TYPES, "none"))
        check_rounding(rounding, list(given.values()))

        sizes, self._sources, errors = Dims(dims, shared=len(given) > 1), [], []
        workloads = [as_workload(each, sizes, rounding) for each in given.values()]
        sizes.shared = False
        sizes.check_used(", ".join(each.name for each in workloads))
        for one, samples in zip(workloads, samples_for(calibrate, len(given)), strict=True):
            whole = batched(single := expanded(one), batch)
            one, error = for_hardware(whole, quantize, in_batches(samples, single, count))
            if hardware is None and target in (None, DEFAULT):
                library, machine = _widened(one, library, machine)
            self._sources.append(StoredWorkload(one))
            errors += [error] if error else []
        errors.sort(key=lambda error: error["relative_rms"])
        self._worst_error = {"quantization_error": errors[-1]} if errors else {}
        subjects = [
            Subject(source.workload, name, share, source.parent.workload if source.parent else None)
            for source, name, share in zip(self._sources, names, shares, strict=True)
        ]
        self.request = Request(
            subjects, library, machine, budget, columns, is_default_library=own_library is None,
            every_atom=bool(all), resident=bool(resident), batch=count, most_sets=most_sets,
        )  # fmt: skip

    @property
    def key(self) -> str:
        """A digest of all that the front depends on."""
        request = self.request
        pairs = zip(self._sources, request.subjects, strict=True)
        subjects = [(source.name, subject.name, subject.weight) for source, subject in pairs]
        spelt = {"subjects": subjects, "budget": request.budget.asked}
        return digest(repr(vars(request) | spelt | {"target": request.target.to_json()}))

    def front(self, workers: Workers | None = None) -> Front:
        """Run the search, with its hardware sets shared among `workers` if those are elsewhere."""
        request = self.request
        if workers and workers.are_elsewhere:
            parts = max(workers.count, _FEWEST_PARTS)
            points, summary = explore(request, partial(_cost_sets, workers, self.key), parts)
        else:
            points, summary = explore(request)
        designs = [self._design(point.timings) for point in points]
        title = f"{request.names} on {request.target.name}"
        return Front(title, designs, summary | self._worst_error, request.objectives)

    def _design(self, timings: Sequence[Timed]) -> Design:
        parts = zip(self._sources, timings, self.request.subjects, strict=True)
        mappings = [
            Mapped(source if plan.hardware else source.parent or source, plan, name, weight)
            for source, (plan, _, _), (_, name, weight, _) in parts
        ]
        return Design(mappings, self.request.target, timings)


def _cost_sets(
    workers: Workers, key: str, problem: Problem, parts: Sequence[Array]
) -> list[dict[str, Any]]:
    tasks = [
        Task(
            ("sets", key, digest(p.tobytes(), repr(problem.stand_ins is None))),
            search_sets,
            (problem, p),
        )
        for p in parts
    ]
    return workers.run("costing hardware sets", tasks)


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
