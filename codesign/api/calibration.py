"""Fitting a target's area model anew, to the Yosys at hand or to other atoms."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from codesign.api.report.table import csv_bytes
from codesign.atoms import KINDS, pipeline_kinds
from codesign.atoms.library import read_library
from codesign.base.files import write_files
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.target import Target
from codesign.toolflow.synth.calibrate import comparison, fit, fit_extensions, measure
from codesign.toolflow.synth.samples import (
    choose_samples,
    extension_samples,
    pipeline_samples,
    usual_samples,
)

TARGET_FILE, MEASUREMENTS_FILE = "target.toml", "measurements.csv"


class Calibration(NamedTuple):
    target: Target
    rows: list[dict[str, Any]]

    def save(self, folder: Path) -> list[Path]:
        files = {
            MEASUREMENTS_FILE: csv_bytes(self.rows),
            TARGET_FILE: self.target.to_toml().encode(),
        }
        return write_files({folder / name: content for name, content in files.items()})


def calibrate(target: Target, atoms: Path | None = None) -> Calibration:
    """Synthesise sample blocks, and return the target with an area model that fits them.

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
        for more in (extension_samples(kinds), pipeline_samples(pipeline_kinds())):
            extended = measure(more, target.family)
            costs = {**costs, **fit_extensions(extended, target.family, costs)}
            measured += extended
    fitted = replace(target, own_costs={**target.own_costs, **costs})
    return Calibration(fitted, comparison(measured, fitted.model))
