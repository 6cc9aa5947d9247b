"""One case, and what is wrong with it."""

from typing import NamedTuple

import numpy as np

from codesign.api.run import run_plan
from codesign.ir.samples import Samples, random_array
from codesign.ir.sparse.convert import densified, entries
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.search.on_cpu import in_software
from tests.support.cases import any_machine
from tests.support.pipelines import random_pipeline
from tests.support.stalls import verify_with_stalls

STAGES = ("numpy", "cpu", "cuda-emulated", "rtl")
FIRST_PIPELINE = 1000  # from this machine on, each is a layer pipeline with its one workload
_STALLS = (0, 0, 0, 0, 16, 96)  # of 256 cycles


class Case(NamedTuple):
    workload: Workload
    plan: Plan
    inputs: dict
    stalls: int


def drawn(machine, number):
    rng = np.random.default_rng([machine, number])
    is_pipeline = machine >= FIRST_PIPELINE
    workload, plan = random_pipeline(machine)[:2] if is_pipeline else any_machine(machine)[1](rng)
    specs = workload.inputs
    inputs = {
        name: _shuffled(rng, specs.defaults[name])
        if name in specs.defaults
        else random_array(rng, spec)
        for name, spec in specs.items()
    }
    return Case(workload, plan, inputs, int(rng.choice(_STALLS)))


def _shuffled(rng, tensor):
    """Another pattern that needs no more room."""
    tensor = densified(tensor)
    return tensor[np.ix_(*map(rng.permutation, tensor.shape))]


def fault(case, stage, simulator="auto"):
    """None if there is none."""
    try:
        return _in_rtl(case, simulator) if stage == "rtl" else _in_software(case, stage)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _in_rtl(case, simulator):
    samples = Samples.of(case.inputs, case.workload.inputs)
    return verify_with_stalls(
        case.workload, case.plan, samples, simulator=simulator, stalls=case.stalls
    ).failure


def _in_software(case, backend):
    outputs = run_plan(in_software(case.plan), case.inputs, backend).outputs
    results = outputs, case.workload.evaluate(case.inputs)
    got, wanted = (each if isinstance(each, dict) else {"the output": each} for each in results)
    wrong = (name for name in wanted if not _is_same(got[name], wanted[name]))
    return next((f"{name} differs from the reference" for name in wrong), None)


def _is_same(got, wanted):
    """An entry that is 0 is not an absent one."""
    return np.array_equal(densified(got), densified(wanted)) and (
        isinstance(wanted, np.ndarray) or np.array_equal(entries(got)[0], entries(wanted)[0])
    )
