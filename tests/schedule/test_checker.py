"""The checker passes what the scheduler makes, and refuses it once a bit that matters changes."""

import numpy as np
import pytest

from codesign.ir.samples import Samples
from codesign.ir.sparse.tensor import values_of
from codesign.schedule.checked import checked_program, witness_of
from codesign.schedule.checker.claims import WrongProgram
from codesign.schedule.checker.program import check_program
from codesign.toolflow.verify.compare import _simulate
from codesign.toolflow.verify.harness import Harness, choose_simulator
from tests.support.cases import any_plan


@pytest.mark.parametrize(
    "first", [0, 20, *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 1000, 20))]
)
def test_it_passes_any_program_of_the_schedulers(first):
    starts = [len(checked_program(any_plan(seed)[1]).launches) for seed in range(first, first + 20)]
    assert sum(starts) > 10


def unnoticed(plan, program, flips):
    """The images with one bit changed that the checker passes."""
    rng, image, witness = (
        np.random.default_rng(0),
        bytes(program.image.contents),
        witness_of(program),
    )
    used = np.flatnonzero(np.frombuffer(image, np.uint8))
    entries = [at for s in program.launches for at in range(s.entry, s.entry + s.entry_bytes)]
    for at in (*rng.choice(used, flips // 2), *rng.choice(entries, flips // 2)):
        changed = bytearray(image)
        changed[at] ^= 1 << rng.integers(8)
        try:
            check_program(plan.untagged, plan.hardware, changed, witness)
        except WrongProgram:
            continue
        yield bytes(changed)


def test_it_refuses_most_programs_with_one_bit_changed():
    _, plan = any_plan(1)
    assert len(list(unnoticed(plan, checked_program(plan), 40))) < 20


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_a_changed_program_that_it_passes_still_gives_the_right_values(verilator, seed):
    workload, plan = any_plan(seed)
    program, [sample] = checked_program(plan), Samples.of(None, workload.inputs)
    harness = Harness(plan.hardware, choose_simulator("verilator", needs_verilog=True))
    wanted, passed = workload.named_outputs(workload.trace(sample)), unnoticed(plan, program, 100)
    for program.image.contents in list(passed):
        [trace] = _simulate(harness, plan, program, program.outputs, [sample])
        assert not trace.hung_in and not trace.misplaced
        assert all(
            np.array_equal(values_of(trace.tensors[k]), values_of(wanted[k])) for k in wanted
        )
