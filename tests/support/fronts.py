"""A small library, and what its fronts are compared by."""

LIBRARY = """
[[systolic]]
rows = [2, 8]
cols = [2, 8]
per_dsp = [0, 1]
[[vector]]
lanes = [1, 4]
[scratchpad]
activations = [2048, 32768]
weights = [1024, 65536]
channels = 512
[bus]
bytes = 16
"""

ONE_ARRAY = """
[[systolic]]
rows = 2
cols = 2
[scratchpad]
activations = 2048
weights = 2048
channels = 64
[bus]
bytes = 16
"""


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
