"""Board targets, targets that have a base, and built hardware on another memory."""

import numpy as np
import pytest

import codesign as cd
from codesign.hardware.fpga.target import Target, built_in_targets, load_target
from tests.support.fronts import ONE_ARRAY

BOARDS = "ulx3s-85f", "arty-a7-100", "pynq-z2"
NARROW_ARRAY = ONE_ARRAY.replace("bytes = 16", "bytes = 4")


def written(folder, name, text):
    (path := folder / name).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", built_in_targets())
def test_a_built_in_target_is_stored_whole_in_its_oldest_format(name, tmp_path):
    target = load_target(name)
    assert load_target(written(tmp_path, "copy.toml", target.to_toml())) == target
    assert target.to_json()["format"] == (2 if name in BOARDS else 1)
    assert (target.board is None) == (target.bus.dram is None) == (name not in BOARDS)


def test_a_file_takes_what_it_leaves_out_from_its_bases(tmp_path):
    written(tmp_path, "lab/slow.toml", 'base = "arty-a7-100"\n[dram]\nrow_cycles = 40\n')
    path = written(tmp_path, "lab/mine.toml", 'base = "slow.toml"\n[bus]\nbytes = 4\n')
    mine, arty = load_target(path), load_target("arty-a7-100")
    assert (mine.name, mine.bus.bytes, mine.bus.dram.row_cycles) == ("mine", 4, 40)
    assert (mine.board, mine.host, mine.usable) == (arty.board, arty.host, arty.usable)
    assert mine.bus.dram.refresh_cycles == arty.bus.dram.refresh_cycles


def test_an_empty_table_or_a_plain_cost_replaces_the_bases(tmp_path):
    text = 'base = "ulx3s-85f"\n[dram]\n[host]\nmac_cycles = 1\n'
    target = load_target(written(tmp_path, "ideal.toml", text))
    assert target.bus.dram is None and target.host.costs == () and target.host.mac_cycles == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "ulx3s"', "base: unknown target 'ulx3s' .did you mean 'ulx3s-85f'"),
        ("base = 3", "base must be text"),
        ('base = ""', "base is empty"),
        ('base = "mine.toml"', "go round in a circle"),
        ('base = "ulx3s-85f"\n[bus]\nbytes = 8', "port of 4 bytes"),
        ('base = "pynq-z2"\n[device]\npart = "xc7z010clg400-1"', "has the part xc7z020"),
        ('board = "arti"', "unknown board 'arti'"),
        ("[dram]\nrow_bytes = 1024", "dram: the key 'row_cycles' is missing"),
        ('base = "pynq-z2"\n[dram]\nrefresh_cycles = 780', "less than refresh_interval"),
        ("[host.costs]\nmac = -1", "costs: mac must be a number"),
        ("[host.costs]\nmacc = 1", "costs: unknown key 'macc' .did you mean 'mac'"),
        ('base = "arty-a7-100"\nclock_mhz = 90', "runs at 75, 80, 100 MHz, not 90"),
        ('base = "ulx3s-85f"\n[device]\nfamily = "xc7"', "of the family ecp5"),
        ('base = "pynq-z2"\n[bus]\naddress_bits = 25', "25 address bits cannot reach"),
        ("[reserved]\nlut = 1", "reserved: unknown key 'lut'"),
    ],
)
def test_a_bad_file_is_refused_by_place(tmp_path, text, message):
    with pytest.raises(cd.InputError, match=rf"mine\.toml: .*{message}"):
        load_target(written(tmp_path, "mine.toml", text))


def test_a_fault_of_the_base_is_blamed_on_the_base(tmp_path):
    written(tmp_path, "other.toml", "[bus]\nbytes = 3")
    with pytest.raises(cd.InputError, match=r"other\.toml: bus: bytes must be"):
        load_target(written(tmp_path, "mine.toml", 'base = "other.toml"'))


