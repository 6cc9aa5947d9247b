"""Learning what each named part costs, from the synthesis of single blocks."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from codesign.atoms import KINDS, pipeline_kinds
from codesign.atoms.library import read_library
from codesign.base.progress import progress
from codesign.base.tools import stop_tools
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.area_model import AreaModel, PartCosts, itemise
from codesign.hardware.fpga.family import Family
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.fpga.resources import RESOURCES, Resources
from codesign.hardware.fpga.target import Target
from codesign.toolflow.synth.pipelines import dataflow_samples
from codesign.toolflow.synth.samples import (
    Sample,
    choose_samples,
    extension_samples,
    pipeline_samples,
    usual_samples,
)
from codesign.toolflow.synth.tools import find_tool
from codesign.toolflow.synth.yosys import synthesise

_MOST_JOBS = 8  # each takes up to 2 GB
_DIGITS = 3
# How firmly a known cost is held, against a measurement that it would explain as a whole.
_PRIOR = 0.03


class Measurement(NamedTuple):
    sample: Sample
    used: Resources


def calibrated(target: Target, atoms: Path | None = None) -> tuple[Target, list[dict[str, Any]]]:
    """Return the target with an area model fitted to sample blocks, and a row for each block.

    With `atoms`, only that library's atoms are measured, and known costs move little.
    """
    kinds = [kind for kind in KINDS.values() if issubclass(kind, TiledAtom)]
    if atoms:
        library = read_library(atoms, target)
        tiled, pipelines = library.tiled_atoms, [k for k in pipeline_kinds() if k in library.kinds]
        samples = choose_samples(tiled, target.family, shared_blocks=False) if tiled else []
        samples += pipeline_samples(pipelines)
    else:
        samples = usual_samples(kinds, target.family)
    measured = measure(samples, target.family)
    costs = fit(measured, target.family, target.model.costs if atoms else {})
    if not atoms:
        for more in (
            extension_samples(kinds),
            pipeline_samples(pipeline_kinds()),
            dataflow_samples(),
        ):
            extended = measure(more, target.family)
            costs = {**costs, **fit_extensions(extended, target.family, costs)}
            measured += extended
    fitted = replace(target, own_costs={**target.own_costs, **costs})
    return fitted, comparison(measured, fitted.model)


def measure(samples: Sequence[Sample], family: Family) -> list[Measurement]:
    from codesign.rtl.accelerator import blocks
    from codesign.rtl.verilog import to_verilog

    find_tool("yosys")
    generating, done = threading.Lock(), []

    def one(sample: Sample) -> Measurement:
        with generating:
            block = blocks(sample.hardware)[sample.block]()
            verilog = to_verilog(block, "block", sample.hardware.verilog_sources())
        used = synthesise(verilog, "block", family, keep=False).used
        done.append(sample)
        return Measurement(sample, used)

    with progress(lambda: f"synthesising for {family.name}: {len(done)} of {len(samples)} blocks"):
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_JOBS))
        try:
            return list(pool.map(one, samples))
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_tools()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def fit(measurements: Sequence[Measurement], family: Family, known: PartCosts) -> PartCosts:
    """Fit costs by least squares, none below zero, to what the exact parts leave unexplained.

    Where the blocks cannot tell parts apart, those that are `known` keep their costs.
    """
    from scipy.optimize import nnls

    itemised = (itemise(each.sample.part_counts, family) for each in measurements)
    exact, counts = zip(*itemised, strict=True)
    parts = sorted({part for named in counts for part in named})
    matrix = np.array([[named.get(part, 0) for part in parts] for named in counts], float)
    fitted = {}
    for resource in ("luts", "ffs"):
        used = np.array([getattr(each.used, resource) for each in measurements])
        rest = used - [getattr(each, resource) for each in exact]
        weights = 1 / np.sqrt(abs(used) + 100)  # a block's error grows with its size
        rows = matrix * weights[:, None]
        held = _PRIOR * np.linalg.norm(rows, axis=0) * [part in known for part in parts]
        prior = [getattr(known.get(part, Resources()), resource) for part in parts]
        wanted = np.concatenate([rest * weights, held * prior])
        fitted[resource] = nnls(np.vstack([rows, np.diag(held)]), wanted)[0].round(_DIGITS).tolist()
    return dict(zip(parts, map(Resources, fitted["luts"], fitted["ffs"]), strict=True))


def fit_extensions(
    measurements: Sequence[Measurement], family: Family, fixed: PartCosts
) -> PartCosts:
    """Return the costs of the parts that `fixed` lacks, fitted with the others as they are."""
    rests = []
    for sample, used in measurements:
        counts = sample.part_counts.counts.items()
        rest = sum((PartCounts.of(p, n) for p, n in counts if p not in fixed), PartCounts())
        named = itemise(sample.part_counts, family)[1]
        known = (fixed[part] * -count for part, count in named.items() if part in fixed)
        rests.append(Measurement(sample._replace(part_counts=rest), sum(known, used)))
    return {part: cost for part, cost in fit(rests, family, {}).items() if part not in fixed}


def comparison(measurements: Sequence[Measurement], model: AreaModel) -> list[dict[str, Any]]:
    """Return a row for each block, with what the model says of it and what Yosys made."""
    rows = []
    for (hardware, block, part_counts), used in measurements:
        sizes, bus = hardware.memory_config
        row = {"block": block, "atoms": str(hardware), **vars(sizes), "bus_bytes": bus.bytes}
        rows.append(row | compared(model.price(part_counts), used))
    return rows


def compared(modelled: Resources, used: Resources) -> dict[str, float]:
    sides = {"model": modelled.rounded(), "yosys": used.rounded()}
    return {f"{side}_{name}": sides[side][name] for name in RESOURCES for side in sides}
