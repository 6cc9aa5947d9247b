"""Fit the shipped area models, and check them on whole designs: `python reports/area.py`.

It writes `codesign/hardware/fpga/parts`, and `calibration_FAMILY.csv` and `area.csv` beside this
file. Each run of Yosys is cached; from nothing it takes about an hour on two cores.
"""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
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
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.fpga.family import FAMILIES
from codesign.hardware.fpga.target import load_target
from codesign.hardware.memory import Scratchpads
from codesign.toolflow.synth.calibrate import calibrated, compared

HERE = Path(__file__).parent
TARGETS = {"xc7": "xc7", "ecp5": "ecp5-85f"}

SHORT, SHORTER = {"narrow": 1, "sum_bits": 25}, {"narrow": 1, "sum_bits": 18}
IN_LOGIC = {"narrow": 1, "per_dsp": 0}
OTHER_WIDTHS = (
    [Systolic(12, 8, 2, 32, weight_bits=4, packed_bits=2, fine_bias=1, **IN_LOGIC)],
    [Dot(64, weight_bits=2, packed_bits=1, activation_bits=2, **IN_LOGIC)],
    [Systolic(6, 6, 2, 32, weight_bits=6, packed_bits=5, halves=1)],
    [
        Systolic(4, 6, 1, 32, bits=16, weight_bits=8, packed_bits=4),
        Vector(2, bits=16, normalize=1, interpolate=1),
    ],
)


def kib(activations, weights, channels=256, **more):
    return Scratchpads(activations * 1024, weights * 1024, channels, **more)


# No whole design is in the fit. Each has its atoms, its memories and the bytes of its bus. The
# first three nearly fill an XC7Z020, and the first two for the ECP5 an ECP5-25F.
DESIGNS = {
    "xc7": [
        (
            [
                Systolic(11, 32, 16, 32, per_dsp=2, lut_cols=2, **SHORT),
                Depthwise(64, 8, per_dsp=0, aligned=1, **SHORT),
            ],
            kib(32, 64, 128),
            8,
        ),
        (
            [
                Systolic(11, 32, 16, 32, per_dsp=2, lut_cols=4, **SHORT),
                Depthwise(32, 4, per_dsp=0, aligned=1, **SHORT),
                Vector(2, narrow=1),
            ],
            kib(384, 64, 1024, banks=4, rolling=1),
            8,
        ),
        ([Systolic(32, 16, 8, 32, 1, per_dsp=2, lut_cols=8, **SHORT)], kib(64, 64), 8),
        ([Systolic(3, 2, 1, 16, per_dsp=0, **SHORT)], kib(2, 1, 64), 4),
        ([Dot(16, per_dsp=0, **SHORT), Vector(4, narrow=1, multiply=0)], kib(8, 16), 16),
        ([OutputStationary(4, 6, 2, per_dsp=2, **SHORT)], kib(24, 8), 8),
        ([Systolic(9, 4, 1, 24, per_dsp=0, table=1, narrow=1)], kib(48, 16, rolling=1), 8),
        ([Depthwise(24, 4, strided=8, **SHORT)], kib(16, 4, 128), 8),
        ([Systolic(5, 10, 2, 32, 1, lut_cols=3, narrow=1), Vector(1)], kib(96, 32), 16),
        ([Systolic(7, 3, 1, 64)], kib(256, 256, 512), 16),
        *((atoms, kib(16, 16), 8) for atoms in OTHER_WIDTHS),
    ],
    "ecp5": [
        ([Systolic(16, 4, 2, 32, 1, per_dsp=0, narrow=1)], kib(64, 32), 8),
        ([Systolic(12, 8, 1, 32, lut_cols=6, **SHORTER)], kib(48, 16, 128), 8),
        ([Systolic(3, 2, 1, 16, per_dsp=0, **SHORTER)], kib(2, 1, 64), 4),
        ([Dot(8, per_dsp=0, **SHORTER), Vector(2, narrow=1, multiply=0)], kib(8, 16), 8),
        ([OutputStationary(4, 6, 2, **SHORTER)], kib(24, 8), 8),
        ([Systolic(5, 4, 1, 24, per_dsp=0, table=1, narrow=1)], kib(16, 16, rolling=1), 4),
        ([Depthwise(16, 2, strided=4, aligned=1, **SHORTER)], kib(16, 4, 128), 8),
        ([Systolic(6, 6, 2, 32, lut_cols=2, narrow=1), Vector(1)], kib(32, 8), 8),
        ([Systolic(7, 3, 1, 64)], kib(128, 64, 512), 8),
        (
            [Systolic(4, 4, 1, 32, **SHORTER), Depthwise(8, 1, per_dsp=0, **SHORTER)],
            kib(64, 16, banks=4),
            8,
        ),
        *((atoms, kib(16, 16), 8) for atoms in OTHER_WIDTHS),
    ],
}


def fit_shipped(family):
    target, rows = calibrated(load_target(TARGETS[family]))
    header = "# What each named part costs. reports/area.py writes this file.\n\n"
    parts = tomli_w.dumps({"parts": costs_json(target.own_costs)})
    (FOLDER / f"{family}.toml").write_text(header + parts)
    (HERE / f"calibration_{family}.csv").write_bytes(csv_bytes(rows))


def compare(case):
    family, (atoms, sizes, bus) = case
    target = load_target(TARGETS[family])
    hardware = Hardware(tuple(atoms), sizes, Bus(bus, 32, 32))
    row = {"family": family, "atoms": str(hardware), **vars(sizes), "bus_bytes": bus}
    return row | compared(
        hardware_resources(hardware, target.model), netlist_of(hardware, target).used
    )


def check():
    cases = [(family, design) for family, designs in DESIGNS.items() for design in designs]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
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
