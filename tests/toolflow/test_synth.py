import json
import re
import sys
from pathlib import Path

import pytest

import codesign as cd
from codesign.api.cli.main import main
from codesign.hardware.fpga.family import ECP5, XC7
from codesign.toolflow.synth import tools
from codesign.toolflow.synth.yosys import Netlist


@pytest.fixture(scope="module")
def designs(tmp_path_factory):
    """The smallest design with hardware, by family."""
    found = {}
    for target in ("xc7", "ecp5-25f"):
        folder = tmp_path_factory.mktemp(target)
        front = cd.explore("example:vecmat32", target=target, max={"macs": 2})
        front.save(folder)
        found[target[:4]] = str(folder / "designs" / f"{list(front)[1].id}.json")
    return found


@pytest.fixture
def fake_yosys(tmp_path, monkeypatch):
    """Installs a `yosys` that runs some Python; each of its runs adds a line to the file `runs`."""
    monkeypatch.setenv("YOSYS", str(program := tmp_path / "yosys"))

    def install(body):
        program.write_text(
            f"#!{sys.executable}\nimport sys\n"
            f"if sys.argv[1] == '--version': print({str(tmp_path)!r}); sys.exit()\n"
            f"print(file=open({str(tmp_path / 'runs')!r}, 'a'))\n{body}\n"
        )
        program.chmod(0o755)

    return install


def test_cells_are_counted_as_the_manual_says():
    cells = {"LUT2": 1, "INV": 2, "SRL16E": 4, "RAM32M": 2, "CARRY4": 9, "FDRE": 5, "RAMB18E1": 3}
    used = Netlist(Path(), XC7, "", cells | {"RAMB36E1": 1, "DSP48E1": 7}).used
    assert used.rounded() == {"luts": 15, "ffs": 5, "dsps": 7, "brams": 2.5}
    used = Netlist(
        Path(), ECP5, "", {"LUT4": 1, "CCU2C": 5, "TRELLIS_DPR16X4": 10, "DP16KD": 3}
    ).used
    assert (used.luts, used.brams) == (71, 3)
    with pytest.raises(cd.ToolError, match="cannot count the LDCE cells"):
        assert Netlist(Path(), XC7, "", {"LDCE": 1}).used


def test_a_result_is_cached_by_content(designs, fake_yosys, tmp_path, capsys):
    counts = {"design": {"num_cells_by_type": {"LUT6": 12, "FDRE": 3}}}
    fake_yosys(f"open('cells.json', 'w').write({json.dumps(counts)!r})")
    for _ in range(2):
        assert main(["synth", designs["xc7"], "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        assert (result["luts"], result["ffs"], result["fmax_mhz"]) == (12, 3, None)
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize("body", ["sys.exit('ERROR: out of cheese')", "print('out of cheese')"])
def test_a_tool_that_fails_or_makes_nothing_leaves_its_log(designs, fake_yosys, capsys, body):
    fake_yosys(body)
    assert main(["synth", designs["xc7"]]) == 3
    log = Path(re.search(r"yosys failed; its log is (\S+)", capsys.readouterr().err)[1])
    assert "out of cheese" in log.read_text()
    log.unlink()


def test_a_missing_tool_says_how_to_get_it(designs, monkeypatch, capsys):
    monkeypatch.setitem(tools._PACKAGES, "nextpnr-ecp5", "not_installed")
    monkeypatch.setenv("PATH", "")
    assert main(["synth", designs["ecp5"], "--place"]) == 3
    assert "nextpnr-ecp5 was not found; run `pip install" in capsys.readouterr().err
    monkeypatch.setenv("YOSYS", "no-such-program")
    assert main(["synth", designs["ecp5"]]) == 3
    assert "YOSYS is set to 'no-such-program'" in capsys.readouterr().err


@pytest.mark.parametrize("option", [["--place"], ["--netlist", "netlist.v"]])
def test_what_only_an_ecp5_can_do_is_refused_at_once(designs, capsys, option):
    assert main(["synth", designs["xc7"], *option]) == 2
    assert "only ECP5" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("family", ["xc7", "ecp5"])
def test_yosys_agrees_with_the_front(designs, family):
    design = cd.load_design(designs[family])
    made, estimated = design.synth(), design.figures
    assert (made.dsps, made.brams) == (estimated["dsps"], estimated["brams"])
    assert (estimated["luts"], estimated["ffs"]) == pytest.approx((made.luts, made.ffs), rel=0.1)


@pytest.mark.slow
def test_a_netlist_verifies_and_meets_its_clock(designs, verilator, tmp_path, capsys):
    netlist = str(tmp_path / "netlist.v")
    assert main(["synth", designs["ecp5"], "--place", "--netlist", netlist, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    path = result["critical_path"]
    assert result["fmax_mhz"] >= 75
    assert path["logic_ns"] + path["routing_ns"] == pytest.approx(
        1000 / result["fmax_mhz"], rel=0.1
    )
    assert all(cell in Path(netlist).read_text() for cell in ("DP16KD #", "MULT18X18D #", "LUT4 #"))
    assert main(["verify", designs["ecp5"], "--rtl", netlist]) == 0
