"""What each step of a plan costs, and what bounds it."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.hardware.describe import describe
from codesign.hardware.fpga.target import Target
from codesign.hardware.isa import FIRST_ATOM, LOAD, STORE
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import INTEGERS
from codesign.ir.kernels.coding import Decode
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.kernels.windows import Windowed
from codesign.ir.widths import precision_of
from codesign.rewrites.hardware import MAX_TAPS
from codesign.schedule.fit import fits
from codesign.schedule.host_work import host_cycles
from codesign.schedule.pipeline import StageFigures
from codesign.schedule.plan import Plan
from codesign.schedule.program import Program
from codesign.schedule.steps import HOST, AtomStep, PipelineStep, Step, ViewStep, unit_of
from codesign.schedule.timing import StepTiming

PRELOAD, SHELL = "(resident weights)", "(launch, input and output)"


class Layer(NamedTuple):
    """Steps overlap, so a step's `cycles` are those by which it moves the end. `spans` say when its
    loads, its work and its stores begin and end, counted back from that new end."""

    cycles: int
    busy_cycles: int
    dram_bytes: int = 0
    bound: str = HOST
    spans: tuple[int, ...] = ()
    moving_cycles: int = 0  # of its loads or its stores, whichever take longer


_layer = lru_cache(maxsize=2**12)(Layer)  # so that layers which repeat are kept once
_VIEW = Layer(0, 0, bound="")


def profile(plan: Plan, program: Program, target: Target) -> list[Layer]:
    """Return a layer for each step, after one for the preload if there is one.

    They add up to the latency: the first step of a launch also has the host's part. A conversion
    of an input or an output adds nothing to it.
    """
    found, launches, spent = [], iter(program.first_launches), 0.0

    def whole_cycles(more: float) -> int:
        nonlocal spent
        spent += more
        return math.ceil(spent) - math.ceil(spent - more)

    for phase in [*[[]] * bool(program.preload), *plan.phases()]:
        if isinstance(phase, Step) and not isinstance(phase, PipelineStep):
            work = host_cycles(phase.kernel, phase.specs, target.host)
            cycles = math.ceil(work) if plan.converts(phase) else whole_cycles(work)
            found.append(_layer(0 if plan.converts(phase) else cycles, cycles))
            continue
        finished = -whole_cycles(target.host.start_cycles)
        for timing in next(launches).timing.steps:
            end = max(timing.end, finished)
            found.append(_on_atom(timing, end - finished, end))
            finished = end
    working = iter(found[bool(program.preload) :])
    own = [_VIEW if isinstance(step, ViewStep) else next(working) for step in plan.steps]
    return found[: bool(program.preload)] + own


def _on_atom(timing: StepTiming, cycles: int, end: int) -> Layer:
    """Return the layer of a step that moves the end of its launch by `cycles`, to `end`."""
    (loading, storing, working), since = timing.busy, end - timing.origin
    edges = (
        each[engine] for engine in (LOAD, FIRST_ATOM, STORE) for each in (timing.first, timing.last)
    )
    moving, spans = max(loading, storing), tuple([since - at if at else -1 for at in edges])
    bound = "compute" if working >= moving else "memory"
    return _layer(cycles, working, timing.bus_bytes, bound, spans, moving)


def rows_of(plan: Plan, layers: Sequence[Layer]) -> list[dict[str, Any]]:
    steps: list[Step | None] = [*[None] * (len(layers) - len(plan.steps)), *plan.steps]
    rows = []
    for step, layer in zip(steps, layers, strict=True):
        row = _row(plan, step, layer)
        stages = step.atom.stages() if isinstance(step, PipelineStep) else ()
        rows += _stage_rows(row, stages) if stages else [row]
    names = unique_names([(row["operation"], row["kernel"], row["macs"]) for row in rows])
    known = layer_names(plan)
    return [
        row | {"operation": name, "layer": joined_layers(row["operation"], known)[0]}
        for row, name in zip(rows, names, strict=True)
    ]


def layer_names(plan: Plan) -> set[str]:
    """Return the names of the layers of the model that a plan maps."""
    model = plan.untagged.parent or plan.untagged
    return {operation.label for operation in model.graph.operations.values()}


def joined_layers(label: str, known: Container[str]) -> list[str]:
    """Return the names of the model's layers in an operation's label.

    An operation with a fused residual sum joins two names with a plus. A name may have a plus of
    its own, so the label is cut only where that leaves two `known` names.
    """
    pluses = (at for at, letter in enumerate(label) if letter == "+" and label not in known)
    pairs = ([label[:at], label[at + 1 :]] for at in pluses)
    return next((pair for pair in pairs if all(name in known for name in pair)), [label])


def unique_names(operations: Sequence[tuple[str, str, int]]) -> list[str]:
    """Return a name for each operation, given its label, its kernel and its products.

    Of those with one label, the one with most products keeps it, or else the last. The others only
    prepare its operands, and are named after their kernels too.
    """
    main: dict[str, tuple[int, int]] = {}
    for number, (label, _, macs) in enumerate(operations):
        main[label] = max(main.get(label, (0, 0)), (macs, number))
    names, taken, counts = [], set(main), Counter[str]()
    for number, (label, kernel, _) in enumerate(operations):
        name = label
        while main[label][1] != number and name in taken:
            counts[stem := f"{label} ({kernel.partition('+')[0]}"] += 1
            name = f"{stem} {counts[stem]})" if counts[stem] > 1 else f"{stem})"
        taken.add(name)
        names.append(name)
    return names


def _stage_rows(whole: dict[str, Any], stages: Sequence[StageFigures]) -> list[dict[str, Any]]:
    """Return a row for each stage of a layer pipeline, and one for what is spent around them."""
    rows, finished = [], 0
    for number, stage in enumerate(stages):
        possible, end = stage.multipliers * stage.busy, max(stage.end, finished)
        own = {
            "operation": stage.name,
            "kernel": stage.kernel,
            "unit": f"stage{number}",
            "rewrites": "",
            "tiling": stage.folding,
            "macs": stage.macs,
            "cycles": end - finished,
            "busy_cycles": stage.busy,
            "utilization": round(stage.macs / possible, 4) if possible else 0.0,
            "dram_bytes": 0,
            "bound": "compute",
            "precision": stage.precision,
        }
        rows.append(whole | own)
        finished = end
    rest = {"cycles": whole["cycles"] - finished, "macs": 0, "busy_cycles": 0, "utilization": 0.0}
    named = {"operation": SHELL, "kernel": "transfer", "rewrites": "", "bound": "memory"}
    return [*rows, whole | rest | named | {"precision": ""}]


def macs_of(step: Step) -> int:
    """Return the products that a step makes. A pipeline skips a layer's zeros."""
    return step.job.macs if isinstance(step, PipelineStep) else step.kernel.macs(*step.specs)


