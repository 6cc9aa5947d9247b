"""A design's floor, and where its other cycles go.

The *floor* is the least that any schedule could take on the same multipliers and the same bus.
Above it, each cycle in which a multiplier does nothing useful is put down to one cause. An atom's
cycles count by its share of the design's multipliers, so the causes add up to the latency.

The latency and each step's cycles are exact. Steps overlap, though, so how the idle cycles divide
between the bus, other work and waiting is an estimate.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from codesign.atoms.declared import Declared
from codesign.base.numbers import ceil_div
from codesign.hardware.atom import TiledAtom
from codesign.hardware.job import JobForm
from codesign.hardware.tiling import Tiling
from codesign.ir.kernels.fused import stages_of
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, AtomStep, PipelineStep, Step, unit_of
from codesign.search.energy import block_sorts
from codesign.search.figures import Timed
from codesign.search.layers import Layer, macs_of

BUS, PADDING, REQUANTISERS, FILLING = "bus", "padding", "requantisers", "filling_and_draining"
OTHER_WORK, WAITING = "other_work", "waiting"
CAUSES = {
    HOST: "the host's own operations, and starting the accelerator",
    BUS: "loads and stores that no work hides",
    PADDING: "multipliers that a layer's shape cannot fill",
    REQUANTISERS: "sums that wait for a requantiser",
    FILLING: "multipliers that idle at the start and the end of each block",
    OTHER_WORK: "pools, sums, copies and other work that needs no multiplier",
    WAITING: "an atom that waits for another, or for an instruction",
}


def floor_cycles(timed: Timed, macs: int) -> int:
    """Return the floor of a design whose workload has so many multiply-accumulates.

    It is 0 with no hardware. Work that a rewrite has saved is no part of it.
    """
    # An ideal bus loads and stores at once, so a design that only streams can beat its bound.
    latency = timed.totals["accel_cycles"] + timed.totals["host_cycles"]
    return int(min(max(least_cycles(timed, macs)), latency))


def least_cycles(timed: Timed, macs: int) -> tuple[int, int]:
    """Return the cycles that the multipliers need, and those that the bus needs."""
    plan, totals = timed.plan, timed.totals
    if (hardware := plan.hardware) is None:
        return 0, 0
    work = min(macs, int(totals["atom_macs"] + totals["host_macs"]))
    multiplying = ceil_div(work, hardware.macs) if hardware.macs else 0
    return multiplying, ceil_div(_least_bytes(plan), hardware.bus.bytes)


def _least_bytes(plan: Plan) -> int:
    """Return the bytes of the weights, inputs and outputs of all that runs on the accelerator."""
    placed = [step for step in plan.steps if unit_of(step) != HOST]
    made = {
        tensor: spec.bytes
        for s in placed
        for tensor, spec in zip(s.results, s.result_specs, strict=True)
    }
    hosted = (tensor for step in plan.steps if unit_of(step) == HOST for tensor in step.operands)
    crossing = {
        tensor: made[tensor] for tensor in (*hosted, *plan.outputs.values()) if tensor in made
    }
    for step in placed:
        is_built_in = isinstance(step, PipelineStep) and bool(step.atom.contents)
        packed_bits = getattr(stages_of(step.kernel)[0], "w_bits", 0)
        for position, (tensor, spec) in enumerate(zip(step.operands, step.specs, strict=True)):
            if tensor not in made and not (is_built_in and position):
                is_packed = packed_bits and position == 1
                crossing[tensor] = spec.size * packed_bits // 8 if is_packed else spec.bytes
    return sum(crossing.values())


def losses(timed: Timed, floor: int) -> dict[str, float]:
    """Return the cycles above the floor, by cause."""
    plan, totals = timed.plan, timed.totals
    lost = dict.fromkeys(CAUSES, 0.0) | {HOST: float(totals["host_cycles"])}
    if (hardware := plan.hardware) is None:
        return lost
    useful, all_macs = 0.0, max(hardware.macs, 1)
    for step, layer in zip(reversed(plan.steps), reversed(timed.layers), strict=False):
        for multipliers, busy in _busy_multipliers(plan, step, layer):
            share = multipliers / all_macs
            useful += share * busy.useful
            for cause, cycles in zip((PADDING, REQUANTISERS, FILLING), busy[1:], strict=True):
                lost[cause] += share * cycles
    idle = totals["accel_cycles"] + totals["host_cycles"] - useful - sum(lost.values())
    for cause, cycles in _exposed(timed).items():
        lost[cause] += (taken := min(cycles, max(idle, 0)))
        idle -= taken
    lost[WAITING] = max(idle, 0)
    if floor <= useful:  # a rewrite has added products, of zeros
        lost[PADDING] += useful - floor
        return lost
    # The rest of the floor is the bus's own, or else products that the host does.
    above = floor - useful
    for cause in (HOST, BUS) if totals["host_macs"] else (BUS,):
        lost[cause] -= (taken := min(lost[cause], above))
        above -= taken
    on_chip = sum(lost.values()) - lost[HOST]
    kept = max(1 - above / on_chip, 0) if on_chip else 0
    return {cause: cycles * (1 if cause == HOST else kept) for cause, cycles in lost.items()}


def in_whole_cycles(lost: Mapping[str, float], total: int) -> dict[str, int]:
    """Return the losses as whole numbers that add up to just that total."""
    scale = total / (sum(lost.values()) or 1)
    exact = {cause: round(cycles * scale, 6) for cause, cycles in lost.items()}
    whole = {cause: math.floor(cycles) for cause, cycles in exact.items()}
    by_remainder = sorted(exact, key=lambda cause: whole[cause] - exact[cause])
    each, more = divmod(total - sum(whole.values()), len(whole))
    return {cause: n + each + (cause in by_remainder[:more]) for cause, n in whole.items()}


class _Busy(NamedTuple):
    """The cycles in which some multipliers work on one step."""

    useful: float
    padding: float
    requantising: float = 0
    filling: float = 0


def _busy_multipliers(plan: Plan, step: Step, layer: Layer) -> Iterator[tuple[int, _Busy]]:
    """Yield each set of multipliers that a step uses, with their cycles."""
    if isinstance(step, PipelineStep) and (stages := step.atom.stages()):
        for stage in (stage for stage in stages if stage.multipliers):
            useful = min(stage.macs / stage.multipliers, stage.busy)
            yield stage.multipliers, _Busy(useful, stage.busy - useful)
    elif isinstance(step, AtomStep | PipelineStep) and plan.hardware and macs_of(step):
        atom, busy = plan.hardware.atom(step.unit), layer.busy_cycles
        if not atom.macs:
            return
        useful, stepping, finishing = min(macs_of(step) / atom.macs, busy), float(busy), float(busy)
        if isinstance(step, AtomStep) and isinstance(atom, TiledAtom):
            reads, results = _steps_and_results(step.job.form, step.tiling, atom)
            stepping = min(max(reads, useful), busy)
            finishing = min(max(results, stepping), busy)
        yield atom.macs, _Busy(useful, stepping - useful, finishing - stepping, busy - finishing)


@lru_cache(maxsize=2**13)
def _steps_and_results(form: JobForm, tiling: Tiling, atom: TiledAtom) -> tuple[float, float]:
    """Return the cycles in which an atom reads activations, and those in which it gives results."""
    job, reads, results = form.job, 0.0, 0.0
    for count, m, k, n, finishes in block_sorts(job, tiling):
        reads += count * atom.port_reads(job, m, k, n, tiling.taps).get("activations", 0)
        results += count * finishes * ceil_div(m * n, atom.lanes_out)
    # An array may take several cycles for each read, as a bit-serial one does.
    interval = atom.interval if isinstance(atom, Declared) else 1
    return float(reads * interval) * job.batches, float(results) * job.batches


def _exposed(timed: Timed) -> dict[str, float]:
    """Return the cycles in which the multipliers wait for other things, by cause."""
    plan, exposed = timed.plan, dict.fromkeys((OTHER_WORK, BUS, FILLING), 0.0)
    preloads = timed.layers[: len(timed.layers) - len(plan.steps)]
    exposed[BUS] += sum(layer.moving_cycles for layer in preloads)
    for group in _together(plan.steps, timed.layers[len(preloads) :]):
        cycles, busy = sum(layer.cycles for _, layer in group), Counter[str]()
        for step, layer in group:
            busy[unit_of(step)] += layer.busy_cycles
        working = min(max(busy.values()), cycles)
        multiplying = sum(layer.busy_cycles for step, layer in group if macs_of(step))
        exposed[OTHER_WORK] += max(working - multiplying, 0)
        exposed[BUS] += min(cycles - working, sum(layer.moving_cycles for _, layer in group))
        if isinstance(step := group[0][0], PipelineStep) and (stages := step.atom.stages()):
            exposed[FILLING] += max(working - max(stage.busy for stage in stages), 0)
    return exposed


def _together(steps: Sequence[Step], layers: Sequence[Layer]) -> list[list[tuple[Step, Layer]]]:
    """Return the steps on atoms, with those that run depth-first as one group."""
    groups: list[list[tuple[Step, Layer]]] = []
    for step, layer in zip(steps, layers, strict=True):
        if isinstance(step, AtomStep) and step.tiling.follows and groups:
            groups[-1].append((step, layer))
        elif isinstance(step, AtomStep | PipelineStep):
            groups.append([(step, layer)])
    return groups
