"""The layer pipelines of a workload, each behind the usual shell and timed exactly."""

from collections.abc import Sequence

from codesign.atoms.dataflow import Dataflow
from codesign.atoms.dataflow.layer import Stream
from codesign.atoms.dataflow.pipeline import StreamPort, beat_sizes
from codesign.atoms.dataflow.stage import Stage
from codesign.atoms.product.area import PACKED_FACTORS
from codesign.base.errors import InputError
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
from codesign.ir.kernels.network import Network
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.plan import Plan
from codesign.schedule.steps import Placement
from codesign.search.columns import DATAFLOW, STREAM_COLUMNS
from codesign.search.designs import Point
from codesign.search.exploration import Exploration
from codesign.search.figures import timed
from codesign.search.folding import LIMITED, MOST_MACS, Foldings, folds_for
from codesign.search.networks import as_network
from codesign.search.on_cpu import software_plan
from codesign.search.pareto import front_of
from codesign.search.request import Request

_MOST_WEIGHTS = 2**23  # no part holds more on chip


def explore_pipelines(request: Request) -> Exploration:
    """Return the front of a workload's layer pipelines, and of its all-software design."""
    [subject] = request.subjects
    plan = software_plan(subject.workload)
    original = software_plan(subject.original) if subject.original else plan
    software, points = Point.of(request, [timed(original, request.target)]), list[Point]()
    try:
        with progress("folding layer pipelines"):
            points = _Folder(request, plan).points()
    except InputError as error:
        if request.style == DATAFLOW:
            raise InputError(f"{request.names} cannot be a layer pipeline: {error}") from None
        notice(f"{request.names} cannot be a layer pipeline: {error}")
    else:
        if not any(request.budget.allows(point.figures) for point in points):
            smallest = min(points, key=lambda point: point.figures["area"]).figures
            needs = ", ".join(f"{column}={smallest[column]:,.12g}" for column in LIMITED)
            notice(
                f"{request.names}: no layer pipeline is within the limits; the smallest has {needs}"
            )
    # Folds are chosen by a rule of thumb, and not all of their combinations are tried.
    summary = {
        "hardware_sets": len(points),
        "enodes": 0,
        "stop_reason": "saturated",
        "front_proved": False,
    }
    return Exploration(front_of(request, [software, *points], 0), summary, software)


class _Folder:
    def __init__(self, request: Request, plan: Plan) -> None:
        products = (step for step in plan.steps if step.kernel.macs(*step.specs))
        if (weights := sum(step.specs[-1].size for step in products)) > _MOST_WEIGHTS:
            raise InputError(
                f"it has {weights:,} weights to hold on chip; the most is {_MOST_WEIGHTS:,}"
            )
        self._request, (self._base, self._job) = request, as_network(plan)
        banks = 2 * next_power_of_two(max(self._job.x.bytes, self._job.y.bytes))
        if banks > MOST_BYTES:
            raise InputError(f"its input or its result has more than {MOST_BYTES // 2:,} bytes")
        self._sizes = Scratchpads(max(banks, ACTIVATION_SIZES[0]), FEWEST_WEIGHTS, FEWEST_CHANNELS)

    def points(self) -> list[Point]:
        """Return the smallest pipeline, whatever the budget, and those that may be within it."""
        target, limits = self._request.target, dict(self._request.budget.limits)
        limits["macs"] = min(limits.get("macs", MOST_MACS), MOST_MACS)
        per_dsp = 1 + (target.family.dsps(*PACKED_FACTORS) == 1)
        choices = [folds_for(layer, max(limits["macs"], 1), per_dsp) for layer in self._job.layers]
        foldings = Foldings(choices, target)
        intervals = foldings.intervals
        if (asked := limits.get(STREAM_COLUMNS[1])) is not None:
            intervals = [each for each in (*intervals, int(asked)) if each <= asked]
        stages = next(foldings.within(foldings.intervals[-1], {}))
        seen = {tuple(stages): (point := self._point(stages))}
        # The shell and the queues are known only of a whole design, so each stands for the next's.
        for interval in sorted(intervals, reverse=True):
            own = foldings.uses(stages)
            left = {
                c: limits[c] - max(point.figures[c] - own[c], 0) for c in LIMITED if c in limits
            }
            for stages in foldings.within(interval, left):
                point = seen[tuple(stages)] = seen.get(tuple(stages)) or self._point(stages)
        return list(seen.values())

    def _point(self, stages: Sequence[Stage]) -> Point:
        request, job, interval = self._request, self._job, max(stage.busy for stage in stages)
        ports = (job.input, job.x.dtype), (job.layers[-1].output, job.y.dtype)
        beats = [_beat_bytes(*port, interval, request.target.bus.bytes) for port in ports]
        atom = Dataflow(tuple(stage.fold for stage in stages), beats[0], beats[1])
        hardware = Hardware((atom,), self._sizes, request.target.bus)
        [unit] = hardware.units
        placements = [
            Placement(unit, OWN_BLOCKS) if isinstance(step.kernel, Network) else None
            for step in self._base.steps
        ]
        plan = self._base.placed(hardware, placements, resident=False, batch=request.batch)
        return Point.of(request, [timed(plan, request.target)])


def _beat_bytes(stream: Stream, dtype: str, interval: int, bus_bytes: int) -> int:
    """Return the widest beat that is no wider than the bus, unless the interval needs more."""
    sizes = beat_sizes(stream, dtype)
    fast = (size for size in sizes if StreamPort(stream, dtype, size).sample_beats <= interval)
    return max([next(fast, sizes[-1]), *(size for size in sizes if size <= bus_bytes)])
