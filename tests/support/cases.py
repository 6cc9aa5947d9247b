"""Any hardware, with a way to draw workloads and mappings for it."""

from contextlib import suppress
from functools import partial
from itertools import count, permutations

import numpy as np

import codesign as cd
from codesign.atoms.sparse import Sparse
from codesign.atoms.sparse.job import einsum_job
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.convert import reformatted
from codesign.ir.sparse.tensor import format_of
from codesign.ir.sparse.terms import accesses, mentioned
from codesign.schedule.plan import Plan
from codesign.schedule.steps import placement_tags
from tests.support.blocks import random_blocks
from tests.support.branching import random_branching
from tests.support.designs import extended, for_networks, frugal, pick, random_hardware, random_plan
from tests.support.drafts import apply_tagged
from tests.support.precisions import for_precisions, random_precisions
from tests.support.sparse import random_case, values
from tests.support.words import for_words, random_words
from tests.support.workloads import any_workload


def pipeline_plans(workload, lanes, bus=16, activations=1024, latency=32):
    """For each order of loops that a pipeline can run, with the shortest rings."""
    [call] = workload.calls
    for order in permutations(mentioned(call.kernel.statement.body)):
        kernel = Einsum.of(call.kernel.statement, call.kernel.result_format, order)
        with suppress(cd.InputError):
            job = einsum_job(kernel, call.specs)
            for atom in Sparse(lanes, ring=512).composed([job]):
                hardware = Hardware(
                    (atom,), Scratchpads(activations, 512, 64), Bus(bus, latency, 32)
                )
                yield _on_pipeline(workload, kernel, workload.inputs.defaults, hardware)[1]


def _on_pipeline(like, kernel, tensors, hardware):
    """A workload with the names of `like`, and its plan."""

    def graph(tags):
        draft = Draft()
        given = [
            draft.input(name, getattr(t, "spec", None) or Spec(t.shape, t.dtype.name), t)
            for name, t in tensors.items()
        ]
        draft.output(*like.outputs, *apply_tagged(draft, kernel, given, tags))
        return draft.finish(like.name)

    return graph({}), Plan(graph(placement_tags("sparse0")), hardware)


def _resized(plan, rng):
    """Its statement, with other sizes, densities and values that its pipeline has room for."""
    kernel, specs = plan.steps[0].kernel, plan.mapping.inputs
    while True:
        longest, indices = pick(rng, [3, 8, 30]), mentioned(kernel.statement.body)
        sizes, tensors = {index: int(rng.integers(1, longest + 1)) for index in indices}, {}
        for access in accesses(kernel.statement.body):
            dtype, format = specs[access.tensor].dtype, format_of(specs[access.tensor])
            density = 1 if format.is_dense else pick(rng, [0, 0.15, 0.4, 0.4, 0.9])
            dense = values(rng, [sizes[index] for index in access.indices], dtype, density)
            tensors[access.tensor] = reformatted(dense, format)
        with suppress(cd.InputError):
            return _on_pipeline(plan.mapping, kernel, tensors, plan.hardware)


def _dense(hardware, draw, rng):
    workload = draw(rng)
    return workload, random_plan(rng, workload, hardware, resident=rng.random() < 0.25)


def _pipeline(rng):
    memory_config = (
        pick(rng, [1, 1, 2, 4, 8]),
        pick(rng, [4, 8, 16, 32]),
        1024,
        pick(rng, [4, 12, 32]),
    )
    cases = (random_case(int(rng.integers(2**32)), longest=pick(rng, [6, 30])) for _ in count())
    busy = (case.workload for case in cases if len(case.workload.inputs) > 1 and case.wanted.any())
    plan = next(plan for each in busy for plan in pipeline_plans(each, *memory_config))
    return plan.hardware, partial(_resized, plan)


def any_machine(seed):
    """Hardware, and a function from a generator to a workload and its plan on that."""
    rng = np.random.default_rng(seed)
    hardware, draw = random_hardware(rng, seed % 3), any_workload
    match seed % 10:
        case 0 | 1 if seed % 20 >= 10:
            hardware, widths = for_precisions(rng, hardware)
            draw = partial(random_precisions, widths=widths)
        case 2:
            hardware = frugal(rng, hardware)
        case 3 | 8:
            return _pipeline(rng)
        case 4 | 9:
            bits = 16 if seed % 50 == 49 else 8
            hardware = for_networks(rng, extended(hardware, 16) if bits == 16 else hardware)
            draw = partial(random_branching, dtype="int16" if bits == 16 else None)
        case 5:
            hardware, draw = extended(hardware, 8), partial(random_blocks, dtype=None)
        case 6:
            hardware, draw = extended(hardware, 16), partial(random_blocks, dtype="int16")
        case 7:
            hardware, draw = for_words(hardware), random_words
    return hardware, partial(_dense, hardware, draw)


def any_plan(seed):
    return any_machine(seed)[1](np.random.default_rng([seed, 0]))
