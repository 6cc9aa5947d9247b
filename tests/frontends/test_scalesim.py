"""SCALE-Sim topologies, as people save them."""

import tracemalloc

import numpy as np
import pytest

import codesign as cd

HEADER = (
    "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,"
)
PLAIN = f"{HEADER}\nfirst,8,9,3,3,4,5,2,\nsecond,6,6,1,1,5,7,1,\n"
# SCALE-Sim rounds up: (8 - 3) / 2 + 1 gives four rows.
MACS = 4 * 4 * 3 * 3 * 4 * 5 + 6 * 6 * 5 * 7


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **options):
        (path := tmp_path / "layers.csv").write_bytes(text.encode(encoding))
        return cd.load(path, **options)

    return load


SPELLINGS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": PLAIN.replace(",", ";"),
    "padded": PLAIN.replace(",", " ,\t "),
    "capitals": PLAIN.replace(HEADER, HEADER.upper()),
    "no trailing comma": PLAIN.replace(",\n", "\n").rstrip(),
    "titles": f"My network,,,\n\n{PLAIN}".replace("second", ",,,\nDecoder,,,\nsecond"),
    "comments": f"# it's \"mine\n{PLAIN}".replace("2,\n", "2, # halves it\n"),
    "quoted": PLAIN.replace("first,8", '"first","8"'),
    "decimals": PLAIN.replace(",8,9,", ",8.0,9.0,"),
    "header again": PLAIN.replace("second", f"{HEADER}\nsecond"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(load, spelling, encoding, caplog):
    workload = load(SPELLINGS[spelling], encoding)
    shapes = {name: spec.shape for name, spec in workload.outputs.items()}
    assert shapes == {"first": (1, 4, 4, 5), "second": (1, 6, 6, 7)}
    assert workload.macs == MACS and not caplog.text


def test_a_row_of_totals_is_no_layer(load, caplog):
    assert load(f"{PLAIN}Total,14,15,4,4,9,12,3,").macs == MACS
    assert "line 4 is taken as a spreadsheet's total" in caplog.text


def test_products_with_a_batch_repeated_names_and_an_ignored_column(load, caplog):
    workload = load("layer,m,n,k,Batch,Sparsity\nfc,2,3,4,5,2:4\nfc,6,7,8,,1:4\n")
    shapes = {name: spec.shape for name, spec in workload.outputs.items()}
    assert shapes == {"fc": (10, 3), "fc#2": (6, 7)} and workload.macs == 120 + 336
    assert "ignoring the columns 6 ('Sparsity')" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("6,6", "T,6", "line 3, layer 'second': IFMAP Height is the symbol 'T'"),
        ("8,9", "2,9", "line 2, layer 'first': a filter of 3x3 is larger than its input of 2x9"),
        ("5,2", "5,0", "line 2, layer 'first': Strides must be from 1"),
        ("5,2", "-5,2", "line 2, layer 'first': Num Filter must be a whole number"),
        ("8,9", "8.5,9", "line 2, layer 'first': IFMAP Height must be a whole number"),
        (",7,1,", "", "line 3, layer 'second': Num Filter is missing"),
        ("8,9", "99999999,99999999", "line 2, layer 'first'.*over the limit"),
        ("Channels", "Chanels", "line 1: unknown column 'Chanels' .did you mean 'Channels'"),
        ("first,8", "#1,", "line 2, layer '#1': IFMAP Height is missing"),
        (HEADER, "", "no header"),
    ],
)
def test_a_bad_layer_is_refused_by_line_and_name(load, old, new, message):
    with pytest.raises(cd.InputError, match=f"layers.csv: {message}"):
        load(PLAIN.replace(old, new))


def test_a_symbol_takes_its_size_from_dims(load):
    assert load(PLAIN.replace("6,6", "T,T"), dims={"T": 6}).macs == MACS


def test_a_layer_runs_on_hardware_and_fills_its_bytes(load):
    workload, rng = load(PLAIN), np.random.default_rng(0)
    inputs = {n: rng.integers(-128, 128, s.shape, np.int8) for n, s in workload.inputs.items()}
    design = cd.explore(workload, max={"macs": 4}).fastest()
    assert design.figures["host_macs"] == 0
    for name, wanted in workload.evaluate(inputs).items():
        assert 15 < wanted.std() < 80
        np.testing.assert_array_equal(design.run(inputs, "numpy")[name], wanted)


def test_exploring_allocates_no_tensor(load, tmp_path):
    (atoms := tmp_path / "atoms.toml").write_text("[[systolic]]\nrows = 64\ncols = 64")
    tracemalloc.start()
    try:
        front = cd.explore(load("Layer,M,N,K\nhuge,64,32768,32768"), atoms=atoms)
        front.save(tmp_path / "front")
        assert tracemalloc.get_traced_memory()[1] < 2**30 / 8
    finally:
        tracemalloc.stop()
    assert front.fastest().figures["dram_bytes"] > 2**30


@pytest.mark.parametrize("name", ["#1", "conv #1", '"#1"'])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_name_may_have_a_number_sign(load, name, numbered):
    lines = PLAIN.replace("first", name).replace("2,\n", "2, # halves it\n").splitlines()
    workload = load("\n".join("x," * numbered + line for line in lines))
    assert list(workload.outputs) == [name.strip('"'), "second"] and workload.macs == MACS


@pytest.mark.parametrize("start", ["#first", "# first", "// first", "# #1", "#1st"])
def test_a_layer_behind_a_comment_mark_is_skipped_with_a_notice(load, start, caplog):
    assert list(load(PLAIN.replace("first", start)).outputs) == ["second"]
    assert "skipping the layers behind a '#' or '//', on the lines 2;" in caplog.text


def test_a_name_that_makes_a_layer_depthwise_gets_a_notice(load, caplog):
    assert load("Layer,M,N,K\nSDPA_proj,2,3,4").macs == 24 and not caplog.text
    assert load(PLAIN.replace("second", "SDPA_proj")).outputs["SDPA_proj"].shape == (1, 6, 6, 35)
    assert "is depthwise: 'SDPA_proj'" in caplog.text


def test_a_numbered_name_may_come_last(load, caplog):
    assert list(load("M,N,K,Layer\n#2, see the paper\n2,3,4,#1").outputs) == ["#1"]
    assert not caplog.text


def test_a_header_with_the_width_twice_is_read_by_position(tmp_path, caplog):
    titles = (
        "Layer name,IFMAP Width,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides,"
    )
    (path := tmp_path / "net.csv").write_text(f"{titles}\na,10,12,3,2,4,6,1,\n{titles}\n")
    assert cd.load(path).inputs["a"].shape == (1, 10, 12, 4)
    assert "column 2 is read as the height" in caplog.text
