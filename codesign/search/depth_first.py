"""Running layers depth-first in a design, with the memories that this needs.

The sweep costs steps one after another, on memories that know nothing of groups. A design that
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
from codesign.schedule.steps import AtomStep, Step, unit_of
from codesign.search.designs import Point
from codesign.search.groups import grouping
from codesign.search.request import Request
from codesign.search.space import hardware_columns
from codesign.search.tilings import heights_of

_WORTH_TIMING = 0.02  # the share of a design's cycles that groups must be likely to save
_MOST_CHANNELS = 2048


def depth_first(request: Request, point: Point) -> Iterator[Point]:
    """Yield the point again for each hardware on which groups make it faster."""
    if point.hardware is None or not _has_slack(point):
        return
    best = point
    for hardware in _offers(request, point.hardware):
        more_banks = hardware.scratchpads.banks > point.hardware.scratchpads.banks
        if more_banks and not _contends(best):
            break
        # Groups that took larger tables are tried without them too, since those cost area.
        rival = best if more_banks else point
        if best is not point and not more_banks and _channels(best) == _channels(point):
            continue
        found = _grouped(request, point, hardware)
        if found and found.figures[request.searched] < rival.figures[request.searched]:
            yield found
            yield from _without_rolling(request, found, point.hardware)
            best = min(best, found, key=lambda each: each.figures[request.searched])
            if more_banks:
                break


def _channels(point: Point) -> int:
    return point.hardware.scratchpads.channels if point.hardware else 0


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
    for sizes in dict.fromkeys([roomy, rolling, *banked * (rolling.banks < MOST_BANKS)]):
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
    if not request.budget.allows(hardware_columns(request.built(least), request.target)):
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
    groups = [group for steps in mappings for group in _groups(steps)]
    hardware = request.built(_trimmed(offered, point.hardware, groups))
    allowed = request.budget.allows(hardware_columns(hardware, request.target))
    if not allowed or gain < _WORTH_TIMING * point.figures[request.searched]:
        return None
    if sizes.bank_bytes < point.hardware.scratchpads.bank_bytes:
        refitted = [[_refitted(step, hardware) for step in steps] for steps in mappings]
        if not all(map(all, refitted)):
            return None
        mappings = [list(filter(None, steps)) for steps in refitted]
    return point.changed(request, hardware, mappings)


def _refitted(step: Step, hardware: Hardware) -> Step | None:
    """Return the step with no more rows in a block than smaller banks hold, or None if none do."""
    if not isinstance(step, AtomStep):
        return step
    atom, own = hardware.tiled_atom(step.unit), step.tiling
    for m in (own.m, *sorted((m for m in heights_of(step.job) if m < own.m), reverse=True)):
        if fits_once(step.job.form, own._replace(m=m), atom, hardware.scratchpads):
            return replace(step, tiling=own._replace(m=m))
    return None


def _without_rolling(request: Request, point: Point, before: Hardware) -> Iterator[Point]:
    """Yield the point again if its groups also fit with whole tensors for their windows."""
    assert point.hardware is not None
    sizes = point.hardware.scratchpads
    if sizes.rolling > before.scratchpads.rolling:
        hardware = request.built(replace(point.hardware, scratchpads=replace(sizes, rolling=0)))
        mappings = [own.plan.steps for own in point.timings]
        try:
            for group in (group for steps in mappings for group in _groups(steps)):
                allocate(group, hardware)
        except UnfitGroup:
            return
        yield point.changed(request, hardware)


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
