"""Describe codesign's public interface as JSON, by using it only as a user can.

    python tests/samples/interface.py quick|slow

`interface_quick.json` and `interface_slow.json` are what this printed for the last release, and
`test_interface.py` holds today's output to them. Write them again only when releasing. The slow
part runs Yosys and the tuner.
"""

import csv
import inspect
import io
import json
import os
import re
import runpy
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np

import codesign as cd

ONE_ARRAY = (
    "[[systolic]]\nrows = 2\ncols = 2\n[scratchpad]\nactivations = 4096\nweights = 4096\n"
    "[bus]\nbytes = 4\n"
)
# Of these classes only the members that the manual names are public.
DOCUMENTED = {
    "Workload": "inputs outputs macs evaluate shard save",
    "loom.Context": "of",
    "loom.Dialect": "constraints dtypes extended",
    "loom.Issue": "contexts message to_json type",
    "plugin.StreamAtom": "SWEEP interval lane latency model resources",
}
# Users get the other classes from functions.
CONSTRUCTED = ("Graph", "loom.Context", "loom.Dialect", "loom.Issue")
PROTOCOLS = ("__contains__", "__getitem__", "__iter__", "__len__")


def command(*words):
    """Run `python -m codesign` in this process, and return its exit code and what it printed."""
    with (
        patch.object(sys, "argv", ["codesigner", *map(str, words)]),
        redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as printed,
    ):
        try:
            runpy.run_module("codesign", run_name="__main__")
        except SystemExit as end:
            return end.code, printed.buffer.getvalue().decode()
    raise AssertionError("the command gave no exit code")


def answer(*words):
    code, printed = command(*words, "--json")
    assert code == 0, words
    return json.loads(printed)


def keys(value):
    """Return the keys of a JSON object, with those of the objects in its lists as `list[].key`."""
    found = set(value)
    for key, items in value.items():
        for item in items if isinstance(items, list) else ():
            found |= {f"{key}[].{inner}" for inner in (item if isinstance(item, dict) else ())}
    return sorted(found)


def header(path):
    return next(csv.reader(Path(path).read_text().splitlines()))


def parameters(function):
    """Return each parameter as it is written, such as `name=1`, by how it may be passed."""
    found = {"positional": [], "keyword": []}
    for each in inspect.signature(function).parameters.values():
        text = str(each.replace(annotation=each.empty))
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD, each.VAR_POSITIONAL):
            found["positional"].append(text + "/" * (each.kind == each.POSITIONAL_ONLY))
        else:
            found["keyword"].append(text)
    return found


def python_names():
    """Yield each public name, with its parameters if it is called, or else its kind."""
    for prefix, module in (("", cd), ("loom.", cd.loom), ("plugin.", cd.plugin)):
        for name in module.__all__:
            path, thing = prefix + name, getattr(module, name)
            if not inspect.isclass(thing):
                yield path, parameters(thing) if inspect.isfunction(thing) else "value"
            elif issubclass(thing, Exception):
                bases = (cd.CodesignError, cd.InputError, cd.ToolError)
                yield path, {"is": [base.__name__ for base in bases if issubclass(thing, base)]}
            else:
                yield path, parameters(thing) if path in CONSTRUCTED else "class"
                yield from members(path, thing)


def members(path, kind):
    public = [name for name in dir(kind) if name[0] != "_" or name in PROTOCOLS]
    for name in DOCUMENTED[path].split() if path in DOCUMENTED else public:
        if inspect.isroutine(member := getattr(kind, name, None)) and callable(member):
            yield f"{path}.{name}", "protocol" if name in PROTOCOLS else parameters(member)
        elif hasattr(kind, name) or name in getattr(kind, "__dataclass_fields__", ()):
            yield f"{path}.{name}", "value"


def flags():
    """Return each command's options. One that takes a value ends in `=`."""
    found = {}
    for name in re.findall(r"(?m)^    (\w+)\s", command("--help")[1]):
        options = re.findall(r"(?m)^  (-[\w-]+)( [^\s-])?", command(name, "--help")[1])
        found[name] = sorted(flag + "=" * bool(value) for flag, value in options)
    return found


def bundle(folder):
    text = re.sub(r"/\*.*?\*/", "", (folder / "driver/accelerator.h").read_text(), flags=re.S)
    types = {name: body for body, name in re.findall(r"typedef \w+ \{(.*?)\} (\w+);", text, re.S)}
    defines = dict(re.findall(r"#define (\w+) +(\w+)", text))
    top = re.search(
        r"(?ms)^module accelerator\(.*?^endmodule", (folder / "accelerator.v").read_text()
    )
    return {
        "files": sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()),
        "make": sorted(re.search(r"\.PHONY:(.*)", (folder / "Makefile").read_text())[1].split()),
        "program.json": keys(json.loads((folder / "program.json").read_text())),
        "macros": sorted(defines),
        "registers": {
            name: int(value.rstrip("u"), 0)
            for name, value in defines.items()
            if re.match("ACCELERATOR_(REGISTER|COMMAND|STATUS)_", name)
        },
        "functions": sorted(re.findall(r"(?m)^\w.*\baccelerator_\w+\(.*\);", text)),
        # A caller allocates these, so they cannot even grow.
        "structs": {
            name: " ".join(types[name].split())
            for name in ("accelerator_device", "accelerator_counters")
        },
        "results": {
            name: number
            for number, name in enumerate(re.findall(r"\w+", types["accelerator_result"]))
        },
        "ports": sorted(re.findall(r"(?m)^\s*((?:input|output) .*);", top[0])),
    }


