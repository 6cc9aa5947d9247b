"""Both ends of a pipeline's streams, for whichever simulator runs the core between them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Driven(NamedTuple):
    tdata: int
    tvalid: bool
    tready: bool


class Beat(NamedTuple):
    cycle: int  # from that of the first input beat
    tdata: int
    tlast: bool


@dataclass
class StreamBench:
    """It offers `beats`, until `wanted` have come back or it has run for `patience` cycles.

    In each cycle each end begins a pause with the chance `stalls`. A simulator calls
    `drive`, and then `observe`.
    """

    beats: Sequence[int]
    wanted: int
    patience: int
    stalls: float = 0
    got: list[Beat] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._random, self._driven = random.Random(0), Driven(0, False, False)
        self._sent = self._cycle = self._first = 0
        self._pauses = [0, 0]

    @property
    def is_over(self) -> bool:
        return len(self.got) >= self.wanted or self._cycle >= self.patience

    def drive(self) -> Driven:
        # What is offered stays offered until it is taken.
        offers = self._driven.tvalid or (self._sent < len(self.beats) and not self._pausing(0))
        self._driven = Driven(self.beats[self._sent] if offers else 0, offers, not self._pausing(1))
        return self._driven

    def _pausing(self, end: int) -> bool:
        """Most pauses are short, but a few are long enough to fill or to drain every queue."""
        if not self._pauses[end] and self._random.random() < self.stalls:
            self._pauses[end] = int(min(self._random.paretovariate(1), self.patience / 1000 + 1))
        is_pausing, self._pauses[end] = self._pauses[end] > 0, max(self._pauses[end] - 1, 0)
        return is_pausing

    def observe(self, is_ready: bool, is_valid: bool, tdata: int, tlast: bool) -> None:
        if self._driven.tvalid and is_ready:
            self._first = self._first if self._sent else self._cycle
            self._sent, self._driven = self._sent + 1, self._driven._replace(tvalid=False)
        if is_valid and self._driven.tready:
            self.got.append(Beat(self._cycle - self._first, tdata, tlast))
        self._cycle += 1
