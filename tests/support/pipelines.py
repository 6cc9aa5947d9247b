"""Seeded random networks that can be layer pipelines, and random foldings of them."""

import numpy as np

from codesign.atoms.dataflow import Dataflow
from codesign.atoms.dataflow.pipeline import beat_sizes
from codesign.atoms.dataflow.specimens import random_folds, random_network
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.schedule.pipeline import OWN_BLOCKS
from codesign.schedule.steps import Placement
from codesign.search.networks import as_network
from codesign.search.on_cpu import software_plan
from tests.support.designs import pick


def folded(rng, workload, most_macs=12):
    """Return a plan in which all of the workload is a pipeline, with random folds and beats."""
    base, job = as_network(software_plan(workload))
    ports = (job.input, job.x.dtype), (job.layers[-1].output, job.y.dtype)
    beats = (pick(rng, beat_sizes(*port)) for port in ports)
    atom = Dataflow(random_folds(rng, job.layers, most_macs), *beats)
    hardware = Hardware((atom,), Scratchpads(2**14, 512, 64), Bus(pick(rng, [4, 8, 16]), 12, 32))
    return base.placed(hardware, [Placement("dataflow0", OWN_BLOCKS)], resident=False, batch=1)


def random_pipeline(seed):
    """Return a workload, its plan, and a generator for its samples."""
    workload = random_network(rng := np.random.default_rng(seed))
    return workload, folded(rng, workload), rng
