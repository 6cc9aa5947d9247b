"""The benchmarks reach into the package, and are too slow to run here. They must still fit it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(set(re.findall(r"python reports/(\w+)\.py", (ROOT / "Makefile").read_text())))
SWITCH_EACH_OFF = """
for _, switch in networks.switches().values():
    with switch:
        pass
"""


@pytest.mark.slow
def test_the_scripts_import_and_find_what_they_switch_off():
    program = f"import {', '.join(SCRIPTS)}\n{SWITCH_EACH_OFF}"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "reports", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
