"""Atoms that cut up their own work, because it does not come in rectangular blocks.

A pipeline is composed for the kernels of one workload, and each of its jobs has a launch to itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from codesign.base.arrays import Array
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.job import Job
from codesign.hardware.memory import MemoryConfig
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.workload import Workload
from codesign.schedule.image import Image
from codesign.schedule.table import TableBuilder

OWN_BLOCKS = Tiling("pattern", 0, 0, 0)  # in place of a tiling, for a step on a pipeline


class PipelineJob(ABC):
    """A kernel as one kind of pipeline sees it."""

    FAMILY: ClassVar[str]  # of the atoms that it is for

    macs: int
    layer: Job | None  # the dense job that it stands in for, if there is one

    @property
    @abstractmethod
    def loops(self) -> list[str]:
        """Its loops and then their body, as a schedule prints them."""

    @property
    @abstractmethod
    def result_values(self) -> int:
        """The number of values that it writes."""

    @property
    @abstractmethod
    def multiplies_bytes(self) -> bool:
        """Whether its products are of 8-bit factors."""


class Estimate(NamedTuple):
    """What a job would cost, roughly."""

    cycles: float
    bus_bytes: float


class StageFigures(NamedTuple):
    """One of the layers that a pipeline does at once. A `sources` of -1 is the pipeline's input.

    It is `busy` for so many cycles of each sample, and has done the first by the cycle `end`.
    """

    name: str
    kernel: str
    precision: str
    folding: str
    sources: Sequence[int]
    macs: int
    multipliers: int
    busy: int
    end: int
    part_counts: PartCounts


OwnJob = TypeVar("OwnJob", bound=PipelineJob)
# It is given a kernel, its operands' specs, and its weights' tensor if that is a constant.
JobFinder: TypeAlias = Callable[[Kernel, tuple[Spec, ...], str | None], Sequence[PipelineJob]]


@dataclass(frozen=True)
class PipelineAtom(Atom, Generic[OwnJob]):
    """What the scheduler knows of a pipeline."""

    @classmethod
    @abstractmethod
    def jobs(
        cls, kernel: Kernel, specs: tuple[Spec, ...], constant: Callable[[int], Array] | None
    ) -> list[OwnJob]:
        """Return each job that a kernel can be. `constant` gives an operand by its position, if
        all but the first are constant.

        Raises `InputError` with the reason if the kernel is of its sort, but beyond its limits.
        """

    @abstractmethod
    def is_built_for(self, job: OwnJob) -> bool:
        """Return whether it computes what the job asks for, whatever the sizes."""

    @abstractmethod
    def misfit(self, job: OwnJob, bank_bytes: float) -> str | None:
        """Return why it cannot run the job with such banks of activations, or None if it can."""

    def given(self, job: OwnJob) -> Self:
        """Return it with whatever it builds in from its job, such as weights."""
        return self

    def stages(self) -> Sequence[StageFigures]:
        """Return its stages, if it does several layers at once."""
        return ()

    @abstractmethod
    def accessed_bytes(self, job: OwnJob) -> int:
        """Return the bytes that the job reads and writes on chip."""

    @abstractmethod
    def emit(
        self,
        job: OwnJob,
        unit: str,
        tensors: tuple[Sequence[str], str],
        builder: TableBuilder,
        image: Image,
    ) -> list[range]:
        """Add the job's instructions to a table. `tensors` are its operands and its result.

        Returns the stretch of the outermost loop that each of its own instructions does.
        """


@dataclass(frozen=True)
class ComposedAtom(PipelineAtom[OwnJob]):
    """A pipeline that works beside other atoms, and that the search of hardware sets chooses.

    A library holds outlines of these, which `composed` completes once the jobs are known.
    """

    @classmethod
    @abstractmethod
    def finder(cls, workload: Workload) -> JobFinder:
        """Return what gives the search those of `jobs` that are worth trying in the workload."""

    @classmethod
    @abstractmethod
    def outlines(cls) -> list[Self]:
        """Return the default library's outlines."""

    @classmethod
    @abstractmethod
    def specimens(cls) -> list[Self]:
        """Return atoms that have every part between them, for calibration to measure."""

    @abstractmethod
    def composed(self, jobs: Sequence[OwnJob]) -> Iterator[Self]:
        """Yield the atoms that this outline becomes for those jobs; or itself, if it is none."""

    @abstractmethod
    def estimates(self, job: OwnJob, configs: Sequence[MemoryConfig]) -> Iterator[Estimate | None]:
        """Yield the job's cost under each memory configuration, or None where it does not fit."""
