"""Random layer pipelines, which calibration measures to learn what their parts cost."""

import numpy as np

from codesign.atoms.dataflow import Dataflow
from codesign.atoms.dataflow.pipeline import beat_sizes
from codesign.atoms.dataflow.specimens import narrow_perceptron, random_folds, random_network
from codesign.hardware.accelerator import Hardware
from codesign.hardware.area import parts_by_block
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.memory import Scratchpads
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.search.dataflow import on_pipeline
from codesign.search.networks import as_network
from codesign.search.on_cpu import software_plan
from codesign.toolflow.synth.samples import Sample

_DRAWN, _USUAL, _EACH_RARE = 300, 40, 3
_RARE = "rescaled_term", "clamped_bit", "rom_further_rows", "scale_shifter"
_NARROW, _NARROW_MACS = 16, 160
_MOST_MACS = 6, 16, 32  # in a stage; with few, the parts around the multipliers show


def randomly_folded(
    rng: np.random.Generator, workload: Workload, most_macs: int, *, in_logic: bool = False
) -> Plan:
    """Return a plan in which a workload is a pipeline, with random folds and beats.

    If it is `in_logic`, its multipliers are all of LUTs.
    """
    base, job = as_network(software_plan(workload))
    ports = (job.input, job.x.dtype), (job.layers[-1].output, job.y.dtype)
    beats = [int(rng.choice(beat_sizes(*port))) for port in ports]
    folds = random_folds(rng, job.layers, most_macs)
    atom = Dataflow(
        tuple(f._replace(per_dsp=0) if in_logic else f for f in folds), beats[0], beats[1]
    )
    bus = Bus(4 << int(rng.integers(3)), 12, 32)
    return on_pipeline(base, Hardware((atom,), Scratchpads(2**14, 512, 64), bus))


def dataflow_samples() -> list[Sample]:
    """Return some pipelines as they come, and more in which each of the rarer parts stands out.

    The last have few bits, and many multipliers or none.
    """
    drawn = list(map(_sample, range(_DRAWN)))
    samples, others = drawn[:_USUAL], drawn[_USUAL:]
    for part in _RARE:
        others.sort(key=lambda each: -_share(each, part))
        samples, others = samples + others[:_EACH_RARE], others[_EACH_RARE:]
    return samples + list(map(_narrow_sample, range(_NARROW)))


def _share(sample: Sample, part: str) -> float:
    counts = sample.part_counts.counts
    return counts.get(part, 0) / sum(counts.values())


def _sample(seed: int) -> Sample:
    workload = random_network(rng := np.random.default_rng(seed), 10, most_blocks=2)
    return _sample_of(randomly_folded(rng, workload, _MOST_MACS[seed % len(_MOST_MACS)]).hardware)


def _narrow_sample(seed: int) -> Sample:
    workload = narrow_perceptron(rng := np.random.default_rng(seed))
    return _sample_of(randomly_folded(rng, workload, _NARROW_MACS, in_logic=True).hardware)


def _sample_of(hardware: Hardware | None) -> Sample:
    assert hardware is not None
    [unit] = hardware.units
    return Sample(hardware, unit, parts_by_block(hardware)[unit])
