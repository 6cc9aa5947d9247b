"""From a workload to its front."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from codesign.api.design import Design, load_design
from codesign.api.front import Front
from codesign.api.quantization import for_hardware
from codesign.api.run import software_plan
from codesign.api.stored_workload import StoredWorkload
from codesign.atoms.library import default_library, read_library
from codesign.base.errors import InputError, check_choice
from codesign.base.files import PathLike, as_path
from codesign.base.memory import uncollected
from codesign.base.plugins import load_installed
from codesign.base.progress import notice, progress
from codesign.extract.budget import Budget
from codesign.extract.library_facts import saturated
from codesign.extract.pareto import Extraction, Extractor
from codesign.extract.space import Space, count_sets, hardware_columns
from codesign.extract.useful import useful_part
from codesign.extract.values import ValueGraph
from codesign.fpga.target import DEFAULT, Target, load_target
from codesign.frontends.load import load
from codesign.ir.builder import Graph
from codesign.ir.dims import Dims
from codesign.ir.expand import expanded
from codesign.ir.samples import Inputs
from codesign.ir.workload import Workload
from codesign.machine.hardware import Shell
from codesign.machine.isa import MAX_TAPS
from codesign.machine.library import Library
from codesign.quantize.calibrated import TYPES
from codesign.schedule.fit import MAX_BLOCKS

_WORTH_A_START = 2000  # cycles; less work than this may be quicker on the host


@uncollected()
def explore(
    workload: Workload | Graph | PathLike,
    *,
    target: PathLike | None = None,
    atoms: PathLike | None = None,
    hardware: Design | PathLike | None = None,
    max: Mapping[str, float] | None = None,
    all: bool = False,
    dims: Mapping[str, int] | None = None,
    quantize: str = "int8",
    calibrate: Inputs | PathLike = None,
) -> Front:
    """The Pareto front of area against latency.

    `target` is a built-in name or a TOML file: xc7 unless given. `atoms` is a library file, or else
    `hardware` is a design whose accelerator and target are used unchanged. `max` limits columns of
    the table. `all` also lists each atom alone, dominated or not. `dims` gives a file's symbolic
    sizes. For hardware, a float workload is quantised to `quantize`: "int8", "int16" or "none";
    `calibrate` gives the samples for that, as arrays or as a file.
    """
    load_installed()
    library, machine = _machine(target, atoms, hardware)
    budget = Budget({} if max is None else max, machine)
    library = library or default_library(machine, budget.limits.get("dsps", math.inf))
    if library.fixed:
        built = Space(library, machine).hardware(0)
        budget.check_fits(hardware_columns(built, machine), f"the hardware {built}")
    check_choice("type to quantize to", quantize, (*TYPES, "none"))
    if isinstance(workload, Graph | Workload):
        workload = workload.workload() if isinstance(workload, Graph) else workload
        Dims(dims).check_used(workload.name)
    else:
        workload = load(workload, dims=dims)
    workload, error = for_hardware(expanded(workload), quantize, calibrate)
    if hardware is None and target in (None, DEFAULT):
        library, machine = _widened(workload, library, machine)

    source = StoredWorkload(workload)
    with progress("rewriting"):
        unquantized = software_plan(source.parent.workload) if source.parent else None
        egraph = saturated(workload, library)
        graph = ValueGraph(egraph)
    sets = count_sets(library)
    with progress(f"costing {sets:,} hardware sets"):
        if atoms is None and hardware is None:
            library = useful_part(library, graph, machine, budget)
        extractor = Extractor(graph, Space(library, machine), budget)
        found = extractor.extract(every_atom=all, software=unquantized)
    complete = egraph.stop_reason == "saturated"
    if not complete:
        limit = egraph.stop_reason.replace("_", " ")
        notice(f"rewriting stopped at its {limit}; better designs may exist")
    _note_host_work(workload, found, machine, limited=bool(budget.limits))

    designs = [
        Design(source if plan.hardware else source.parent or source, plan, machine, figures)
        for plan, figures in ((point.plan, point.figures) for point in found.points)
    ]
    summary = {
        "hardware_sets": sets + 1,
        "enodes": egraph.enodes,
        "stop_reason": egraph.stop_reason,
        "front_proved": found.proved and complete,
        **({"quantization_error": error} if error else {}),
    }
    return Front(f"{Path(workload.name).name} on {machine.name}", designs, summary)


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
    shells = tuple(Shell(sizes, replace(bus, address_bits=bits)) for sizes, bus in library.shells)
    return replace(library, shells=shells), replace(
        target, bus=replace(target.bus, address_bits=bits)
    )


def _note_host_work(workload: Workload, found: Extraction, target: Target, limited: bool) -> None:
    """Say so where hardware cannot take work that matters, unless a budget may be why."""
    left = min(point.figures["host_macs"] for point in found.points)
    if not found.offloadable:
        finding = f"no atom of the library can take any operation of {workload.name}"
    elif left * target.host.mac_cycles > _WORTH_A_START and not limited:
        finding = f"every design leaves {left:,} multiply-accumulates to the host"
    else:
        return
    notice(
        f"{finding}. An atom multiplies integers of its `bits`, over at most {MAX_TAPS} taps "
        f"an axis, in at most {MAX_BLOCKS:,} blocks that fit its scratchpads"
    )


def _machine(
    target: PathLike | None, atoms: PathLike | None, hardware: Design | PathLike | None
) -> tuple[Library | None, Target]:
    if hardware is None:
        machine = load_target(DEFAULT if target is None else target)
        return None if atoms is None else read_library(as_path(atoms), machine), machine
    if atoms is not None:
        raise InputError("give either a library of atoms or a design's hardware, not both")
    owner = hardware if isinstance(hardware, Design) else load_design(hardware)
    if (built := owner._plan.hardware) is None:
        raise InputError(f"{hardware}: this design is all software, so it has no hardware to use")
    machine = owner._target if target is None else load_target(target)
    if replace(machine.bus, bytes=min(machine.bus.bytes, built.bus.bytes)) != built.bus:
        raise InputError(
            f"{hardware}: it is built for {built.bus}, but {machine.name} has {machine.bus}"
        )
    return Library(built.atoms, (built.shell,), fixed=True), machine