def test_a_cost_that_repeats_a_plain_one_changes_nothing(tmp_path):
    same = written(tmp_path, "same.toml", 'base = "pynq-z2"\n[host.costs]\nmac = 0.6')
    fronts = (cd.explore("example:mlp", target=each, max={"area": 0}) for each in (same, "pynq-z2"))
    assert len({front.fastest().figures["latency_cycles"] for front in fronts}) == 1


def test_a_workload_that_outgrows_the_memory_gets_no_hardware(tmp_path, capsys):
    small = written(tmp_path, "small.toml", 'base = "ulx3s-85f"\n[bus]\naddress_bits = 16')
    graph = cd.Graph()
    graph.output("y", graph.input("x", (1, 300)) @ graph.constant(np.ones((300, 300)), "int8"))
    front = cd.explore(graph, target=small, atoms=written(tmp_path, "atoms.toml", NARROW_ARRAY))
    assert front.table.atoms.tolist() == ["software"]
    assert "more external memory than the 65,536 bytes" in capsys.readouterr().err


def test_hardware_with_few_address_bits_is_refused_on_a_zynq(tmp_path):
    atoms = written(tmp_path, "atoms.toml", NARROW_ARRAY)
    built = cd.explore("example:mlp", atoms=atoms, target="ulx3s-85f").fastest()
    with pytest.raises(cd.InputError, match="25 address bits cannot reach"):
        cd.explore("example:mlp", hardware=built, target="pynq-z2")


def test_a_board_leaves_room_for_its_system():
    part, board = load_target("ecp5-85f"), load_target("ulx3s-85f")
    assert board.capacity == part.capacity
    assert all(board.usable[k] == part.usable[k] - board.reserved[k] for k in part.usable)
    assert Target.parse({"device": {"dsps": 2}, "reserved": {"dsps": 4}}, "").usable == {"dsps": 0}


def test_sixteen_bytes_on_a_zynq_still_work_with_a_notice(tmp_path, ask, capsys):
    atoms = written(tmp_path, "atoms.toml", ONE_ARRAY)
    assert load_target("xc7z020").bus.bytes == 8
    wide = cd.explore("example:mlp", atoms=atoms).fastest()
    for options in ({"atoms": atoms}, {"hardware": wide}):
        capsys.readouterr()
        front = cd.explore("example:mlp", target="xc7z020", **options)
        assert "has a port of 8 bytes" in capsys.readouterr().err
        front.save(tmp_path / "front")
        assert cd.load_front(tmp_path / "front").fastest()._built == wide._built
        with pytest.raises(cd.InputError, match="16"):
            cd.explore("example:mlp", target="pynq-z2", **options)
    error = ask(
        "explore", "example:mlp", "-o", tmp_path, "--target", "pynq-z2", "--bus", 16, status=2
    )
    assert "has a port of 8" in error


@pytest.mark.slow
def test_built_hardware_keeps_its_verilog_on_another_memory(tmp_path):
    atoms = written(tmp_path, "atoms.toml", NARROW_ARRAY)
    built = cd.explore("example:mlp", atoms=atoms).fastest()
    built.build(tmp_path / "built")
    slow = written(tmp_path, "slow.toml", 'base = "xc7"\n[bus]\nlatency = 200\n')
    for number, target in enumerate([slow, "ulx3s-85f"]):
        cd.explore("example:mlp", hardware=built, target=target).save(
            front := tmp_path / f"f{number}"
        )
        moved = cd.load_front(front).fastest()
        moved.to_loom().save(graph := tmp_path / "graph.json")
        assert cd.load_design(graph)._built == moved._built
        assert moved._built.bus.reads_in_flight == built._built.bus.reads_in_flight
        assert moved.figures["accel_cycles"] != built.figures["accel_cycles"]
        moved.build(tmp_path / "moved")
        verilog = ((tmp_path / name / "accelerator.v").read_text() for name in ("built", "moved"))
        assert next(verilog) == next(verilog)
