"""`make demo`: explore a built-in workload, then verify and build one of its designs."""

import sys
from pathlib import Path

import codesign as cd

folder = Path(sys.argv[1])
front = cd.explore("example:mlp", max={"area": 35_000})
front.save(folder)
print(front, end="\n\n", flush=True)

design = front.fastest()
result = design.verify()
if not result.passed:
    sys.exit(f"{design} failed: {result.failure}")
design.build(folder / "fastest")
print(f"{design} is bit-exact on {result.simulator}:")
print(f"{result.simulated_cycles:,} cycles simulated, {result.predicted_cycles:,} predicted.\n")
print(f"The front:   {folder / 'front.csv'} and {folder / 'front.png'}")
print(f"The Verilog: {folder / 'fastest' / 'accelerator.v'}")
