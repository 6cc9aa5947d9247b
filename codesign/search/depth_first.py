"""Running layers depth-first in the best designs, with the memories that this needs.

The sweep costs steps one after another, on memories that know nothing of groups. Each design that
is worth it is then offered rolling buffers and room for more biases and scales; and, if its groups
would contend for ports, more banks. It keeps only what its groups use, and is timed again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codesign.base.numbers import next_power_of_two, round_up
from codesign.hardware.accelerator import Hardware
from codesign.hardware.memory import BIAS_BYTES, BIASES, MOST_BANKS, MOST_BYTES, SCALE_BYTES, SCALES
from codesign.schedule.allocation import UnfitGroup, allocate
from codesign.schedule.fit import fits_once
from codesign.schedule.groups import constant_bytes, in_groups, members_of
from codesign.schedule.steps import AtomStep, Step, placement_of, unit_of
from codesign.search.columns import on_front
from codesign.search.designs import Point
from codesign.search.figures import timed
from codesign.search.groups import grouping
from codesign.search.request import Request
from codesign.search.space import hardware_columns

_WORTH_TIMING = 0.02  # the share of a design's cycles that groups must be likely to save
_APART = 1.1  # designs that are nearer than this ratio of cycles mostly gain alike
_FEW_STEPS = 24  # with no more, timing is so quick that every design of the front is tried
_MOST_CHANNELS = 2048


def depth_first(request: Request, timed_points: Sequence[Point]) -> Iterator[Point]:
    """Yield a new point for each design that groups make faster."""
    for point in _worth_trying(request, timed_points):
        assert point.hardware is not None
        best = point
        for hardware in _offers(request, point.hardware):
            more_banks = hardware.scratchpads.banks > point.hardware.scratchpads.banks
            if more_banks and not _contends(best):
                break
            if best is not point and not more_banks:
                continue
            found = _grouped(request, point, hardware)
            if found and found.figures[request.searched] < best.figures[request.searched]:
                yield (best := found)
                yield from _without_rolling(request, found, point.hardware)
                if more_banks:
                    break


def _worth_trying(request: Request, points: Sequence[Point]) -> Iterator[Point]:
    """Yield points along the front, and all near its fast end, unless one atom is always busy."""
    built = sorted((p for p in points if p.hardware), key=lambda p: p.figures["area"])
    marks = on_front([point.figures for point in built], request.objectives)
    cycles = [point.figures[request.searched] for point in built]
    tried: list[float] = []
    steps = sum(len(each.plan.steps) for each in built[0].timings) if built else 0
    apart = _APART if steps > _FEW_STEPS else 0
    for point, is_on_front, own in sorted(
        zip(built, marks, cycles, strict=True), key=lambda each: each[2]
    ):
        is_apart = is_on_front and (not tried or own > apart * tried[-1])
        if (is_apart or own < _APART * min(cycles)) and _has_slack(point):
            tried.append(own)
            yield point


def _has_slack(point: Point) -> bool:
    """Return whether, in some workload, even the busiest atom waits for a part of the time."""
    for plan, totals, layers in point.timings:
        busy = Counter[str]()
        for step, layer in zip(reversed(plan.steps), reversed(layers), strict=False):
            busy[unit_of(step)] += layer.busy_cycles * isinstance(step, AtomStep)
        if max(busy.values(), default=0) < (1 - 2 * _WORTH_TIMING) * totals["accel_cycles"]:
            return True
    return False


def _offers(request: Request, hardware: Hardware) -> Iterator[Hardware]:
    """Yield the hardware with the memories that groups might have, as they are to be tried."""
    if request.library.fixed:
        yield hardware
        return
    rolling = replace(hardware.scratchpads, rolling=1)
    roomy = replace(rolling, channels=max(rolling.channels, _MOST_CHANNELS))
    # More banks are smaller ones, unless the whole grows as well.
    totals = rolling.activations, min(rolling.activations * MOST_BANKS // rolling.banks, MOST_BYTES)
    banked = [replace(s, banks=MOST_BANKS, activations=n) for n in totals for s in (roomy, rolling)]
    for sizes in dict.fromkeys([roomy, rolling, *banked]):
        yield replace(hardware, scratchpads=sizes)


def _groups(steps: Sequence[Step]) -> list[list[AtomStep]]:
    tiled = [step for step in steps if isinstance(step, AtomStep)]
    return [tiled[group.start : group.stop] for group in in_groups(tiled) if len(group) > 1]


def _contends(point: Point) -> bool:
    """Return whether a group has more readers at once than two banks can serve; or, if there are
    no groups, whether one could have."""
    groups = [group for own in point.timings for group in _groups(own.plan.steps)]
    whole = ([s for s in own.plan.steps if isinstance(s, AtomStep)] for own in point.timings)
    return any(
        len({step.unit for step in group}) + any(step.job.epilogue.residual for step in group) > 2
        for group in groups or whole
    )


def _grouped(request: Request, point: Point, offered: Hardware) -> Point | None:
    """Return the point with its groups on what they use of the offered hardware, if it may gain."""
    assert point.hardware is not None
    sizes, mappings, gain = offered.scratchpads, list[list[Step]](), 0.0
    least = replace(
        offered, scratchpads=replace(sizes, channels=point.hardware.scratchpads.channels)
    )
    if not request.budget.allows(hardware_columns(least, request.target)):
        return None
    for subject, own in zip(request.subjects, point.timings, strict=True):
        tilings, saved = grouping(own, offered)
        gain += subject.weight * saved
        mappings.append(
            [
                replace(step, tiling=tilings[step.operation])
                if isinstance(step, AtomStep) and step.operation in tilings
                else step
                for step in own.plan.steps
            ]
        )
    hardware = _trimmed(offered, point.hardware, [g for steps in mappings for g in _groups(steps)])
    tiled = (step for steps in mappings for step in steps if isinstance(step, AtomStep))
    fit = sizes.bank_bytes == point.hardware.scratchpads.bank_bytes or all(
        fits_once(step.job.form, step.tiling, hardware.tiled_atom(step.unit), sizes)
        for step in tiled
    )
    allowed = request.budget.allows(hardware_columns(hardware, request.target))
    if not (fit and allowed) or gain < _WORTH_TIMING * point.figures[request.searched]:
        return None
    return _timed_again(request, point, hardware, mappings)


def _without_rolling(request: Request, point: Point, before: Hardware) -> Iterator[Point]:
    """Yield the point again if its groups also fit with whole tensors for their windows."""
    assert point.hardware is not None
    sizes = point.hardware.scratchpads
    if sizes.rolling > before.scratchpads.rolling:
        hardware = replace(point.hardware, scratchpads=replace(sizes, rolling=0))
        mappings = [own.plan.steps for own in point.timings]
        try:
            for group in (group for steps in mappings for group in _groups(steps)):
                allocate(group, hardware)
        except UnfitGroup:
            return
        yield _timed_again(request, point, hardware, mappings)


def _timed_again(
    request: Request, point: Point, hardware: Hardware, mappings: Sequence[Sequence[Step]]
) -> Point:
    timings = []
    for own, steps in zip(point.timings, mappings, strict=True):
        assert own.plan.base is not None
        placements = list(map(placement_of, steps))
        plan = own.plan.base.placed(
            hardware, placements, resident=request.resident, batch=request.batch
        )
        timings.append(timed(plan, request.target))
    return Point.of(request, timings)._replace(estimate=point.estimate)


def _trimmed(offered: Hardware, before: Hardware, groups: Sequence[Sequence[AtomStep]]) -> Hardware:
    """Return the offered hardware, less what it had not before and the groups do not use."""
    channels, rolling = before.scratchpads.channels, before.scratchpads.rolling
    for group in groups:
        held = Counter[str]()
        for step, member in zip(group, members_of(group), strict=True):
            rolling |= step.job.x.is_image and member.makers[0] is not None
            sizes = constant_bytes(step.job.form, step.tiling, offered.tiled_atom(step.unit))
            for holds, entry in ((BIASES, BIAS_BYTES), (SCALES, SCALE_BYTES)):
                if holds in sizes:
                    name = offered.memory_name(step.unit, holds)
                    held[name] += round_up(sizes[holds], offered.memories[name].grain) // entry
        channels = max(channels, next_power_of_two(max(held.values(), default=1)))
    rolling = min(int(rolling), offered.scratchpads.rolling)
    return replace(
        offered, scratchpads=replace(offered.scratchpads, channels=channels, rolling=rolling)
    )
