"""Other tools, each installed in an environment of its own under `build/peers`."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "build" / "peers"
REQUIREMENTS = {
    "loop_tool": ["loop-tool==0.1.0", "numpy<2"],  # its only Linux wheel is for Python 3.11
    "tensora": ["tensora", "numpy"],
    "zigzag": ["zigzag-dse==3.10.*"],
    "scalesim": ["scalesim==3.0.*", "numpy==1.26.4", "pandas<3"],
}


def python_of(peer):
    folder = FOLDER / peer
    if not (ready := folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *REQUIREMENTS[peer]], check=True)
        ready.touch()
    return folder / "bin/python"
