"""One exploration: its arguments, and the steps from those to a front."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from codesign.api.design import Design, load_design
from codesign.api.design_file import Mapped
from codesign.api.front import Front
from codesign.api.mix import checked_weights, in_batches, named, opened, samples_for
from codesign.api.quantization import for_hardware
from codesign.api.run import software_plan
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.library import default_library, read_library, with_pipelines
from codesign.base.arrays import Array
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path, digest
from codesign.base.numbers import python_number
from codesign.base.parallel.workers import Job, Workers
from codesign.base.progress import notice, progress
from codesign.base.table import Table
from codesign.frontends.quantize.calibrated import TYPES
from codesign.hardware.accelerator import BANKS, MemoryConfig
from codesign.hardware.fpga.target import DEFAULT, NARROWEST_BUS, WIDEST_BUS, Target, load_target
from codesign.hardware.isa import MAX_TAPS
from codesign.hardware.library import Library
from codesign.hardware.sparse.atom import SparseAtom
from codesign.ir.batching import batched
from codesign.ir.builder import Graph
from codesign.ir.dims import Dims
from codesign.ir.expand import expanded
from codesign.ir.workload import Workload
from codesign.schedule.fit import MAX_BLOCKS
from codesign.search.budget import Budget
from codesign.search.columns import USUAL_OBJECTIVES, checked_objectives, mapping_columns
from codesign.search.figures import Timed
from codesign.search.library_facts import saturated
from codesign.search.pareto import Extraction, Extractor, Subject
from codesign.search.problem import Problem, search_sets
from codesign.search.space import MAX_SETS, Space, count_sets, hardware_columns
from codesign.search.sweep import MOST_SETS
from codesign.search.useful import pinning_of, useful_part, with_room_for, worth_pipelines
from codesign.search.values import ValueGraph

_WORTH_A_START = 2000  # cycles; less work than this may be quicker on the host
_FEWEST_PARTS = 4  # of a search, so that an interrupted one has some to keep
_SMALLER_SEARCH = "explore fewer layers at a time, or give --atoms a smaller library"

Given: TypeAlias = Workload | Graph | PathLike
Several: TypeAlias = Given | Sequence[Given] | Mapping[str, Given]


class Question:
    """The arguments of `explore`, checked, with every file read. So it can go to a worker."""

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
    ) -> None:
        given = named(workload)
        self._names, self._weights = list(given), checked_weights(weights, len(given))
        self._every_atom, self._resident = bool(all), bool(resident)
        self._batch = python_number(batch) or 1
        if resident and len(given) > 1:
            raise InputError("weights can stay on chip for one workload, but not for several")
        self._objectives = checked_objectives(objectives, self._names, self._resident)
        self._most_sets = Table({"max_sets": max_sets}, "explore", ["max_sets"]).integer(
            "max_sets", 1, MAX_SETS
        )
        library, self.target = _machine(target, atoms, hardware, bus)
        mapped = mapping_columns(self._names, self._resident)
        self._budget = budget = Budget({} if max is None else max, self.target, mapped)
        self._is_default = library is None
        self._library = library or default_library(self.target, budget.limits.get("dsps", math.inf))
        if self._library.fixed:
            built = Space(self._library, self.target).hardware(0)
            budget.check_fits(hardware_columns(built, self.target), f"the hardware {built}")
        check_choice("type to quantize to", quantize, (*TYPES, "none"))

        sizes, self._sources, errors = Dims(dims, shared=len(given) > 1), [], []
        workloads = [opened(each, sizes) for each in given.values()]
        sizes.shared = False
        sizes.check_used(", ".join(each.name for each in workloads))
        for one, samples in zip(workloads, samples_for(calibrate, len(given)), strict=True):
            whole = batched(single := expanded(one), batch)
            one, error = for_hardware(whole, quantize, in_batches(samples, single, self._batch))
            if hardware is None and target in (None, DEFAULT):
                self._library, self.target = _widened(one, self._library, self.target)
            self._sources.append(StoredWorkload(one))
            errors += [error] if error else []
        self._error = (
            sorted(errors, key=lambda error: error["relative_rms"]).pop() if errors else None
        )

    @property
    def key(self) -> str:
        """Of all that its answer depends on."""
        mix = [source.name for source in self._sources], self._names, self._weights, self._batch
        asked = self._objectives, self._budget.asked, self._every_atom, self._resident
        offered = self._library, self._is_default, self._most_sets, self.target.to_json()
        return digest(repr((mix, asked, offered)))

    def answer(self, workers: Workers | None = None) -> Front:
        library, subjects, egraphs = self._library, [], []
        names = ", ".join(Path(source.workload.name).name for source in self._sources)
        with progress("rewriting"), _memory_for(names, "building its e-graph", _SMALLER_SEARCH):
            for source, name, weight in zip(self._sources, self._names, self._weights, strict=True):
                unquantized = software_plan(source.parent.workload) if source.parent else None
                egraph = saturated(source.workload, library)
                subjects.append(Subject(ValueGraph(egraph), name, weight, unquantized))
                egraphs.append((egraph.enodes, egraph.stop_reason, egraph.cut_short))
        offered, library = self._libraries([each.graph for each in subjects])
        sets = count_sets(offered)
        costing, fewer = (
            f"costing {sets:,} hardware sets",
            f"lower --max-sets, or {_SMALLER_SEARCH}",
        )
        with progress(costing), _memory_for(names, costing, fewer):
            found = self._extract(subjects, Space(library, self.target), workers)
        stops = [reason for _, reason, _ in egraphs if reason != "saturated"]
        stop_reason = stops[0] if stops else "saturated"
        if found.sets_left_out:
            sets, stop_reason = count_sets(library) - found.sets_left_out, "set_limit"
        doubts = [f"the search stopped at its {stop.replace('_', ' ')}" for stop in stops]
        for doubt in dict.fromkeys(doubts + found.doubts):
            notice(f"{doubt}; the front is not proved, and better designs may exist")
        limited = bool(self._budget.limits) or self._objectives != USUAL_OBJECTIVES
        stopped = None
        if any(cut_short for _, _, cut_short in egraphs):
            stopped = f"Rewriting met its limit before it had mapped them; {_SMALLER_SEARCH}"
        elif found.sets_left_out:
            stopped = "Hardware that can take them may be among the uncosted sets"
        cause = stopped or _no_pipeline(subjects, offered)
        _note_host_work(names, found, self.target, cause, limited, complete=not stopped)
        summary = {
            "hardware_sets": sets + 1,
            "enodes": sum(count for count, _, _ in egraphs),
            "stop_reason": stop_reason,
            "front_proved": found.proved and not stops,
            **({"quantization_error": self._error} if self._error else {}),
        }
        designs = [self._design(point.timings) for point in found.points]
        return Front(f"{names} on {self.target.name}", designs, summary, self._objectives)

    def _libraries(self, graphs: list[ValueGraph]) -> tuple[Library, Library]:
        """All that is on offer, and the part of that which is costed."""
        libraries = [self._library] * 2
        if self._is_default:
            libraries[1] = useful_part(self._library, graphs, self.target, self._budget)
            if self._resident:
                roomy = pinning_of(self._sources[0].workload)["product"]
                libraries = [with_room_for(each, roomy) for each in libraries]
        jobs = [job for graph in graphs for job in graph.sparse_jobs]
        usual = self._is_default and any(map(worth_pipelines, graphs))
        offered, costed = (with_pipelines(each, jobs, usual=usual) for each in libraries)
        return offered, costed

    def _extract(
        self, subjects: list[Subject], space: Space, workers: Workers | None
    ) -> Extraction:
        asked = subjects, space, self._budget, self._objectives
        extractor = Extractor(
            *asked, every_atom=self._every_atom, resident=self._resident, batch=self._batch
        )
        if workers is None or not workers.are_elsewhere:
            return extractor.extract(self._most_sets)
        key = self.key

        def mapper(problem: Problem, parts: Sequence[Array]) -> list[dict[str, Any]]:
            jobs = [
                Job(("sets", key, digest(p.tobytes())), search_sets, (problem, p)) for p in parts
            ]
            return workers.run("costing hardware sets", jobs)

        return extractor.extract(self._most_sets, mapper, max(workers.count, _FEWEST_PARTS))

    def _design(self, timings: Sequence[Timed]) -> Design:
        mappings = [
            Mapped(
                source if each.plan.hardware else source.parent or source, each.plan, name, weight
            )
            for source, each, name, weight in zip(
                self._sources, timings, self._names, self._weights, strict=True
            )
        ]
        return Design(mappings, self.target, timings)


@contextmanager
def _memory_for(names: str, doing: str, remedy: str) -> Iterator[None]:
    """Blame the search for a lack of memory within it, since it holds none of the tensors."""
    try:
        yield
    except MemoryError:
        raise InputError(f"{names}: the search ran out of memory {doing}; {remedy}") from None


def _widened(workload: Workload, library: Library, target: Target) -> tuple[Library, Target]:
    """The default target is no particular device, so it gets the addresses that tensors need."""
    held = {*workload.input_ids.values(), *workload.output_ids.values()}
    for call in (call for call in workload.calls if not workload.is_fixed(call)):
        held.update(
            read.tensor for read in call.operands if workload.spec(read.tensor).dtype != "int32"
        )
    needed = sum(workload.spec(tensor).bytes for tensor in held)
    if needed < 2 ** (target.bus.address_bits - 1):
        return library, target
    bits = min(needed.bit_length() + 2, 64)  # with room for the program
    notice(
        f"{workload.name}: its tensors take {needed:,} bytes, so the bus gets {bits} address bits"
    )
    memory_configs = tuple(
        MemoryConfig(sizes, replace(bus, address_bits=bits))
        for sizes, bus in library.memory_configs
    )
    return replace(library, memory_configs=memory_configs), replace(
        target, bus=replace(target.bus, address_bits=bits)
    )


def _no_pipeline(subjects: Sequence[Subject], library: Library) -> str | None:
    """For index notation, what may keep it off the library's pipelines."""
    jobs = [job for each in subjects for job in each.graph.sparse_jobs if job.layer is None]
    atoms = [atom for atom in library.atoms if isinstance(atom, SparseAtom)]
    if not jobs:
        causes = Counter(cause for each in subjects for cause in each.graph.refusals)
        return f"No pipeline can run it: {causes.most_common(1)[0][0]}" if causes else None
    if not library.fixed and {job.form for job in jobs}.isdisjoint(
        (a.expression, a.types) for a in atoms
    ):
        return "The library has no pipeline for it; some statements take only `lanes = 1`"
    if not atoms:
        return "That hardware has no pipeline"
    bank = max(sizes.activations for sizes, _ in library.memory_configs) // BANKS
    pairs = sorted(product(jobs, atoms), key=lambda p: p[0].form != (p[1].expression, p[1].types))
    misfits = [atom.misfit(job, bank) for job, atom in pairs]
    return f"No pipeline fits: {misfits[0]}" if all(misfits) else "--all lists slower pipelines"


