"""The cache: damage, its size limit, and sharing it."""

import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from codesign import InputError, ToolError
from codesign.base import cache
from codesign.base.cache import cached, lookup, read_record, write_record

FILES = {"a.v": b"module a; endmodule", "work/b.o": bytes(range(256))}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODESIGN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "EVICT_EVERY_SECONDS", 0)


def make(folder):
    (folder / "work").mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    (folder / "a.v").chmod(0o755)


def never(folder):
    raise AssertionError("a sound entry was made again")


def megabyte(folder):
    with (folder / "data").open("wb") as file:
        file.truncate(10**6)


def used(path, hours_ago):
    os.utime(path, (time.time() - 3600 * hours_ago,) * 2)


DAMAGE = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[:5]),
    "altered": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "deleted": lambda path: path.unlink(),
    "renamed": lambda path: path.rename(path.with_name("other")),
}


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("name", [*FILES, "checksum"])
def test_a_damaged_entry_is_made_again(how, name, capsys):
    DAMAGE[how](cached("kind", "key", make) / name)
    folder = cached("kind", "key", make)
    assert {name: (folder / name).read_bytes() for name in FILES} == FILES
    assert cached("kind", "key", never) == folder
    assert capsys.readouterr().err.count("is damaged") == 1


def test_a_program_that_cannot_run_or_another_keys_entry_is_damage():
    one, two = (cached("kind", key, make) for key in "12")
    shutil.copytree(one, two, dirs_exist_ok=True)
    (one / "a.v").chmod(0o644)
    assert lookup("kind", "1") is None and lookup("kind", "2") is None


def test_a_record_is_replaced_and_is_not_believed_once_altered(capsys):
    for value in (1, 2):
        write_record("kind", "key", {"cycles": value})
        assert read_record("kind", "key") == {"cycles": value}
    (lookup("kind", "key") / "record.json").write_text('{"cycles": 3}')
    assert [read_record("kind", "key") for _ in range(2)] == [None, None]
    assert capsys.readouterr().err.count("is damaged") == 1


def test_an_interrupted_build_leaves_nothing():
    def interrupted(folder):
        make(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", "key", interrupted)
    assert not list(cache.entries_folder().iterdir())


def test_a_full_disk_is_named():
    def full(folder):
        raise OSError(28, "No space left on device")

    with pytest.raises(ToolError, match=r"cannot write to the cache .*No space left"):
        cached("kind", "key", full)


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("CODESIGN_CACHE_GB", "0.0035")
    chance, model, folders = random.Random(0), [], {}
    for step in range(30):
        key = chance.choice("abcdef")
        folders[key] = cached("kind", key, never if key in model else megabyte)
        assert time.time() - folders[key].stat().st_mtime < cache.IN_USE_SECONDS
        used(folders[key], 100 - step)
        model = [*(each for each in model if each != key), key][-3:]
        assert {key for key, folder in folders.items() if folder.exists()} == set(model)


def test_eviction_spares_other_files_tuning_and_what_is_in_use(tmp_path, monkeypatch):
    old, recent, tuned = (cached(kind, "key", make) for kind in ("old", "recent", cache.TUNED))
    theirs = [tmp_path / "yosys" / ("0" * 32), tmp_path / old.name, old.parent / "notes"]
    for folder in theirs:
        folder.mkdir(parents=True)
        make(folder)
    (link := old.with_name(f"link-{'0' * 32}")).symlink_to(theirs[0])
    for folder in (old, tuned, link, *theirs):
        used(folder, 9)
    monkeypatch.setenv("CODESIGN_CACHE_GB", "0")
    new = cached("new", "key", make)
    assert not old.exists()
    assert all((folder / "a.v").exists() for folder in (recent, tuned, new, *theirs))


@pytest.mark.parametrize("limit", ["5G", "-1", "nan"])
def test_a_bad_limit_is_refused(limit, monkeypatch):
    monkeypatch.setenv("CODESIGN_CACHE_GB", limit)
    with pytest.raises(InputError, match=f"CODESIGN_CACHE_GB .* not '{limit}'"):
        cached("kind", "key", never)


def test_many_can_rebuild_and_evict_at_once(monkeypatch):
    for key in range(4):
        (folder := cached("kind", str(key), make)).joinpath("a.v").write_bytes(FILES["a.v"][key:])
        used(folder, 9)
    monkeypatch.setenv("CODESIGN_CACHE_GB", "0")

    def read(number):
        return (cached("kind", str(number // 8), make) / "a.v").read_bytes()

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(read, range(48))) == {FILES["a.v"]}


def test_the_cache_may_lie_under_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CODESIGN_CACHE", "~/builds")
    assert cached("kind", "key", make).is_relative_to(tmp_path / "builds")
