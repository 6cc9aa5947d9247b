"""Explore every ONNX model and topology in some folders: `python reports/models.py FOLDER...`.

Writes `models.csv` beside this file.
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from commands import run


def explored(source):
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes, printed = run("explore", source, "-o", folder, "--json")
        fastest = pd.read_csv(Path(folder, "front.csv")).iloc[-1]
    return {
        "workload": Path(source).name,
        "seconds": round(seconds, 1),
        "peak_mb": round(megabytes),
        **{key: json.loads(printed)[key] for key in ("designs", "hardware_sets", "front_proved")},
        **{key: fastest[key] for key in ("macs", "latency_cycles", "host_macs", "atoms")},
    }


def is_readable(path):
    try:
        return bool(run("check", path))
    except SystemExit as error:
        print(error)
        return False


if __name__ == "__main__":
    files = (path for folder in sys.argv[1:] for path in sorted(Path(folder).iterdir()))
    sources = [str(p) for p in files if p.suffix in (".onnx", ".csv") and is_readable(p)]
    rows = {source: explored(source) for source in (*sources, "example:bert-base")}
    table = pd.DataFrame(rows.values())
    table.to_csv(Path(__file__).with_name("models.csv"), index=False)
    print(table.to_string(index=False))
