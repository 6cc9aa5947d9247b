"""Atoms that a plugin defines by one lane: elementwise work, streamed through the scratchpad."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from codesign.atoms.declared import Trial
from codesign.atoms.elementwise.lanes import Lanes
from codesign.hardware.isa import Widths


@dataclass(frozen=True)
class StreamAtom(Lanes):
    """`lanes` copies of what `lane` builds. Further parameters are annotated whole numbers.

    A subclass sets `KIND`, `INPUTS`, `OUTPUT` and `REWRITE`, and may set `SWEEP`. It defines
    `model`, `lane`, `latency` and `resources`, and may define `interval`.
    """

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.elementwise.engine import LanesEngine

        return LanesEngine(self, widths)

    def trial(self, samples: int, rng: np.random.Generator) -> Trial:
        from codesign.atoms.elementwise.trial import lane_trial

        return lane_trial(self, samples, rng)

    def checker(self, unit: str, memories: Any) -> Any:
        from codesign.atoms.elementwise.check import LanesChecker

        return LanesChecker(unit, self, memories)
