"""Plant one fault, in this process only, and print what its judge says."""

import os
import sys
from importlib.machinery import SourceFileLoader
from tempfile import TemporaryDirectory

from tests.faults.planted import BRANCHING, CHECKER, FAULTS, NETWORK, STREAM, VERIFY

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


def by_checker(seeds=range(_PLANS)):
    from codesign.schedule.checked import checked_program
    from codesign.schedule.checker.claims import WrongProgram
    from tests.support.cases import any_plan

    try:
        for seed in seeds:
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


def by_verify_of_a_network():
    import numpy as np

    import codesign as cd
    from codesign.hardware.memory import Scratchpads
    from codesign.ir.samples import Samples
    from codesign.schedule.steps import tiling_of
    from codesign.toolflow.verify.compare import verify
    from tests.support.designs import SMALL, Hardware, Systolic, Vector, constant, random_plan

    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.input("x", (1, 14, 2, 2))
    for _ in range(2):
        x = graph.conv(x, constant(graph, rng, (3, 1, 2, 2)), padding=(1, 1, 0, 0))
        x = graph.apply("cd:lookup", graph.requantize(x, 0.005), constant(graph, rng, (256,)))
    powers = graph.constant((np.exp(np.arange(256) / -2) * 2**30).astype("int32"))
    graph.output("y", graph.apply("cd:fixed_softmax", graph.reshape(x, (14, 4)), powers))
    workload, sizes = graph.workload(), Scratchpads(4096, 512, 64, rolling=1)
    hardware = Hardware((Systolic(2, 2, 1, 4, table=1), Vector(1, classify=1)), sizes, SMALL.bus)
    while True:
        plan = random_plan(rng, workload, hardware)
        tilings = list(map(tiling_of, plan.steps))
        if len(tilings) == 3 and all(tilings) and tilings[1].follows and tilings[0].m == 2:
            return verify(workload, plan, Samples.of(None, workload.inputs)).failure


def by_streams():
    import numpy as np

    from codesign.atoms.dataflow import pipeline_in
    from codesign.toolflow.verify.streaming import played, results_of, verify_stream
    from tests.support.designs import random_samples
    from tests.support.pipelines import random_pipeline

    for workload, plan, rng in map(random_pipeline, range(40)):
        samples, pipeline = random_samples(rng, workload, 2), pipeline_in(plan.hardware)
        if failure := verify_stream(workload, plan, pipeline, samples, "amaranth").failure:
            return failure
        got = results_of(pipeline, played(pipeline, x := samples.stacked["x"], None, stalls=0.3))
        if not np.array_equal(got, workload.evaluate(x).reshape(2, -1)):
            return "stalls change its values"
    return None


if __name__ == "__main__":
    name, *harmless = sys.argv[1:]
    fault = FAULTS[name]
    plant(fault._replace(wrong=fault.right) if harmless else fault)
    judges = {CHECKER: by_checker, VERIFY: by_verify, NETWORK: by_verify_of_a_network}
    judges[STREAM] = by_streams
    judge = (judges | {BRANCHING: lambda: by_checker(range(4, 5 * _PLANS, 5))}).get(fault.judge)
    # The cache knows Verilog by the source on disk, so a planted fault must stay out of it.
    with TemporaryDirectory() as os.environ["CODESIGN_CACHE"]:
        print((judge() if judge else by_proof(fault.judge)) or "")
