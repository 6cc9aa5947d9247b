import pytest

import codesign as cd
from codesign.atoms.library import default_library, read_library
from codesign.atoms.systolic import Systolic
from tests.support.designs import XC7


def test_lists_are_swept_and_the_rest_take_defaults(tmp_path):
    path = tmp_path / "atoms.toml"
    path.write_text(
        "[[systolic]]\nrows = [32, 16]\n[[systolic]]\nrows = 16\n[scratchpad]\nweights = 4096"
    )
    library = read_library(path, XC7)
    assert list(map(str, library.atoms)) == [
        "systolic(rows=16,cols=16)",
        "systolic(rows=32,cols=16)",
    ]
    assert {sizes.weights for sizes, _ in library.memory_configs} == {4096}


@pytest.mark.parametrize(
    ("text", "kept", "skipped"),
    [
        ("cols = [6, 8]\nlanes = 4", {(8, 4)}, "6 cols evenly among 4 lanes; skipping 1 of 2"),
        ("cols = [2, 8]\nlanes = [2, 4]", {(2, 2), (8, 2), (8, 4)}, "such as cols=2, lanes=4"),
        ("cols = [4, 8]\nlanes = [4, 32]", {(4, 4), (8, 4)}, "skipping 2 of 4"),
        ("cols = 4\nlanes = 1\nbits = [8, 16]\nper_dsp = 2", {(4, 1)}, "per_dsp must be"),
    ],
)
def test_an_impossible_combination_is_skipped_with_a_notice(tmp_path, capsys, text, kept, skipped):
    (path := tmp_path / "atoms.toml").write_text(f"[[systolic]]\n{text}")
    assert {(atom.cols, atom.lanes) for atom in read_library(path, XC7).atoms} == kept
    [said] = capsys.readouterr().err.splitlines()
    assert "atoms.toml: [[systolic]]" in said and skipped in said


def test_the_default_library_runs_from_one_multiplier_to_64_by_64():
    shapes = {
        (atom.rows, atom.cols) for atom in default_library(XC7).atoms if isinstance(atom, Systolic)
    }
    assert {(1, 1), (1, 64), (64, 1), (8, 32), (64, 64)} <= shapes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[systolik]]", "did you mean 'systolic'"),
        ("[[systolic]]\nrow = 4", r"\[\[systolic\]\]: unknown key 'row' .did you mean 'rows'"),
        ("[[systolic]]\n[[systolic]]\nrows = 0", "number 2: rows must be a whole number from 1"),
        ("[[systolic]]\nrows = [4, true]", "not True"),
        ("[[systolic]]\nlanes = [4, 3]", "lanes must be a power of two"),
        ("[[systolic]]\n[[systolic]]\ncols = [2, 6]\nlanes = 4", "number 2: cannot share 2 cols"),
        ("[[systolic]]\nrows = []", "rows is an empty list"),
        ("[[systolic]]\ncols = 6\nlanes = 4", "cannot share 6 cols evenly among 4 lanes"),
        (
            f"[[systolic]]\nrows = {list(range(1, 99))}\ncols = {list(range(1, 99))}",
            "over the limit",
        ),
        ("[[vector]]\n[scratchpad]\nweights = 1000", "weights must be a power of two"),
        ("[[dot]]\nper_dsp = 2", "per_dsp must be a whole number from 0 to 1"),
        ("[[vector]]\nnarrow = 2", "narrow must be a whole number from 0 to 1"),
        ("[[vector]]\n[bus]\nbytes = [8, 32]", "bytes must be a power of two from 4 to 16"),
        ("[scratchpad]", "names no atom"),
    ],
)
def test_a_bad_file_is_refused_by_place(tmp_path, text, message):
    (path := tmp_path / "atoms.toml").write_text(text)
    with pytest.raises(cd.InputError, match=rf"atoms\.toml: .*{message}"):
        read_library(path, XC7)
