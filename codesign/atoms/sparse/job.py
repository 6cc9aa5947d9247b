"""A kernel as a pipeline sees it: index notation, or a layer whose weights are mostly zero."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from codesign.atoms.sparse.netlist import SCALES
from codesign.atoms.sparse.pipeline import Pipeline, canonical
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.hardware.describe import describe
from codesign.hardware.job import Job
from codesign.ir.dtypes import BYTES, Spec, limits
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.convert import reformatted
from codesign.ir.sparse.nests import Nest, nest_lines
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import (
    DENSE,
    VALUES,
    Format,
    Pattern,
    Sparse,
    format_of,
    parts_of,
    pattern_of,
)
from codesign.schedule.pipeline import PipelineJob

MAX_STEPS = 2**26  # of its loops; its timing follows every one but those of the innermost
MAX_ROWS = 2**24
WEIGHTS, BIASES = "weights", "biases"

_LAYERS = {
    True: "y(n) = sum(k, weights(n,k) * x(k)) + biases(n)",
    False: "y(m,n) = sum(k, weights(n,k) * x(m,k)) + biases(n)",
}


class Feed(NamedTuple):
    """One of the kernel's operands, by position; or one of a layer's tables, by name."""

    source: int | str
    spec: Spec


@dataclass(frozen=True, eq=False)
class SparseJob(PipelineJob):
    """The statement that a pipeline computes, with the sizes and the operands of one kernel."""

    FAMILY = "sparse"

    pipeline: Pipeline
    sizes: Mapping[str, int]  # by loop
    feeds: Mapping[str, Feed]  # by operand
    result: Spec
    steps: float  # about
    macs: int
    layer: Job | None

    @property
    def loops(self) -> list[str]:
        return list(nest_lines(self.nest))

    @property
    def nest(self) -> Nest:
        statement = self.pipeline.statement
        return Nest(statement.result, statement.result.indices, statement.body)

    @property
    def result_values(self) -> int:
        return parts_of(self.result)[VALUES].length

    @property
    def multiplies_bytes(self) -> bool:
        return all(each.dtype in BYTES for each in list(self.pipeline.operands.values())[:2])

    @property
    def form(self) -> tuple[str, str]:
        """The statement and the types, which are all that a pipeline is built for."""
        return str(self.pipeline.statement), self.pipeline.types

    @cached_property
    def edges(self) -> Array:
        """The coordinates of the outermost loop at which a block may begin or end."""
        outer, size = self.pipeline.loops[0], self.sizes[self.pipeline.loops[0]]
        patterns = [
            pattern_of(feed.spec) for name, feed in self.feeds.items() if self.follows(name, outer)
        ]
        patterns += [pattern_of(self.result)] * bool(self.result.shape)
        if not patterns or any(pattern.format.levels[0] == DENSE for pattern in patterns):
            return np.arange(size + 1)
        return np.unique(np.concatenate([[0, size], *(each.levels[0].crd for each in patterns)]))

    def follows(self, operand: str, loop: str) -> bool:
        """Return whether the operand's first level is that loop's."""
        return self.pipeline.indices(operand)[:1] == (loop,)


def reach(pattern: Pattern, part: str, coordinates: Array) -> Array:
    """Return how many elements of an array lie before each of those coordinates of the first level.

    A stretch of a `pos` needs one more, for its end.
    """
    levels = len(pattern.sizes) if part == VALUES else int(part[3:]) + part.startswith("crd")
    positions = coordinates if levels else np.zeros_like(coordinates)
    for depth, size in enumerate(pattern.sizes[:levels]):
        if level := pattern.levels.get(depth):
            positions = level.pos[positions] if depth else np.searchsorted(level.crd, positions)
        elif depth:
            positions = positions.astype(np.int64) * size
    return np.asarray(positions, np.int64)


@lru_cache(maxsize=2**6)
def einsum_job(kernel: Einsum, specs: tuple[Spec, ...]) -> SparseJob:
    """Return the job of some index notation, or raise with the reason why there is none."""
    [result], named = kernel.infer(*specs), kernel.named(specs)
    if result.dtype != "int32":
        raise InputError("it is not of integers")
    if (steps := kernel.work(specs).steps) > MAX_STEPS:
        raise InputError(
            f"it takes about {steps:,.0f} steps; the limit for a pipeline is {MAX_STEPS:,}"
        )
    tensors = (spec for spec in (result, *specs) if spec.shape)
    dense = (pattern_of(spec) for spec in tensors if format_of(spec).levels[0] == DENSE)
    if (rows := max((pattern.sizes[0] for pattern in dense), default=0)) > MAX_ROWS:
        raise InputError(f"a tensor has {rows:,} dense rows; the limit is {MAX_ROWS:,}")
    sources: dict[str, int | str] = {name: position for position, name in enumerate(named)}
    return _job(
        kernel.nest, named, sources, result, kernel.sizes(specs), steps, kernel.macs(*specs)
    )


def _job(
    nest: Nest,
    specs: Mapping[str, Spec],
    sources: Mapping[str, int | str],
    result: Spec,
    sizes: Mapping[str, int],
    steps: float,
    macs: int,
    layer: Job | None = None,
) -> SparseJob:
    pipeline, reads, loops = canonical(nest, specs, result)
    feeds = {
        name: Feed(sources[read.tensor], specs[read.tensor])
        for name, read in zip(pipeline.operands, reads, strict=True)
    }
    if result.dtype != "int32":
        feeds[SCALES] = Feed(SCALES, Spec(result.shape[-1:], "int64"))
    by_loop = dict(zip(pipeline.loops, map(sizes.__getitem__, loops), strict=True))
    return SparseJob(pipeline, by_loop, feeds, result, steps, macs, layer)


def plain_layer(kernel: Kernel, specs: tuple[Spec, ...]) -> Job | None:
    """Return the kernel's dense job, if a pipeline could run that once its weights are pruned."""
    job = describe(kernel, specs)
    if job is None or job.weights is None or job.x.is_image or job.weights.zero_point:
        return None
    epilogue = job.epilogue
    if epilogue.residual or epilogue.fine_bias or job.batches > 1 or len(job.results) > 1:
        return None
    if epilogue.dtype == "int32":
        untouched = epilogue.scale is None and (epilogue.low, epilogue.high) == limits("int32")
        return job if untouched else None
    return None if epilogue.scale is None else job


def pruned(job: Job, weights: Array) -> Sparse:
    """Return a layer's weights without their zeros, with a row for each result."""
    matrix: Sparse = reformatted(weights.reshape(job.k, job.n).T, Format.named("csr", 2))
    return matrix


def layer_jobs(job: Job, weights: Sparse) -> list[SparseJob]:
    """Return the jobs that a pruned layer can be.

    For one row its weights stream. For several, they are held and the rows stream.
    """
    found, entries = [], len(weights.values)
    for single in (True, False) if job.m == 1 else (False,):
        statement, rows = parse(_LAYERS[single]), () if single else (job.m,)
        x = Spec((*rows, job.k), job.activations[0].dtype)
        specs = {WEIGHTS: weights.spec, "x": x, BIASES: Spec((job.n,), "int32")}
        sources: dict[str, int | str] = {WEIGHTS: WEIGHTS, "x": 0, BIASES: BIASES}
        nest = Nest(statement.result, statement.result.indices, statement.body)
        sizes = {"m": job.m, "k": job.k, "n": job.n}
        result = Spec((*rows, job.n), job.epilogue.dtype)
        work = job.m * (entries + job.n), job.m * entries
        found.append(_job(nest, specs, sources, result, sizes, *work, job))
    return found if job.m * job.n <= MAX_STEPS else []
