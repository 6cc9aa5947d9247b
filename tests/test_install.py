"""The package does its main job away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_explores_builds_and_verifies(tmp_path, source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run(
        tmp_path / "env/bin/pip", "install", "-c", ROOT / "requirements.lock", package, cwd=tmp_path
    )

    def ask(*words):
        return json.loads(run(tmp_path / "env/bin/codesigner", *words, "--json", cwd=tmp_path))

    design = ask("explore", "example:vecmat32", "--max", "macs=4", "-o", "dse")["fastest"]
    assert "out/accelerator.v" in ask("build", design, "-o", "out")["files"]
    assert ask("verify", design)["passed"]
    assert ask("run", design, "--backend", "cuda-emulated")["backend"] == "cuda-emulated"
