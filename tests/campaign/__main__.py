"""Compare random cases on the reference, C, emulated CUDA and RTL, and shrink those that fail."""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from codesign.schedule.steps import HOST, unit_of
from tests.campaign.cases import STAGES, drawn, fault
from tests.campaign.shrinking import shrunk

COLUMNS = "machine,cases,stalled,operations,on_atoms,faults,hardware"


def on_machine(machine, cases, folder, simulator="auto"):
    """A row of the table. Each fault leaves its smallest case in a folder."""
    counts = np.zeros(4, int)
    for number in range(cases):
        case = drawn(machine, number)
        stage = next((stage for stage in STAGES if fault(case, stage, simulator)), None)
        steps = case.plan.steps
        counts += bool(case.stalls), len(steps), sum(unit_of(s) != HOST for s in steps), bool(stage)
        if stage:
            fails = partial(fault, stage=stage, simulator=simulator)
            small = shrunk(case, fails)
            _keep(small, f"{stage}: {fails(small)}", folder / f"{machine}-{number}")
    return [machine, cases, *counts.tolist(), f'"{case.plan.hardware}"']


def _keep(case, cause, folder):
    case.plan.mapping.save(folder / "mapping.json")
    np.savez(folder / "inputs.npz", **case.inputs)
    hardware = case.plan.hardware
    rest = {"stalls": case.stalls, "resident": case.plan.resident, "bus": str(hardware.bus)}
    (folder / "case.json").write_text(json.dumps({"fault": cause, **rest, **hardware.to_json()}))
    print(f"{folder}: {cause}", file=sys.stderr, flush=True)


def main(words=None):
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first machine")
    parser.add_argument("--machines", type=int, default=50)
    parser.add_argument("--step", type=int, default=1, help="from one machine to the next")
    parser.add_argument("--cases", type=int, default=20, help="on each machine")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("-o", type=Path, default=Path("build/campaign"), help="for what fails")
    given, faults = parser.parse_args(words), 0
    print(COLUMNS)
    with ProcessPoolExecutor(given.jobs) as pool:
        machines = range(given.seed, given.seed + given.machines * given.step, given.step)
        for row in pool.map(partial(on_machine, cases=given.cases, folder=given.o), machines):
            print(*row, sep=",", flush=True)
            faults += row[-2]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
