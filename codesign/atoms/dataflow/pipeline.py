"""A whole layer pipeline, as data: its stages, its two ports and its timing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from codesign.atoms.dataflow.layer import Layer, Stream
from codesign.atoms.dataflow.stage import Stage
from codesign.atoms.dataflow.timing import Timing, timing_of
from codesign.base.numbers import next_power_of_two
from codesign.ir.dtypes import item_bytes

WIDEST_BEAT = 64  # bytes
FEED_DEPTH = 8  # beats, which cover the time from a read of the scratchpad until it is taken


class StreamPort(NamedTuple):
    """A beat has so many `bytes`, which are some neighbouring channels of one pixel."""

    stream: Stream
    dtype: str
    bytes: int

    @property
    def elements(self) -> int:
        return self.bytes // item_bytes(self.dtype)

    @property
    def beats(self) -> int:
        """The beats of a pixel."""
        return self.stream.channels // self.elements

    @property
    def sample_beats(self) -> int:
        return self.stream.pixels * self.beats


def beat_sizes(stream: Stream, dtype: str) -> list[int]:
    """Return the bytes that a beat can have, such that it divides a pixel."""
    item = item_bytes(dtype)
    return [n * item for n in range(1, WIDEST_BEAT // item + 1) if stream.channels % n == 0]


@dataclass(frozen=True, eq=False)
class Pipeline:
    stages: tuple[Stage, ...]
    input: StreamPort
    output: StreamPort

    @cached_property
    def timing(self) -> Timing:
        return timing_of(self.input.stream, self.stages, (self.input.beats, self.output.beats))

    @property
    def layers(self) -> list[Layer]:
        return [stage.layer for stage in self.stages]

    @property
    def streams(self) -> list[Stream]:
        return [self.input.stream, *(layer.output for layer in self.layers)]

    @property
    def is_paced(self) -> bool:
        """Whether the input port must hold pixels back, since it could take them faster."""
        return self.input.sample_beats < self.timing.interval


def queue_rows(depth: int) -> int:
    """Return the rows of the RAM in a queue of that depth."""
    return next_power_of_two(max(depth, 2))