def spelt(tiling: Tiling) -> str:
    return " ".join(f"{axis}={getattr(tiling, axis)}" for axis in tiling.order)


def _row(plan: Plan, step: Step | None, layer: Layer) -> dict[str, Any]:
    row = {
        "operation": step.name if step else PRELOAD,
        "kernel": kernel_name(step.kernel) if step else "preload",
        "unit": unit_of(step) if step else "loader",
        "rewrites": " ".join(step.rewrites if step else ()),
        "tiling": "",
        "macs": macs_of(step) if step else 0,
        "cycles": layer.cycles,
        "busy_cycles": layer.busy_cycles,
        "utilization": 0.0,
        "dram_bytes": layer.dram_bytes,
        "bound": layer.bound,
        "why_on_host": why_on_host(plan, step) if step and unit_of(step) == HOST else "",
        "precision": precision_of(step.kernel, step.specs) if step else "",
    }
    if not isinstance(step, AtomStep | PipelineStep) or plan.hardware is None:
        return row
    atom = plan.hardware.atom(step.unit)
    possible = atom.macs * layer.busy_cycles
    share = round(step.job.macs / possible, 4) if possible else 0.0
    row |= {"unit": step.unit, "utilization": share}
    if isinstance(step, PipelineStep):
        return row | {"rewrites": " ".join([*step.rewrites, f"{atom.KIND}-compose"])}
    return row | {
        "rewrites": " ".join(
            [*step.rewrites, *_placing_rewrites(step, plan.hardware.tiled_atom(step.unit))]
        ),
        "tiling": spelt(step.tiling),
    }


def why_on_host(plan: Plan, step: Step) -> str:
    if plan.hardware is None:
        return "the design has no hardware"
    if plan.converts(step):
        return "it converts an input or an output, and counts in convert_cycles"
    if any(spec.dtype not in INTEGERS for spec in (*step.specs, *step.result_specs)):
        reads_decoded = any(isinstance(maker.kernel, Decode) for maker in _makers(plan, step))
        return "this operation has no integer form" if reads_decoded else "atoms take only integers"
    if isinstance(step.kernel, Einsum):
        return "no pipeline here is built for it, or the search found that no quicker"
    if (job := describe(step.kernel, step.specs)) is None:
        if isinstance(step.kernel, Windowed) and max(step.kernel.taps(*step.specs)) > MAX_TAPS:
            return f"a window on an atom has at most {MAX_TAPS} taps along each axis"
        return "no kind of atom has this kernel, in these types and shapes"
    if not (
        atoms := [a for a in plan.hardware.atoms if isinstance(a, TiledAtom) and a.accepts(job)]
    ):
        return "none of this design's atoms can run it"
    # A design does not record how its search ended, but it can tell whether space was the trouble.
    depths = {1, ceil_div(job.k, job.x.pixel_axes[0].taps) if job.x.is_image else 1, job.k}
    smallest = [Tiling("mnk", 1, k, n) for k in depths for n in (1, job.n)]
    scratchpads = plan.hardware.scratchpads
    if not any(fits(job, tiling, atom, scratchpads) for atom in atoms for tiling in smallest):
        return "the search found no blocks for it that fit this design's scratchpads"
    return "an atom could run it, but the search stopped at a limit or found the host better"


def _makers(plan: Plan, step: Step) -> list[Step]:
    return [each for each in plan.steps if not set(each.results).isdisjoint(step.operands)]


def _placing_rewrites(step: AtomStep, atom: TiledAtom) -> list[str]:
    """Return the rules by which the step's box became calls of the atom's datapath."""
    job, tile = step.job, atom.datapath
    used = {
        "pack-taps": step.tiling.taps > 1,
        f"{atom.KIND}-stage": True,
        "split-rows": job.m > tile.most_m,
        "split-reduction": job.k > tile.k,
        "split-columns": job.n > tile.n,
        "pad-reduction": job.k % tile.k,
        "pad-columns": job.n % tile.n,
        f"{atom.KIND}-invoke": True,
        "depth-first": step.tiling.follows,
    }
    return [name for name, applies in used.items() if applies]
