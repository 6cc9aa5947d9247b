"""Try each TFLite operator in each type against LiteRT: `python -m reports.tflite_operators`.

It runs the tests' seeded cases, and many more seeds of them, and writes the table in
`docs/tflite.md`. A few cases of each quantised type are also explored, to see where they run.
"""

import logging
import tempfile
from collections import Counter, defaultdict
from importlib.metadata import version
from itertools import product
from pathlib import Path

from codesign.frontends.tflite import OPERATORS
from tests.support.tflite_checks import (
    assert_results,
    check_against_litert,
    explored,
    uses_host,
)
from tests.support.tflite_operators import QUANTISED

PAGE = Path(__file__).parents[1] / "docs" / "tflite.md"
MARK = "| Operators | Types | On atoms |\n"
SEEDS, EXPLORED = 100, 3


def offloaded(name, dtype, folder):
    """Return in how many of the explored cases the host computes nothing."""
    count = 0
    for seed in range(EXPLORED):
        design, inputs, wanted = explored(name, dtype, seed, folder)
        assert_results(design.run(inputs, "numpy"), wanted)
        count += not uses_host(design)
    return count


def table(folder):
    rows, differing = defaultdict(list), Counter()
    for name, translation in sorted(OPERATORS.items()):
        for dtype, seed in product(translation.types, range(SEEDS)):
            try:
                check_against_litert(name, dtype, [seed], folder / "case.tflite")
            except AssertionError:
                differing[f"`{name}` of {dtype}"] += 1
        counts = {t: offloaded(name, t, folder) for t in QUANTISED if t in translation.types}
        where = (t if n == EXPLORED else f"({t})" for t, n in counts.items() if n)
        rows[", ".join(translation.types), ", ".join(where)].append(f"`{name}`")
    lines = [
        f"| {', '.join(names)} | {types} | {where} |" for (types, where), names in rows.items()
    ]
    cases = SEEDS * sum(len(translation.types) for translation in OPERATORS.values())
    agreeing = cases - differing.total()
    summary = f"With LiteRT {version('ai-edge-litert')}, {agreeing:,} of {cases:,} cases agree."
    summary += "".join(f" {count} of {which} did not." for which, count in differing.items())
    return f"{MARK}|---|---|---|\n" + "\n".join(lines) + f"\n\n{summary}\n"


if __name__ == "__main__":
    logging.getLogger("codesign").disabled = True
    with tempfile.TemporaryDirectory() as temporary:
        written = table(Path(temporary))
    PAGE.write_text(PAGE.read_text().split(MARK)[0] + written)
