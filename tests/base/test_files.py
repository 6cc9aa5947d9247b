import io
import pickle
from pathlib import Path

import numpy as np
import pytest

from codesign import InputError
from codesign.base.arrays import npy_bytes, npz_bytes, read_arrays
from codesign.base.files import as_path, read_json, read_toml, write_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "a.toml"
    path.write_bytes(f'# café{newline}name = "é"{newline}'.encode(encoding))
    assert read_toml(path) == {"name": "é"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": }', "line 2, column 6"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ("[NaN]", "NaN"),
        ("[" * 100 + "]" * 100, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
        ("", "empty"),
    ],
)
def test_bad_json_names_the_file_and_the_cause(tmp_path, text, cause):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.json.*{cause}"):
        read_json(path)


def test_arrays_round_trip(tmp_path):
    arrays = {
        "scalar": np.array(3, np.int32),
        "odd/name:0": np.arange(6, dtype=np.int8).reshape(2, 3).T,
    }
    (path := tmp_path / "a.npz").write_bytes(npz_bytes(arrays))
    for reader in (read_arrays, np.load):
        for name, array in arrays.items():
            np.testing.assert_array_equal(reader(path)[name], array, strict=True)


def _pickled_objects():
    np.save(stream := io.BytesIO(), np.array([{}], object), allow_pickle=True)
    return stream.getvalue()


def _huge_header():
    header = {"descr": "<i4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps([1]),
        _pickled_objects(),
        _huge_header(),
        npy_bytes(np.zeros(99))[:-5],
        b"PK\3\4",
    ],
    ids=["pickle", "objects", "huge", "cut", "zip"],
)
def test_bad_arrays_are_refused(tmp_path, content):
    (path := tmp_path / "bad.npy").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.npy: not a readable"):
        read_arrays(path)


def test_a_failed_write_leaves_earlier_files_whole(tmp_path, monkeypatch):
    write_files({tmp_path / "a": b"old", tmp_path / "b": b"old"})
    write_bytes = Path.write_bytes

    def full_disk(path, content):
        write_bytes(path, content[:1])
        if content == b"second":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(InputError, match="b: cannot write it: No space"):
        write_files({tmp_path / "a": b"first", tmp_path / "b": b"second"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a": b"old",
        "b": b"old",
    }


def test_a_tilde_is_the_home_folder_only_where_a_shell_would_say_so(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert as_path("~/x") == as_path(Path("~/x")) == tmp_path / "x"
    assert as_path("~no such user.csv") == Path("~no such user.csv")
    assert as_path(as_path("./~/x")) == Path.cwd() / "~" / "x"
