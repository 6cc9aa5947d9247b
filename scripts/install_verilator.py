"""Part of `make setup`: use a recent Verilator from PATH, or put conda-forge's in `.venv`."""

import shutil
import subprocess
import sys

from codesign.base.tools import BUNDLED_TOOLS
from codesign.toolflow.verify.simulators import Verilator


def main(package):
    if Verilator.find():
        return
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        print(
            "No Verilator 5.036 or later, and no micromamba, mamba or conda to install it with.\n"
            "`verify` will use Icarus Verilog, or else Amaranth's simulator; both are far slower."
        )
        return
    print(f"Installing {package} from conda-forge (1.3 GB with its compiler) ...", flush=True)
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    shutil.rmtree(BUNDLED_TOOLS.parent, ignore_errors=True)  # what an interrupted install left
    done = subprocess.run(
        [installer, "create", *options, "--prefix", BUNDLED_TOOLS.parent, package]
    )
    if done.returncode or not Verilator.find():
        sys.exit(
            f"Could not install {package}. Put a Verilator on PATH and run `make setup` again."
        )


if __name__ == "__main__":
    main(sys.argv[1])
