import pytest

import codesign as cd
from codesign.fpga.target import Target, load_target


def test_a_file_overrides_only_what_it_names(tmp_path):
    (path := tmp_path / "board.toml").write_text("clock_mhz = 50\n[bus]\nbytes = 8\n")
    target = load_target(path)
    assert (target.name, target.clock_mhz, target.bus.bytes, target.bus.latency) == (
        "board",
        50,
        8,
        32,
    )
    assert Target.parse(target.to_json(), "copy") == target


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
        ("format = 2\nnew = 1", "format 2 is newer"),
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


def test_a_design_that_does_not_fit_the_device_is_not_on_the_front():
    assert cd.explore("example:mlp").table.dsps.max() > 90
    assert 0 < cd.explore("example:mlp", target="xc7a35t").table.dsps.max() <= 90
