"""All of the released interface is still there. It may gain things, but lose or change none."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def breaks(released, now, place=()):
    """Yield a line for each thing in the released description that today's does not keep."""
    where = " / ".join(place)
    if isinstance(released, dict) and isinstance(now, dict):
        for key, value in released.items():
            if key in now:
                yield from breaks(value, now[key], (*place, key))
            else:
                yield f"{where}: {key} is gone"
    elif isinstance(released, list) and isinstance(now, list):
        if place[0] == "columns" or place[-1] == "positional":
            if now[: len(released)] != released:
                yield f"{where}: {now} does not begin with {released}"
        else:
            yield from (f"{where}: {each} is gone" for each in released if each not in now)
        if place[-1] in ("positional", "keyword"):
            added = (each for each in now if each not in released and each[0] != "*")
            yield from (f"{where}: {each} has no default" for each in added if "=" not in each)
    elif released != now:
        yield f"{where}: {released} has become {now}"


@pytest.mark.parametrize("part", ["quick", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_released_interface_holds(part):
    done = subprocess.run(
        [sys.executable, HERE / "interface.py", part], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    released = json.loads((HERE / f"interface_{part}.json").read_text())
    assert list(breaks(released, json.loads(done.stdout))) == []


@pytest.mark.parametrize(
    ("section", "key", "now", "is_break"),
    [
        ("columns", "front", ["a", "b=1", "c"], False),
        ("columns", "front", ["a", "c", "b=1"], True),
        ("flags", "run", ["c", "b=1", "a"], False),
        ("flags", "run", ["a"], True),
        ("python", "positional", ["a", "b=1", "c=2"], False),
        ("python", "positional", ["a", "c=2", "b=1"], True),
        ("python", "keyword", ["c=2", "a", "b=1"], False),
        ("python", "keyword", ["a", "b=2"], True),
        ("python", "keyword", ["a", "b=1", "c"], True),
        ("python", "keyword", "value", True),
    ],
)
def test_only_additions_pass(section, key, now, is_break):
    released = {section: {key: ["a", "b=1"]}}
    assert any(breaks(released, {section: {key: now}})) == is_break
    assert any(breaks(released, {section: {}}))
