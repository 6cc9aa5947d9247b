"""Work for pipelines: the jobs that a workload has for them, and the atoms that those call for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from codesign.atoms import pipeline_kinds
from codesign.base.errors import InputError
from codesign.hardware.library import Library
from codesign.ir.workload import Workload
from codesign.schedule.pipeline import ComposedAtom, PipelineJob
from codesign.search.terms import KernelClass


class PipelineCalls:
    """Asks each kind of pipeline which kernels of one workload it could take."""

    def __init__(self, workload: Workload) -> None:
        self._finders = [kind.finder(workload) for kind in pipeline_kinds()]
        self.of = cache(self._of)
        self.refusals: list[str] = []  # why kernels that were meant for a pipeline suit none

    def _of(self, call: KernelClass, weights: str | None) -> list[KernelClass]:
        """Return the same call as each job that it can be. `weights` is a constant's tensor."""
        jobs: list[PipelineJob] = []
        for finder in self._finders:
            try:
                jobs += finder(call.kernel, call.specs, weights)
            except InputError as error:
                self.refusals.append(str(error))
        return [KernelClass(call.kernel, call.specs, job.FAMILY, pipeline_job=job) for job in jobs]


def with_pipelines(library: Library, jobs: Sequence[PipelineJob], *, usual: bool) -> Library:
    """Return the library with its outlines composed for the jobs.

    With `usual`, it gets the default library's outlines too.
    """
    if library.fixed:
        return library
    outlines: list[ComposedAtom[Any]] = _pipelines(library)
    outlines += (outline for kind in pipeline_kinds() if usual for outline in kind.outlines())
    composed = dict.fromkeys(
        atom
        for outline in outlines
        for atom in outline.composed([job for job in jobs if job.FAMILY == outline.FAMILY])
    )
    return replace(library, atoms=(*library.tiled_atoms, *composed))


def why_no_pipeline(
    jobs: Sequence[PipelineJob], refusals: Sequence[str], library: Library
) -> str | None:
    """Return what may keep work that only a pipeline can take off the library's pipelines."""
    jobs, atoms = [job for job in jobs if job.layer is None], _pipelines(library)
    if not jobs:
        commonest = Counter(refusals).most_common(1)
        return f"No pipeline can run it: {commonest[0][0]}" if commonest else None
    pairs = [(atom, job) for job, atom in product(jobs, atoms) if job.FAMILY == atom.FAMILY]
    built_for = [(atom, job) for atom, job in pairs if atom.is_built_for(job)]
    if not built_for and not library.fixed:
        return "The library has no pipeline for it; some statements take only `lanes = 1`"
    if not pairs:
        return "That hardware has no pipeline"
    bank_bytes = max(sizes.bank_bytes for sizes, _ in library.memory_configs)
    misfits = [atom.misfit(job, bank_bytes) for atom, job in built_for or pairs]
    return f"No pipeline fits: {misfits[0]}" if all(misfits) else "--all lists slower pipelines"


def _pipelines(library: Library) -> list[ComposedAtom[Any]]:
    return [atom for atom in library.atoms if isinstance(atom, ComposedAtom)]
