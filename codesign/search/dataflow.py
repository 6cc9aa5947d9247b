"""The layer pipelines of a workload, each behind the usual shell and timed exactly."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from codesign.atoms.dataflow import Dataflow
from codesign.atoms.dataflow.layer import Stream
from codesign.atoms.dataflow.pipeline import StreamPort, beat_sizes
from codesign.atoms.dataflow.stage import Stage
from codesign.atoms.product.area import PACKED_FACTORS
from codesign.base.errors import InputError
from codesign.base.memory import uncollected
from codesign.base.numbers import next_power_of_two
from codesign.base.progress import notice, progress
from codesign.hardware.accelerator import Hardware
from codesign.hardware.memory import (
    ACTIVATION_SIZES,
    FEWEST_CHANNELS,
    FEWEST_WEIGHTS,
    MOST_BYTES,
    Scratchpads,
)
from codesign.ir.folding import Call
from codesign.ir.kernels.network import Network
from codesign.ir.workload import Workload
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.plan import Plan
from codesign.schedule.steps import Placement
from codesign.search.columns import DATAFLOW, LATENCY, RATE, STREAM_COLUMNS
from codesign.search.designs import Point
from codesign.search.exploration import Exploration
from codesign.search.figures import timed
from codesign.search.folding import LIMITED, MOST_MACS, Foldings, folds_of
from codesign.search.networks import network_of
from codesign.search.on_cpu import software_plan
from codesign.search.pareto import OverBudget, front_of
from codesign.search.request import Request

_PIXEL_SHARE = 8  # a pixel comes within one over this of the interval, where a beat can be so wide
_MUCH_FASTER = 4
_LUTS_A_MAC = 200  # roughly, with its share of the windows and the queues
_BLOCK_BYTES = 2048  # in 18 kbit of block RAM
_MOST_WEIGHTS = 2**23  # no part holds more on chip


def pipeline_points(request: Request) -> list[Point]:
    """Return the front of a workload's pipelines, or the smallest if none is within the budget.

    Raises `InputError` with the reason if it cannot be a pipeline.
    """
    with uncollected():
        points = _Folder(request).points()
    with suppress(OverBudget):
        return front_of(_for_pipelines(request), points, 0)
    return [min(points, key=lambda point: point.figures["area"])]


def explore_pipelines(request: Request, folded: Callable[[], list[Point]]) -> Exploration:
    """Return the front of the `folded` pipelines and of the workload's all-software design."""
    [subject] = request.subjects
    original = software_plan(subject.original or subject.workload)
    original = Plan(original.mapping, None, batch=request.batch)
    software, points = Point.of(request, [timed(original, request.target)]), list[Point]()
    try:
        with progress("folding layer pipelines"):
            points = folded()
    except InputError as error:
        if request.style == DATAFLOW:
            raise InputError(f"{request.names} cannot be a layer pipeline: {error}") from None
        notice(f"{request.names} cannot be a layer pipeline: {error}")
    is_affordable = any(request.budget.allows(point.figures) for point in points)
    if points and not is_affordable:
        needs = ", ".join(f"{column}={points[0].figures[column]:,.12g}" for column in LIMITED)
        notice(f"{request.names}: no layer pipeline is within the limits; the smallest has {needs}")
    listed = front_of(_for_pipelines(request), [software, *points], 0)
    if is_affordable and not listed[-1].hardware and request.style == DATAFLOW:
        notice(f"{request.names}: software is faster than launching any layer pipeline")
    # Folds are chosen by a rule of thumb, and not all of their combinations are tried.
    summary = {
        "hardware_sets": len(points),
        "enodes": 0,
        "stop_reason": "saturated",
        "front_proved": False,
    }
    return Exploration(listed, summary, software)


def _for_pipelines(request: Request) -> Request:
    return replace(request, objectives=(*request.objectives, *[RATE] * request.counts_rate))


