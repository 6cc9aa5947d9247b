"""Choosing how a design's multipliers are built: of LUTs, of DSP blocks, or of some of each.

That changes no cycle, so it is not searched. Each design simply gets the cheapest build that the
budget allows.
"""

from dataclasses import astuple, dataclass, replace
from functools import lru_cache

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.hardware.area import hardware_resources
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.area_model import AreaModel
from codesign.hardware.fpga.resources import RESOURCES
from codesign.hardware.fpga.target import Target
from codesign.search.budget import Budget

_OBJECTIVE_FIRST = 2.0**30  # what a resource weighs, beside the area, if it is an objective


@dataclass(frozen=True)
class Builder:
    """Chooses builds for one target, budget and set of objectives."""

    target: Target
    budget: Budget
    objectives: tuple[str, ...]

    def changes(self, atom: Atom) -> Array:
        """Return what each of an atom's builds adds to its resources, as a row."""
        return _builds(atom, self.target.model)[1]

    def fits(self, used: Array) -> Array:
        """Return whether each row of resources is within the budget, once it is rounded."""
        limits, fits = self.budget.limits, np.ones(used.shape[:-1], bool)
        for position, column in enumerate(RESOURCES):
            if column in limits:
                count = used[..., position]
                fits &= (count if column == "brams" else count.round()) <= limits[column]
        if "area" in limits:
            fits &= (used @ astuple(self.target.area)).round() <= limits["area"]
        return fits

    def built(self, hardware: Hardware) -> Hardware:
        """Return the hardware in its cheapest build within the budget; unchanged if none is."""
        builds, changes = zip(*(_builds(a, self.target.model) for a in hardware.atoms), strict=True)
        used = np.array(hardware_resources(hardware, self.target.model).row)
        for own in changes:
            used = used[..., None, :] + own
        first = [column for column in self.objectives if column in (*RESOURCES, "area")][:1]
        weights = np.add(astuple(self.target.area), _OBJECTIVE_FIRST * np.isin(RESOURCES, first))
        scores = np.where(self.fits(used), used @ weights, np.inf)
        if np.isinf(scores.min()):
            return hardware
        picks = np.unravel_index(scores.argmin(), scores.shape)
        return replace(
            hardware, atoms=tuple(own[at] for own, at in zip(builds, picks, strict=True))
        )


@lru_cache(maxsize=2**12)
def _builds(atom: Atom, model: AreaModel) -> tuple[list[Atom], Array]:
    """Return an atom's builds, and what each adds to its resources."""
    builds = atom.builds(model.family)
    if len(builds) == 1:
        return [atom], np.zeros((1, len(RESOURCES)))
    used = np.array([model.price(each.multiplier_parts()).row for each in (atom, *builds)])
    return list(builds), used[1:] - used[0]
