"""CUDA C from the loop tree: a kernel for each step.

The tree's loops over rows and columns become the grid's x axis, and samples its y axis. The
threads of a block, and the z axis, share the elements of a leaf.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from codesign.base.numbers import ceil_div
from codesign.ccode.step import element_statements, parameters, prelude, row_statements
from codesign.schedule.loops import Leaf, Loop, blocks, nest, spell
from codesign.schedule.plan import Plan, Step

THREADS = 128
MAX_GRID = 65_535  # along y and z

_CUDA_SPELLINGS = "#define KERNEL_HELPER __device__ inline\n#define min(a, b) at_most(a, b)\n"


@dataclass(frozen=True)
class Launch:
    """The kernel takes a pointer for each of `tensors`. Only fixed ones have no sample axis."""

    name: str
    tensors: tuple[str, ...]
    leaves: int
    shares: int

    def grid(self, samples: int) -> tuple[int, int, int]:
        return self.leaves, samples, self.shares


@dataclass(frozen=True)
class CudaProgram:
    source: str
    launches: list[Launch]


def generate(plan: Plan) -> CudaProgram:
    source, launches = _CUDA_SPELLINGS + prelude(), []
    for number, step in enumerate(plan.steps):
        loops, leaf = _unnest(nest(step))
        parallel = [loop for loop in loops if loop.axis != "k"]
        first = next(blocks(step))
        shares = min(ceil_div(len(first.m) * len(first.n), THREADS), MAX_GRID)
        leaves = math.prod(len(loop.values) for loop in parallel)
        launches.append(Launch(f"step{number}", step.operands + step.results, leaves, shares))
        body = [*_sample_offsets(plan, step), *_bind(parallel), *_leaf(step, loops, leaf)]
        source += f'\nextern "C" __global__ void step{number}({parameters(step)}) {{\n'
        source += "".join(f"  {line}\n" for line in body) + "}\n"
    return CudaProgram(source, launches)


def _unnest(node: Loop | Leaf) -> tuple[list[Loop], Leaf]:
    loops = []
    while isinstance(node, Loop):
        loops.append(node)
        node = node.body
    return loops, node


def _sample_offsets(plan: Plan, step: Step) -> Iterator[str]:
    for i, (tensor, spec) in enumerate(zip(step.operands, step.specs, strict=True)):
        if tensor not in plan.mapping.fixed:
            yield f"in{i} += blockIdx.y * {spec.size}LL;"
    for i, spec in enumerate(step.result_specs):
        yield f"out{i} += blockIdx.y * {spec.size}LL;"


def _bind(parallel: list[Loop]) -> Iterator[str]:
    for depth, loop in enumerate(parallel):
        inner = math.prod(len(other.values) for other in parallel[depth + 1 :])
        trip = f"blockIdx.x / {inner} % {len(loop.values)}"
        yield f"const wide {loop.axis} = {loop.values.start} + {trip} * {loop.values.step}LL;"


def _leaf(step: Step, loops: list[Loop], leaf: Leaf) -> Iterator[str]:
    (top, bottom), (left, right) = (map(spell, leaf.bounds[axis]) for axis in "mn")
    yield f"const wide width = {right} - ({left}), count = ({bottom} - ({top})) * width;"
    yield "for (wide i = (wide)blockIdx.z * blockDim.x + threadIdx.x; i < count;"
    yield "     i += (wide)gridDim.z * blockDim.x) {"
    yield f"  const wide row = {top} + i / width, col = {left} + i % width;"
    element = element_statements(step, _reduction_loops(loops, leaf))
    yield from (f"  {line}" for line in (*row_statements(step), *element))
    yield "}"


def _reduction_loops(loops: list[Loop], leaf: Leaf) -> str:
    """The tree's loop over blocks of the reduction, then `j` over one block."""
    blocks = (loop.values for loop in loops if loop.axis == "k")
    outer = "".join(f"for (wide k = {k.start}; k < {k.stop}; k += {k.step}) " for k in blocks)
    start, end = map(spell, leaf.bounds["k"])
    return f"{outer}for (wide j = {start}; j < {end}; ++j)"
