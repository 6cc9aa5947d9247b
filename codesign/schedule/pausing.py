"""The exact cycles of loads on an ideal memory that is slower than the loader was built for.

The loader walks a beat a cycle, and can await only so many. It asks for a burst as it walks that
burst's first beat, and the memory then gives all its beats in a row. So the loader pauses within a
burst until earlier beats land, and it asks for the next too late to hide the latency. The cycles
therefore depend on where bursts end, and so on the addresses: they hold for an image that starts
on a multiple of 4 KiB.
"""

from bisect import bisect_right
from collections.abc import Iterator

from codesign.hardware.fpga.bus import Bus
from codesign.schedule.latencies import WALK_LATENCY, load_latency
from codesign.schedule.table import Transfer


class PausingLoader:
    """Follows the loads of one segment. Beats are numbered from its first."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self.beats = bus, 0
        self._firsts: list[int] = []  # the first beat of each burst
        self._landings: list[int] = []  # and the cycle in which that is written

    def load(self, transfer: Transfer, start: int) -> int:
        """Add a load with that start, and return the cycle in which its last beat is walked."""
        unpaused = start + WALK_LATENCY - self.beats
        for length in self._bursts(transfer):
            asked = self._walked(self.beats, unpaused)
            after_last = self.landing(self.beats - 1) + 1
            self._landings.append(max(asked + load_latency(self._bus.latency), after_last))
            self._firsts.append(self.beats)
            self.beats += length
        return self._walked(self.beats - 1, unpaused)

    def landing(self, beat: int) -> int:
        """Return the cycle in which a beat is written; or 0 for one before the first."""
        burst = bisect_right(self._firsts, beat) - 1
        return self._landings[burst] + beat - self._firsts[burst] if beat >= 0 else 0

    def _walked(self, beat: int, unpaused: int) -> int:
        # The queue of awaited beats holds one more than its depth, at its head.
        return max(unpaused + beat, self.landing(beat - self._bus.reads_in_flight - 1))

    def _bursts(self, transfer: Transfer) -> Iterator[int]:
        word, boundary = self._bus.bytes, self._bus.burst_boundary
        for row in range(transfer.rows if transfer.length else 0):
            first = transfer.offset + row * transfer.stride
            at, end = first // word, (first + transfer.length - 1) // word + 1
            while at < end:
                yield (length := min(end - at, boundary - at % boundary))
                at += length