def small_design(*options):
    """Explore a tiny workload into `dse`, and return the answer and the fastest design's file."""
    graph = cd.Graph("tiny")
    weights = graph.constant(np.arange(32).reshape(8, 4), "int8")
    graph.output("y", graph.requantize(graph.input("x", (4, 8)) @ weights, 0.01))
    graph.workload().save("tiny.json")
    Path("atoms.toml").write_text(ONE_ARRAY)
    explored = answer("explore", "tiny.json", "--atoms", "atoms.toml", "-o", "dse", *options)
    return explored, f"dse/designs/{cd.load_front('dse').fastest().id}.json"


def attributes(result, names):
    return sorted(name for name in names if hasattr(result, name))


def quick():
    explored, file = small_design()
    np.save("A.npy", np.eye(2, dtype=np.int8))
    search = ("tiny.json", "--atoms", "atoms.toml")
    answers = {
        "explore": explored,
        "sweep": answer("sweep", *search, "-o", "sweep.csv"),
        "explain": answer("explain", file, "-o", "explain.csv"),
        "build": answer("build", file, "-o", "out"),
        "run": answer("run", file, "--backend", "numpy"),
        "check": answer("check", "tiny.json"),
        "convert": answer("convert", "tiny.json", "-o", "converted.json"),
        "einsum": answer("einsum", "y(i) = A(i,j)", "--tensor", "A=A.npy", "-o", "sum.json"),
        "show": answer("show", file, "-o", "blocks.dot"),
    }
    front, workload = cd.load_front("dse"), cd.load("tiny.json")
    resident = cd.explore(workload, atoms="atoms.toml", resident=True)
    several = cd.explore({"a": workload, "b": workload}, atoms="atoms.toml")
    document = json.loads(Path("tiny.json").read_text())
    document["nodes"] = document["nodes"][1:]
    Path("invalid.json").write_text(json.dumps(document))
    with patch.dict(os.environ, YOSYS="no-such-program"):
        without_tool = command("synth", file)[0]
    return {
        "python": dict(python_names()),
        "attributes": {
            "Workload": attributes(workload, ["name"]),
            "tensor": attributes(cd.Graph().input("x", (1,)), ["shape", "dtype"]),
            "input": attributes(workload.inputs["x"], ["shape", "dtype"]),
            "picture": attributes(cd.show(workload), ["save", "source"]),
            "component": sorted(front.fastest().component().signature.members),
        },
        "flags": flags(),
        "exit codes": {
            "done": command("check", "tiny.json")[0],
            "a check failed": command("check", "invalid.json")[0],
            "bad input": command("check", "absent.json")[0],
            "bad usage": command("check")[0],
            "a tool is missing": without_tool,
        },
        "keys": {name: keys(value) for name, value in answers.items()}
        | {"Front.summary": keys(front.summary), "Design.figures": keys(front.fastest().figures)},
        "columns": {
            "front.csv": header("dse/front.csv"),
            "sweep": header("sweep.csv"),
            "explain": header("explain.csv"),
            "Front.table": list(front.table),
            "Front.table, resident": list(resident.table),
            "Front.table, several": list(several.table),
            "Design.layers": list(front.fastest().layers),
            "Design.layers, several": list(several.fastest().layers),
        },
        "bundle": bundle(Path("out")),
    }


def slow():
    explored, file = small_design("--verify", "--synth")
    answers = {
        "explore --verify": explored,
        "verify": answer("verify", file),
        "synth": answer("synth", file),
        "tune": answer("tune", file, "--backend", "cpu", "--budget", 0),
        "calibrate": answer("calibrate", "--atoms", "atoms.toml", "-o", "fitted"),
        "prove": answer("prove", "*/fuse-epilogue"),
        "doctor": answer("doctor"),
    }
    design = cd.load_design(file)
    return {
        "keys": {name: keys(value) for name, value in answers.items()},
        "attributes": {
            "verify": attributes(design.verify(), [*answers["verify"], "outputs"]),
            "synth": attributes(design.synth(), answers["synth"]),
            "tune": attributes(cd.tune(design, "cpu", budget=0), answers["tune"]),
        },
        "columns": {"front.csv, measured": header("dse/front.csv")},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        described = {"quick": quick, "slow": slow}[sys.argv[1]]()
    print(json.dumps(described, indent=1))
