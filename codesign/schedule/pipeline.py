"""Atoms that cut up their own work, because it does not come in rectangular blocks.

A pipeline is composed for the kernels of one workload, and each of its jobs has a launch to itself.
This is all that the scheduler and the search know of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from codesign.base.arrays import Array
from codesign.hardware.atom import Atom
from codesign.hardware.job import Job
from codesign.hardware.memory import MemoryConfig
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.sparse.nests import Nest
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
    def nest(self) -> Nest:
        """Its loops, as a schedule prints them."""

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


OwnJob = TypeVar("OwnJob", bound=PipelineJob)
# It is given a kernel, its operands' specs, and its weights' tensor if that is a constant.
JobFinder: TypeAlias = Callable[[Kernel, tuple[Spec, ...], str | None], Sequence[PipelineJob]]


@dataclass(frozen=True)
class PipelineAtom(Atom, Generic[OwnJob]):
    """A library holds outlines of these, which `composed` completes once the jobs are known."""

    @classmethod
    @abstractmethod
    def jobs(
        cls, kernel: Kernel, specs: tuple[Spec, ...], weights: Callable[[], Array] | None
    ) -> list[OwnJob]:
        """Return each job that a kernel can be. `weights` gives them, if they are constant.

        Raises `InputError` with the reason if the kernel is of its sort, but beyond its limits.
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
    def is_built_for(self, job: OwnJob) -> bool:
        """Return whether it computes what the job asks for, whatever the sizes."""

    @abstractmethod
    def misfit(self, job: OwnJob, bank_bytes: float) -> str | None:
        """Return why it cannot run the job with such banks of activations, or None if it can."""

    @abstractmethod
    def estimates(self, job: OwnJob, configs: Sequence[MemoryConfig]) -> Iterator[Estimate | None]:
        """Yield the job's cost under each memory configuration, or None where it does not fit."""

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
