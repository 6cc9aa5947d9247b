"""Plant one fault, in this process only, and print what its judge says."""

import sys
from importlib.machinery import SourceFileLoader

from tests.faults.planted import CHECKER, FAULTS, VERIFY

_PLANS = 120


def plant(fault):
    usual = SourceFileLoader.get_code

    def get_code(loader, name):
        if name != f"codesign.{fault.module}":
            return usual(loader, name)
        return compile(
            loader.get_source(name).replace(fault.right, fault.wrong), loader.path, "exec"
        )

    SourceFileLoader.get_code = get_code


def by_proof(name):
    from codesign.toolflow.proofs.catalogue import obligations, verdict

    [obligation] = obligations([name])
    return verdict(obligation).counterexample


def by_checker():
    from codesign.schedule.checked import checked_program
    from codesign.schedule.checker.claims import WrongProgram
    from tests.support.cases import any_plan

    try:
        for seed in range(_PLANS):
            checked_program(any_plan(seed)[1])
    except WrongProgram as error:
        return str(error)
    return None


def by_verify():
    import numpy as np

    from codesign.hardware.accelerator import Hardware
    from codesign.toolflow.verify.compare import verify
    from tests.support.designs import SMALL, random_plan, random_samples, random_workload

    hardware = Hardware((SMALL.atoms[1], SMALL.atoms[-1]), SMALL.scratchpads, SMALL.bus)
    for rng in map(np.random.default_rng, range(4)):
        plan = random_plan(rng, workload := random_workload(rng, 12), hardware)
        samples = random_samples(rng, workload, 1)
        if failure := verify(workload, plan, samples, simulator="amaranth").failure:
            return failure
    return None


if __name__ == "__main__":
    name, *harmless = sys.argv[1:]
    fault = FAULTS[name]
    plant(fault._replace(wrong=fault.right) if harmless else fault)
    judge = {CHECKER: by_checker, VERIFY: by_verify}.get(fault.judge)
    print((judge() if judge else by_proof(fault.judge)) or "")
