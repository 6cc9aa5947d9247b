"""Fit the shipped area models, and check them on whole designs: `python reports/area.py`.

It writes `codesign/hardware/fpga/parts`, and `calibration_FAMILY.csv` and `area.csv` beside this
file. Each run of Yosys is cached; from nothing it takes about 40 minutes on two cores.
"""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import tomli_w

from codesign.api.report.table import csv_bytes
from codesign.api.synthesis import netlist_of
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.accelerator import Hardware
from codesign.hardware.area import hardware_resources
from codesign.hardware.fpga.area_model import FOLDER, costs_json
from codesign.hardware.fpga.family import FAMILIES
from codesign.hardware.fpga.target import Bus, load_target
from codesign.hardware.memory import Scratchpads
from codesign.toolflow.synth.calibrate import calibrated, compared

HERE = Path(__file__).parent
TARGETS = {"xc7": "xc7", "ecp5": "ecp5-85f"}

# No whole design is in the fit. Atoms; KiB of activations and of weights; bytes of bus.
DESIGNS = {
    "xc7": [
        ([Systolic(1, 2, 1, 32, narrow=1)], 8, 4, 4),
        ([Dot(16)], 8, 16, 16),
        ([Vector(2)], 32, 4, 8),
        ([OutputStationary(4, 4, 1, per_dsp=0, narrow=1)], 32, 16, 8),
        ([OutputStationary(6, 12, 2, 1, per_dsp=2)], 64, 32, 16),
        ([Systolic(8, 8, 2, 32, 1, narrow=1), Depthwise(16, 2, narrow=1)], 64, 32, 16),
        ([Systolic(16, 16, 4, 32, narrow=1), Vector(1, narrow=1)], 128, 32, 16),
        ([Systolic(16, 8, 1, 32, per_dsp=2, narrow=1)], 32, 128, 16),
        ([Systolic(3, 6, 2, 128, per_dsp=0)], 16, 8, 8),
        ([Dot(8, per_dsp=0, narrow=1), Vector(8, narrow=1)], 512, 512, 16),
    ],
    "ecp5": [
        ([Systolic(2, 1, 1, 32)], 8, 4, 4),
        ([Dot(16, narrow=1)], 8, 16, 8),
        ([Vector(2, narrow=1)], 32, 4, 8),
        ([OutputStationary(4, 4, 1, per_dsp=0, narrow=1)], 32, 16, 4),
        ([OutputStationary(6, 12, 2, 1)], 64, 32, 8),
        ([Systolic(4, 8, 2, 32, 1, narrow=1), Depthwise(8, 1, narrow=1)], 64, 32, 8),
        ([Systolic(16, 8, 1, 32, narrow=1)], 128, 32, 16),
        ([Systolic(3, 6, 2, 128, per_dsp=0)], 16, 8, 8),
        ([Depthwise(16, 2, per_dsp=0, narrow=1)], 32, 4, 8),
        ([Dot(4, narrow=1), Vector(1)], 128, 128, 8),
    ],
}


def fit_shipped(family):
    target, rows = calibrated(load_target(TARGETS[family]))
    header = "# What each named part costs. reports/area.py writes this file.\n\n"
    parts = tomli_w.dumps({"parts": costs_json(target.own_costs)})
    (FOLDER / f"{family}.toml").write_text(header + parts)
    (HERE / f"calibration_{family}.csv").write_bytes(csv_bytes(rows))


def compare(case):
    family, (atoms, activations, weights, bus) = case
    sizes, target = (
        Scratchpads(activations * 1024, weights * 1024, 256),
        load_target(TARGETS[family]),
    )
    hardware = Hardware(tuple(atoms), sizes, Bus(bus, 32, 32))
    row = {"family": family, "atoms": str(hardware), **vars(sizes), "bus_bytes": bus}
    return row | compared(
        hardware_resources(hardware, target.model), netlist_of(hardware, target).used
    )


def check():
    cases = [(family, design) for family, designs in DESIGNS.items() for design in designs]
    with ProcessPoolExecutor(2) as pool:
        table = pd.DataFrame(pool.map(compare, cases))
    table.to_csv(HERE / "area.csv", index=False)
    for family, rows in (*table.groupby("family"), ("both", table)):
        for name in ("luts", "ffs", "dsps", "brams"):
            errors = (rows[f"model_{name}"] / rows[f"yosys_{name}"] - 1).abs()
            print(f"{family} {name}: median error {errors.median():.1%}, worst {errors.max():.1%}")


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        check()
    else:
        for name in FAMILIES:
            fit_shipped(name)
        # In a new process, which reads the costs as a user's would.
        subprocess.run([sys.executable, __file__, "check"], check=True)