def notice_faster_pipeline(request: Request, engines: Sequence[Point]) -> None:
    """Say so if a pipeline within the budget would be several times faster than every engine.

    That is only a guess from the workload's shapes, since folding takes seconds.
    """
    workload = request.subjects[0].workload
    limits = defaultdict(lambda: math.inf, request.budget.limits)
    is_free = request.is_default_library and len(request.subjects) == 1 and not request.resident
    if not (is_free and engines[-1].hardware) or workload.folded.deferred or workload.defaults:
        return
    products = _products(workload)
    room = limits["dsps"] + limits["luts"] / _LUTS_A_MAC, limits["area"] / _LUTS_A_MAC
    macs = int(max(min(*room, limits["macs"], MOST_MACS), 1))
    interval = max(workload.macs // macs, *(call.specs[0].rows for call in products), 1)
    held = limits["brams"] / request.target.family.block_share * _BLOCK_BYTES
    fits = sum(call.specs[-1].size for call in products) <= min(held, _MOST_WEIGHTS)
    cycles = min(point.figures[LATENCY] for point in engines)
    if fits and cycles > _MUCH_FASTER * interval:
        with suppress(InputError):
            network_of(workload)
            notice(
                f"{request.names}: a layer pipeline might take a sample about every {interval:,} "
                f"cycles, against {cycles:,} here; try --style any"
            )


def _products(workload: Workload) -> list[Call]:
    return [c for c in workload.calls if not workload.is_fixed(c) and c.kernel.macs(*c.specs)]


class _Folder:
    def __init__(self, request: Request) -> None:
        workload = request.subjects[0].workload
        if (weights := sum(call.specs[-1].size for call in _products(workload))) > _MOST_WEIGHTS:
            raise InputError(
                f"it has {weights:,} weights to hold on chip; the most is {_MOST_WEIGHTS:,}"
            )
        self._request, (self._base, self._job) = request, network_of(workload)
        banks = 2 * next_power_of_two(max(self._job.x.bytes, self._job.y.bytes))
        if banks > MOST_BYTES:
            raise InputError(f"its input or its result has more than {MOST_BYTES // 2:,} bytes")
        self._sizes = Scratchpads(max(banks, ACTIVATION_SIZES[0]), FEWEST_WEIGHTS, FEWEST_CHANNELS)

    def points(self) -> list[Point]:
        """Return the smallest pipeline, whatever the budget, and those that may be within it."""
        target, limits = self._request.target, dict(self._request.budget.limits)
        limits["macs"] = min(limits.get("macs", MOST_MACS), MOST_MACS)
        per_dsp = 1 + (target.family.dsps(*PACKED_FACTORS) == 1)
        foldings = Foldings(folds_of(self._job.layers, max(limits["macs"], 1), per_dsp), target)
        intervals = foldings.intervals
        if (asked := limits.get(STREAM_COLUMNS[1])) is not None:
            intervals = [each for each in (*intervals, int(asked)) if each <= asked]
        stages = next(foldings.within(foldings.intervals[-1], {}))
        seen = {tuple(stages): (point := self._point(stages))}
        for interval in sorted(intervals, reverse=True):
            # The shell and the queues are known only of a whole design, so the last one's stand in.
            # If that was too hopeful, the design that it gave stands in for a second try.
            for _ in range(2):
                own, has = foldings.uses(stages), point.figures
                left = {c: limits[c] - max(has[c] - own[c], 0) for c in LIMITED if c in limits}
                for stages in foldings.within(interval, left):
                    point = seen[tuple(stages)] = seen.get(tuple(stages)) or self._point(stages)
                if all(point.figures[column] <= limits[column] for column in left):
                    break
        return list(seen.values())

    def _point(self, stages: Sequence[Stage]) -> Point:
        request, job, interval = self._request, self._job, max(stage.busy for stage in stages)
        ports = (job.input, job.x.dtype), (job.layers[-1].output, job.y.dtype)
        beats = [_beat_bytes(*port, interval, request.target.bus.bytes) for port in ports]
        atom = Dataflow(tuple(stage.fold for stage in stages), beats[0], beats[1])
        hardware = Hardware((atom,), self._sizes, request.target.bus)
        plan = on_pipeline(self._base, hardware, request.batch)
        return Point.of(request, [timed(plan, request.target)])


def on_pipeline(base: Plan, hardware: Hardware, batch: int = 1) -> Plan:
    """Return a plan that `network_of` gave, with its network on the hardware's only atom."""
    [unit] = hardware.units
    own = Placement(unit, OWN_BLOCKS)
    placements = [own if isinstance(step.kernel, Network) else None for step in base.steps]
    return base.placed(hardware, placements, resident=False, batch=batch)


def _beat_bytes(stream: Stream, dtype: str, interval: int, bus_bytes: int) -> int:
    """Return the widest beat that is no wider than the bus, unless the interval needs more.

    No stage works on part of a pixel, so one pixel's beats must also be a small share of that.
    """
    sizes = beat_sizes(stream, dtype)
    ports = (StreamPort(stream, dtype, size) for size in sizes)
    fast = (
        port.bytes for port in ports if port.beats * max(stream.pixels, _PIXEL_SHARE) <= interval
    )
    return max([next(fast, sizes[-1]), *(size for size in sizes if size <= bus_bytes)])
