"""How many designs each step of a search may time exactly.

Timing a design takes about as long as it has steps. So each count is a number of steps to spend,
over the workload's own. Effort then counts work and not time, and results repeat.
"""

from typing import NamedTuple


class Effort(NamedTuple):
    """The steps to spend on some designs, and how few of those there may be."""

    steps: int
    fewest: int

    def designs(self, steps_each: int) -> int:
        return max(self.steps // steps_each, self.fewest)


FRONT = Effort(2400, 8)  # of a derived library; a user's own has all its front timed
MAPPED = Effort(8000, 4)  # near the fastest, after a rough comparison that may rank them wrongly
NEAR_FASTEST = Effort(720, 1)
GROUPED = Effort(2000, 0)  # along the rest of the front
GROWN = Effort(200, 0)
