"""The steps of a plan, and the places where they can run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from codesign.hardware.job import Job
from codesign.hardware.tiling import Tiling
from codesign.hardware.view import View
from codesign.ir import loom
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.runs import Arrangement
from codesign.schedule.pipeline import OWN_BLOCKS, PipelineAtom, PipelineJob

HOST, VIEW = "host", "view"  # the units that are no atoms


@dataclass(frozen=True)
class Step:
    """An operation of a plan. Its tensors are named by the ids that own their bytes."""

    operation: str  # its id
    name: str
    kernel: Kernel
    operands: tuple[str, ...]
    specs: tuple[Spec, ...]
    results: tuple[str, ...]
    result_specs: tuple[Spec, ...]
    rewrites: tuple[str, ...]  # those that made its kernel


@dataclass(frozen=True)
class ViewStep(Step):
    """A rearrangement that nothing carries out: its readers address its operands instead."""


@dataclass(frozen=True)
class AtomStep(Step):
    """A step that runs on a tiled atom, block by block."""

    unit: str
    job: Job
    tiling: Tiling
    views: tuple[Arrangement | None, ...] = ()  # by position, if any operand is a view step's

    def arrangement(self, view: View) -> Arrangement | None:
        """Return what an operand is put together from, or None if it is a real tensor."""
        return self.views[view.position] if self.views else None

    def sources(self, view: View) -> tuple[str, ...]:
        """Return the real tensors that hold an operand's elements."""
        whole = self.views and self.views[view.position]
        return whole.sources if whole else (self.operands[view.position],)


@dataclass(frozen=True)
class PipelineStep(Step):
    """A step that runs on a pipeline, in a launch of its own."""

    unit: str
    atom: PipelineAtom[Any]
    job: PipelineJob


def unit_of(step: Step) -> str:
    if isinstance(step, AtomStep | PipelineStep):
        return step.unit
    return VIEW if isinstance(step, ViewStep) else HOST


def tiling_of(step: Step) -> Tiling | None:
    return step.tiling if isinstance(step, AtomStep) else None


class Placement(NamedTuple):
    unit: str
    tiling: Tiling


AS_VIEW = Placement(VIEW, OWN_BLOCKS)


def placement_of(step: Step) -> Placement | None:
    """Return where a step runs, or None for the host."""
    return (
        None if unit_of(step) == HOST else Placement(unit_of(step), tiling_of(step) or OWN_BLOCKS)
    )


def placement_tags(
    unit: str, tiling: Tiling | None = None, rewrites: Sequence[str] = ()
) -> dict[str, Any]:
    """Return the loom tags that put an operation on a unit."""
    tags: dict[str, Any] = {loom.PLACEMENT: {"unit": unit, "rewrites": list(rewrites)}}
    if tiling:
        sizes = {name: size for name, size in tiling._asdict().items() if size and name != "order"}
        tags[loom.TILING] = {"order": tiling.order, "sizes": sizes}
    return tags
