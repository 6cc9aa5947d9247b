import numpy as np
import pytest

import codesign as cd
from codesign.hardware.fpga.target import Target, load_target


def test_a_file_overrides_only_what_it_names(tmp_path):
    (path := tmp_path / "board.toml").write_text("clock_mhz = 50\n[bus]\nbytes = 8\n")
    target = load_target(path)
    assert (target.name, target.clock_mhz, target.bus.bytes, target.bus.latency) == (
        "board",
        50,
        8,
        32,
    )
    (copy := tmp_path / "copy.toml").write_text(target.to_toml())
    assert Target.parse(target.to_json(), "copy") == load_target(copy) == target


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clock = 50", "unknown key 'clock'"),
        ("[bus]\nlatancy = 3", "bus: unknown key 'latancy' .did you mean 'latency'"),
        ("[bus]\nbytes = 12", "bus: bytes must be a power of two"),
        ("[host]\nmac_cycles = 'four'", "host: mac_cycles must be a number"),
        ("clock_mhz = nan", "clock_mhz must be a number"),
        ("bus = 3", "bus: expected a table"),
        ("[device]\nfamily = 'ice40'", "unknown family"),
        ("[device]\npart = 'x; rm'", "part must be letters, digits and hyphens"),
        ("[device]\nfamily = 'ecp5'\npart = 'xc7z020'", "part must be an ECP5 part"),
        ("[device]\nfill = 90", "fill must be a number from 0 to 1"),
        ("[parts]\ncontrol = 3", "parts: control: expected a table"),
        ("[parts.control]\nluts = -1\nffs = 0", "parts: control: luts must be a number"),
        ("format = 3\nnew = 1", "format 3 is newer"),
        ("[bus", "not valid TOML.*"),
    ],
)
def test_a_bad_file_is_refused_by_place(tmp_path, text, message):
    (path := tmp_path / "board.toml").write_text(text)
    with pytest.raises(cd.InputError, match=rf"board\.toml: .*{message}"):
        load_target(path)


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(cd.InputError, match="did you mean 'xc7z020'"):
        load_target("xc7z20")


@pytest.mark.parametrize(
    ("name", "capacity"),
    [
        ("xc7a35t", {"luts": 20_800, "ffs": 41_600, "dsps": 90, "brams": 50}),
        ("ecp5-25f", {"luts": 24_288, "ffs": 24_288, "dsps": 28, "brams": 56}),
    ],
)
def test_designs_fit_a_small_part_by_sparing_its_dsps(name, capacity):
    table = cd.explore("example:convnet", target=name).table
    assert all(0 < table[column].max() <= most for column, most in capacity.items())
    assert (table.macs > table.dsps).any()
    assert np.allclose(table.latency_us * table.clock_mhz, table.latency_cycles, atol=0.1)


def test_a_budget_of_dsps_and_luts_is_met_by_packing(tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text(
        "[[systolic]]\nrows = 16\ncols = 8\nper_dsp = [0, 1, 2]\nnarrow = 1"
    )

    def fastest(**limits):
        return cd.explore("example:convnet", atoms=atoms, max=limits).fastest().figures

    in_luts = fastest(dsps=8)
    packed = fastest(dsps=100, luts=in_luts["luts"] - 2000)
    assert ("per_dsp=0" in in_luts["atoms"], in_luts["dsps"]) == (True, 8)
    assert ("per_dsp=2" in packed["atoms"], packed["dsps"]) == (True, 8 + 64)


def test_the_smallest_design_is_narrow_unless_the_workload_needs_int32():
    for example, narrow in (("convnet", True), ("vecmat32", False)):
        _, smallest, *_ = cd.explore(f"example:{example}", max={"macs": 2})
        assert ("narrow=1" in smallest.figures["atoms"]) == narrow
        assert smallest._plan.hardware.bus.bytes == 4