def _note_host_work(
    name: str,
    found: Extraction,
    target: Target,
    cause: str | None,
    limited: bool,
    *,
    complete: bool,
) -> None:
    """Say so where hardware cannot take work that matters, unless what was asked may be why.

    Only a `complete` search shows that the library can take nothing.
    """
    left = min(point.figures["host_macs"] for point in found.points)
    if complete and not found.offloadable:
        finding = f"no atom of the library can take any operation of {name}"
    elif left * target.host.mac_cycles > _WORTH_A_START and not limited:
        finding = f"every design leaves {left:,} multiply-accumulates to the host"
    else:
        return
    rule = (
        f"An atom multiplies integers of its `bits`, over at most {MAX_TAPS} taps an axis, in at "
        f"most {MAX_BLOCKS:,} blocks that fit its scratchpads"
    )
    notice(f"{finding}. {cause or rule}")


def _machine(
    target: PathLike | None,
    atoms: PathLike | None,
    hardware: Design | PathLike | None,
    bus: int | None,
) -> tuple[Library | None, Target]:
    if hardware is None:
        machine = _with_bus(load_target(DEFAULT if target is None else target), bus)
        if atoms is None:
            return None, machine
        return read_library(as_path(atoms), machine, own_bus=bus is None), machine
    if atoms is not None:
        raise InputError("give either a library of atoms or a design's hardware, not both")
    owner = hardware if isinstance(hardware, Design) else load_design(hardware)
    if (built := owner._built) is None:
        raise InputError(f"{hardware}: this design is all software, so it has no hardware to use")
    machine = _with_bus(owner._target if target is None else load_target(target), bus)
    if replace(machine.bus, bytes=min(machine.bus.bytes, built.bus.bytes)) != built.bus:
        raise InputError(
            f"{hardware}: it is built for {built.bus}, but {machine.name} has {machine.bus}"
        )
    return Library(built.atoms, (built.memory_config,), fixed=True), machine


def _with_bus(target: Target, width: int | None) -> Target:
    if width is None:
        return target
    width = Table({"bus": width}, "explore", ["bus"]).power_of_two("bus", NARROWEST_BUS, WIDEST_BUS)
    return replace(target, bus=replace(target.bus, bytes=width))
