"""What one exploration is asked: its workloads, what it may build from, and what counts as best."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.hardware.library import Library
from codesign.ir.workload import Workload
from codesign.search.budget import Budget
from codesign.search.builds import Builder
from codesign.search.columns import ENGINE, LATENCY, USUAL_OBJECTIVES

MOST_SETS = 1_000_000


class Subject(NamedTuple):
    """One workload, and how many samples of it the front's totals count.

    If it was quantised for hardware, the all-software design runs its `original` instead.
    """

    workload: Workload
    name: str = ""
    weight: float = 1
    original: Workload | None = None


@dataclass(frozen=True)
class Request:
    """Its subjects share one accelerator."""

    subjects: Sequence[Subject]
    library: Library
    target: Target
    budget: Budget
    objectives: tuple[str, ...] = USUAL_OBJECTIVES
    is_default_library: bool = False  # the search may then fit the library to the workloads
    every_atom: bool = False  # each atom alone is listed too, dominated or not
    resident: bool = False  # constants stay on chip from sample to sample
    batch: int = 1  # the samples that one run of a workload counts as
    most_sets: int = MOST_SETS  # of hardware, that are costed
    style: str = ENGINE  # of the hardware: programmable, a layer pipeline, or either
    counts_rate: bool = False  # samples a second matter, which a pipeline's latency does not tell

    @property
    def searched(self) -> str:
        """The column of cycles that the search keeps low."""
        return "steady_cycles" if self.resident else LATENCY

    @property
    def builder(self) -> Builder | None:
        """What chooses how multipliers are built. A user's own library says that itself."""
        return (
            Builder(self.target, self.budget, self.objectives) if self.is_default_library else None
        )

    def lists(self, hardware: Hardware | None) -> bool:
        """Return whether a design with that hardware is to be listed, even if it is dominated."""
        return hardware is not None and (
            self.library.fixed or (self.every_atom and len(hardware.atoms) == 1)
        )

    def built(self, hardware: Hardware) -> Hardware:
        return builder.built(hardware) if (builder := self.builder) else hardware

    @property
    def names(self) -> str:
        """Its workloads, as messages name them."""
        return ", ".join(Path(subject.workload.name).name for subject in self.subjects)
