"""The exact cycles of a pipeline, and the least depth of each queue, without simulation.

The input port admits pixels at an even pace, a sample in each *interval*, which is the time of the
busiest stage. With queues that are deep enough no stage then waits for room. A step starts when its
pixels have come and the step before is over, which is a running maximum. The most results that are
then under way to one reader are the depth that its queue needs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from codesign.atoms.dataflow.layer import Stream
from codesign.atoms.dataflow.stage import Stage
from codesign.base.arrays import Array
from codesign.hardware.isa import QUEUE_LATENCY


class Timing(NamedTuple):
    """Cycles count from the first input beat. So many `samples` show all that can happen.

    `depths` are by a stream and its reader, where the output port is one past the last stage.
    `ends` say when each stage is done with the first sample.
    """

    interval: int
    latency: int
    samples: int
    depths: dict[tuple[int, int], int]
    ends: list[int]


class _Made(NamedTuple):
    """When each pixel of a stream needs room in its queues, and when it is at their heads."""

    begun: Array
    arrived: Array


def timing_of(source: Stream, stages: Sequence[Stage], beats: tuple[int, int]) -> Timing:
    """`beats` are those of a pixel, at the input port and at the output port."""
    pixels = source.pixels, stages[-1].layer.output.pixels
    interval = int(max(*np.multiply(pixels, beats), *(stage.busy for stage in stages)))
    samples = 3
    while (timing := _timed(source, stages, beats, interval, samples)) is None:
        samples += max(samples // 2, 1)
    return timing


def _timed(
    source: Stream, stages: Sequence[Stage], beats: tuple[int, int], interval: int, samples: int
) -> Timing | None:
    """Return the timing, or None if so many samples are too few to be sure of it.

    Every stage must have come to repeat itself, and for as long as any result is under way.
    """
    admitted = -(-np.arange(samples * source.pixels) * interval // source.pixels)
    streams = [_Made(admitted, admitted + beats[0] - 1 + QUEUE_LATENCY)]
    depths, all_ends, longest = dict[tuple[int, int], int](), list[Array](), list[int]()

    def run(sources: Sequence[int], takes: Array, cycles: Array) -> tuple[Array, Array]:
        """Return the first and the last cycle of each step, of which some take a pixel."""
        ready, before = np.zeros(len(takes), np.int64), np.cumsum(cycles) - cycles
        ready[takes] = np.max([streams[each].arrived for each in sources], axis=0)
        starts = before + np.maximum.accumulate(ready - before)
        all_ends.append(ends := starts + cycles - 1)
        for each in sources:
            begun = streams[each].begun
            longest.append(np.max(ends[takes] - begun))
            gone = np.searchsorted(ends[takes], begun)
            depths[each, len(streams) - 1] = int(np.max(np.arange(len(begun)) - gone)) + 1
        return starts, ends

    for stage in stages:
        window = stage.layer.window
        one = np.zeros((2, window.steps), bool)
        one[0, : window.pixels] = one[1, window.due_steps] = True
        takes, gives = np.tile(one, samples * window.images)
        cycles = np.where(gives | (window.rounds > 1), stage.cycles, 1)
        starts, ends = run(stage.layer.sources, takes, cycles)
        streams.append(_Made(starts[gives], ends[gives] + stage.latency + QUEUE_LATENCY))
    count = len(streams[-1].begun)
    _, sent = run([len(stages)], np.ones(count, bool), np.full(count, beats[1]))
    repeats = 2 + max(longest) // interval
    lasts = (ends.reshape(samples, -1)[-repeats:] for ends in all_ends)
    if repeats > samples or any(np.any(np.diff(ends, axis=0) != interval) for ends in lasts):
        return None
    firsts = [int(made.arrived.reshape(samples, -1)[0, -1]) for made in streams[1:]]
    return Timing(interval, int(sent[count // samples - 1]), samples, depths, firsts)
