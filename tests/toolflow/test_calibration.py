import csv
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest
from amaranth.hdl import Signal

import codesign as cd
from codesign.api.cli.main import main
from codesign.atoms import KINDS, pipeline_kinds
from codesign.atoms.dot import Dot
from codesign.atoms.product.engine import ProductEngine
from codesign.hardware.atom import TiledAtom
from codesign.hardware.fpga.area_model import AreaModel
from codesign.hardware.fpga.family import FAMILIES
from codesign.hardware.fpga.part_counts import PartCounts
from codesign.hardware.fpga.resources import RESOURCES, Resources
from codesign.hardware.fpga.target import load_target
from codesign.toolflow.synth.calibrate import Measurement, fit, fit_extensions
from codesign.toolflow.synth.pipelines import dataflow_samples
from codesign.toolflow.synth.samples import extension_samples, pipeline_samples, usual_samples


@pytest.fixture(scope="module")
def layer_pipelines():
    return dataflow_samples()


@pytest.mark.parametrize("family", ["xc7", "ecp5"])
def test_the_shipped_costs_are_those_that_the_shipped_measurements_gave(family, layer_pipelines):
    """It fails when a part count changes: `python reports/area.py` then fits them anew."""

    kinds = [kind for kind in KINDS.values() if issubclass(kind, TiledAtom)]
    usual = usual_samples(kinds, FAMILIES[family])
    extended = usual + extension_samples(kinds)
    sparse = extended + pipeline_samples(pipeline_kinds())
    samples = sparse + layer_pipelines
    with (Path(__file__).parents[2] / "reports" / f"calibration_{family}.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [(r["block"], r["atoms"]) for r in rows] == [(s.block, str(s.hardware)) for s in samples]
    used = (Resources(*(float(row[f"yosys_{name}"]) for name in RESOURCES)) for row in rows)
    measured = list(map(Measurement, samples, used))
    refitted = fit(measured[: len(usual)], FAMILIES[family], {})
    for first, end in pairwise(map(len, (usual, extended, sparse, samples))):
        refitted |= fit_extensions(measured[first:end], FAMILIES[family], refitted)
    again, shipped = (AreaModel(FAMILIES[family], own) for own in (refitted, {}))
    excess = []
    for sample, row in zip(samples, rows, strict=True):
        price = shipped.price(sample.part_counts)
        assert price.rounded() == pytest.approx(again.price(sample.part_counts).rounded(), abs=2)
        excess.append(
            (price.dsps - float(row["yosys_dsps"]), price.brams - float(row["yosys_brams"]))
        )
    assert set(excess[: len(sparse)]) == {(0, 0)}
    # With its weights built in, synthesis now and then finds a part of a pipeline to be useless.
    assert min(map(min, excess)) == 0 and sum(map(any, excess)) <= 2


class BallastedEngine(ProductEngine):
    def elaborate(self, platform):
        m = super().elaborate(platform)
        ballast = Signal(100 * self._atom.width, attrs={"keep": 1})
        m.d.sync += ballast.eq(~ballast.rotate_left(1) ^ self.start)
        return m


@dataclass(frozen=True)
class Ballasted(Dot):
    """A user's atom: a dot-product unit, and 100 flip-flops for each of its multipliers."""

    KIND = "ballasted"

    def part_counts(self, widths):
        return super().part_counts(widths) + PartCounts(ballast=self.width)

    def gateware(self, widths):
        return BallastedEngine(self, self.grid, widths, self.multiply)


@pytest.fixture
def own_library(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, Ballasted.KIND, Ballasted)
    (path := tmp_path / "atoms.toml").write_text("[[ballasted]]\nwidth = [2, 8]")
    return path


def test_an_atom_with_a_new_part_asks_for_calibration(own_library):
    with pytest.raises(cd.InputError, match="no cost for ballast; `codesigner calibrate`"):
        cd.explore("example:vecmat32", atoms=own_library)


@pytest.mark.slow
def test_calibration_learns_a_new_part_and_keeps_the_others(own_library, tmp_path):
    words = ["calibrate", "--target", "ecp5-85f", "--atoms", str(own_library), "-o", str(tmp_path)]
    assert main(words) == 0
    costs, before = (load_target(t).model.costs for t in (tmp_path / "target.toml", "ecp5-85f"))
    assert costs["ballast"].ffs == pytest.approx(100, rel=0.15)
    assert costs["wide_lane"].luts == pytest.approx(before["wide_lane"].luts, rel=0.25)
    front = cd.explore("example:vecmat32", atoms=own_library, target=tmp_path / "target.toml")
    assert front.fastest().figures["atoms"] == "ballasted(width=8)"
