"""Fitting a target's area model anew, to the Yosys at hand or to other atoms."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from codesign.api.report.table import csv_bytes
from codesign.atoms import KINDS
from codesign.atoms.library import read_library
from codesign.atoms.sparse import SPECIMENS, Sparse
from codesign.base.files import write_files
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
    """With `atoms`, only that library's atoms are measured, and known costs move little."""
    if atoms:
        listed = read_library(atoms, target).atoms
        boxed = [atom for atom in listed if not isinstance(atom, Sparse)]
        samples = choose_samples(boxed, target.family, memory_config=False) if boxed else []
        samples += pipeline_samples(SPECIMENS) if len(boxed) < len(listed) else []
    else:
        samples = usual_samples(list(KINDS.values()), target.family)
    measured = measure(samples, target.family)
    costs = fit(measured, target.family, target.model.costs if atoms else {})
    if not atoms:
        for more in (extension_samples(list(KINDS.values())), pipeline_samples(SPECIMENS)):
            extended = measure(more, target.family)
            costs = {**costs, **fit_extensions(extended, target.family, costs)}
            measured += extended
    fitted = replace(target, own_costs={**target.own_costs, **costs})
    return Calibration(fitted, comparison(measured, fitted.model))
