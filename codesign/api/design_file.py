"""A design's file: its target, its hardware, and a mapping for each of its workloads."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from codesign.api.accelerator_graph import is_placed, read_placed, running_json
from codesign.api.accuracy import Measured
from codesign.api.stored_workload import FOLDER as WORKLOADS
from codesign.api.stored_workload import StoredWorkload, stored_files
from codesign.atoms import stored_kinds
from codesign.base.errors import InputError, located
from codesign.base.files import PathLike, as_path, digest, json_bytes, read_json
from codesign.base.numbers import is_power_of_two
from codesign.base.plugins import load_installed
from codesign.base.table import Table, brief, check_format
from codesign.base.version import GENERATOR
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.hardware.memory import USUAL_SIZES
from codesign.hardware.tiling import Tiling
from codesign.ir import loom
from codesign.ir.batching import MAX_BATCH
from codesign.ir.sparse.tensor import form_of
from codesign.ir.storage import read_workload
from codesign.ir.validate import parse_graph
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, VIEW, Placement, Step, tiling_of, unit_of

FORMAT = 7
FOLDER = "designs"
MAX_WORKLOADS, LEAST_WEIGHT, MOST_WEIGHT = 64, 1e-6, 10**9
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# The designs of a front differ only in their placements, so a larger graph is written just once.
_MOST_INLINE_NODES = 128
_PLACEMENT_TYPES = [str, str, *[int] * 5], [str, str, *[int] * 6]
_SINCE_FORMAT_3 = {"table", "classify", *USUAL_SIZES}
_SINCE_FORMAT_4 = {"lut_cols", "sum_bits", "strided", "aligned", "multiply"}
_SINCE_FORMAT_6 = {
    "weight_bits",
    "packed_bits",
    "activation_bits",
    "halves",
    "fine_bias",
    "interpolate",
}

_shared_graphs: WeakKeyDictionary[Plan, tuple[str, bytes]] = WeakKeyDictionary()


class Mapped(NamedTuple):
    """One of a design's workloads. It has a name only if there are several."""

    source: StoredWorkload
    plan: Plan
    name: str = ""
    weight: float = 1
    measured: Measured | None = None


def design_bytes(mappings: Sequence[Mapped], target: Target) -> bytes:
    """In the oldest format that can hold it."""
    plan, entries = mappings[0].plan, list(map(_entry, mappings))
    plain = len(entries) == 1 and not running_json(plan) and "placements" not in entries[0]
    machine = target.to_json()
    measured = [each.measured.to_json() for each in mappings if each.measured]
    oldest = 6 if measured else 5 if machine["format"] > 1 else 1 if plain else 2
    document = {
        "format": max(oldest, *(_oldest_format(m.plan) for m in mappings)),
        "generator": GENERATOR,
        **({"measured": measured} if measured else {}),  # before all that its id is made of
        "target": machine,
        "hardware": plan.hardware.to_json() if plan.hardware else None,
        **running_json(plan),
        "mappings": entries,
    }
    return json_bytes(document)


def _oldest_format(plan: Plan) -> int:
    """Return the oldest format that has a plan's hardware, and any views or groups in it."""
    if plan.hardware is None:
        return 1
    described = plan.hardware.to_json()
    named = {*described["scratchpad"], *(key for atom in described["atoms"] for key in atom)}
    depths = (atom["depth"] for atom in described["atoms"] if atom["kind"] == "systolic")
    sizes = plan.hardware.scratchpads.activations, *depths
    if any(atom.contents for atom in plan.hardware.atoms):
        return 7
    if named & _SINCE_FORMAT_6:
        return 6
    if plan.hardware.bus.built_reads:
        return 5
    if named & _SINCE_FORMAT_4 or not all(map(is_power_of_two, sizes)):
        return 4
    follows = (tiling.follows for tiling in map(tiling_of, plan.steps) if tiling)
    return 3 if named & _SINCE_FORMAT_3 or VIEW in map(unit_of, plan.steps) or any(follows) else 1


def _words(step: Step) -> list[Any]:
    """Return a step's entry among the placements. Only a step that follows another says so."""
    tiling = tiling_of(step)
    return [unit_of(step), *(tiling[: None if tiling.follows else -1] if tiling else ())]


def _entry(mapped: Mapped) -> dict[str, Any]:
    source, plan, name, weight, _ = mapped
    entry = {"workload": source.name, **({"name": name, "weight": float(weight)} if name else {})}
    if not (shared := _shared_graph(mapped)):
        return entry | {"graph": _graph(plan.mapping, source)}
    return entry | {"graph": shared[0], "placements": list(map(_words, plan.steps))}


def _graph(mapping: Workload, source: StoredWorkload) -> dict[str, Any]:
    return mapping.document(source.data_file, f"{source.name}.json")


def _shared_graph(mapped: Mapped) -> tuple[str, bytes] | None:
    if (base := mapped.plan.base) is None:
        return None
    if base not in _shared_graphs and len(base.mapping.graph.nodes) > _MOST_INLINE_NODES:
        _share(base, mapped.source)
    return _shared_graphs.get(base)


def _share(base: Plan, source: StoredWorkload) -> None:
    content = json_bytes(_graph(base.mapping, source))
    _shared_graphs[base] = f"m{digest(content)[:12]}", content


def files_needed(mappings: Sequence[Mapped], folder: Path) -> dict[Path, bytes]:
    """The workloads and graphs that designs with these mappings refer to."""
    graphs = dict(filter(None, map(_shared_graph, mappings)))
    own = {folder / WORKLOADS / f"{name}.json": content for name, content in graphs.items()}
    return stored_files((each.source for each in mappings), folder) | own


def is_design(document: Any) -> bool:
    """Or a graph in the accelerator dialect."""
    if not isinstance(document, dict):
        return False
    nodes = document["nodes"] if isinstance(document.get("nodes"), list) else []
    placed = (isinstance(node, dict) and node.get("type") == loom.MACHINE for node in nodes)
    return "mappings" in document or any(placed)


def is_design_file(source: PathLike) -> bool:
    path = as_path(source)
    return path.suffix == ".json" and is_design(read_json(path))


class Reader:
    """It reads each workload and shared graph once. `stale` tells of another generator."""

    def __init__(self) -> None:
        load_installed()
        self.stale, self._where = False, ""
        self._source = cache(lambda folder, name: StoredWorkload.read(folder, name, self._where))
        self._base = cache(self._read_base)

    def read(self, path: Path) -> tuple[list[Mapped], Target]:
        self._where = where = str(path)
        if path.suffix != ".json" or not is_design(document := read_json(path)):
            raise InputError(f"{path}: not a design; `explore` writes those, into DIR/{FOLDER}")
        if "mappings" not in document:
            plan, target, generator = read_placed(workload := read_workload(path))
            self.stale |= generator != GENERATOR
            return [Mapped(StoredWorkload(workload), plan)], target
        check_format(document, where, FORMAT)
        keys = ["format", "generator", "target", "hardware", "resident", "batch", "mappings"]
        top, hardware = Table(document, where, [*keys, "measured"]), None
        target = Target.parse(top.value("target"), f"{where}: target")
        if top.value("hardware") is not None:
            described = top.table(
                "hardware", ["atoms", "scratchpad", "bus_bytes", "reads_in_flight"]
            )
            hardware = Hardware.parse(described, stored_kinds(), target.bus)
        if not isinstance(resident := top.value("resident", False), bool):
            raise top.wrong("resident", "true or false")
        batch = top.integer("batch", 1, MAX_BATCH, 1)
        entries, most = top.items("mappings"), 1 if resident else MAX_WORKLOADS
        if not 1 <= len(entries) <= most:
            raise top.wrong("mappings", "a list of one mapping" + f", or up to {most}" * (most > 1))
        keys = ["workload", "graph", "placements", *["name", "weight"] * (len(entries) > 1)]
        measured = top.items("measured") if "measured" in document else []
        if measured and len(measured) != len(entries):
            raise top.wrong("measured", "a list with an entry for each mapping")
        mappings: list[Mapped] = []
        for number, data in enumerate(entries):
            entry = Table(data, f"{where}: mappings[{number}]", keys)
            mapped = self._mapped(entry, path.resolve().parent.parent, hardware, resident, batch)
            if len(entries) > 1:
                name, weight = entry.text("name"), entry.number("weight", LEAST_WEIGHT, MOST_WEIGHT)
                taken = {each.name.lower() for each in mappings}
                if not NAME.fullmatch(name) or name.lower() in taken:
                    raise entry.wrong("name", "letters, digits, _ and -, and unlike the others")
                mapped = mapped._replace(name=name, weight=weight)
            if measured:
                own = Measured.parse(measured[number], f"{where}: measured[{number}]")
                mapped = mapped._replace(measured=own)
            mappings.append(mapped)
        self.stale |= top.integer("generator", 1, 10**6) != GENERATOR
        return mappings, target

    def _mapped(
        self, entry: Table, folder: Path, hardware: Hardware | None, resident: bool, batch: int
    ) -> Mapped:
        source = self._source(folder, entry.text("workload"))
        if "placements" not in entry.data:
            if is_placed(mapping := _mapping(entry.value("graph"), source, self._where)):
                read_placed(mapping)
            return Mapped(source, Plan(mapping, hardware, resident=resident, batch=batch))
        base = self._base(folder, entry.text("graph"), source)
        if len(given := entry.items("placements")) != len(base.steps):
            wanted = f"a list of {len(base.steps):,}, one for each operation"
            raise entry.wrong("placements", wanted)
        placements = []
        for step, words in zip(base.steps, given, strict=True):
            with located(f"{entry.where}: {step.name}"):
                placements.append(_placement(base, step, hardware, words))
        return Mapped(source, base.placed(hardware, placements, resident=resident, batch=batch))

    def _read_base(self, folder: Path, name: str, source: StoredWorkload) -> Plan:
        if not name.isalnum() or not (path := folder / WORKLOADS / f"{name}.json").exists():
            raise InputError(
                f"{self._where}: its graph {name} is missing; move the whole folder, not one file"
            )
        if is_placed(mapping := _mapping(read_json(path), source, str(path))):
            raise InputError(f"{path}: a graph that designs share cannot have a machine of its own")
        _share(base := Plan(mapping, None), source)
        return base


def _mapping(document: Any, source: StoredWorkload, where: str) -> Workload:
    workload = source.workload
    mapping = Workload(where, parse_graph(document, where), workload.data, workload)
    ports = [
        (each.inputs, {name: form_of(spec) for name, spec in each.outputs.items()})
        for each in (mapping, workload)
    ]
    if ports[0] != ports[1]:
        raise InputError(f"{where}: its inputs and outputs are not those of its workload")
    return mapping


def _placement(base: Plan, step: Step, hardware: Hardware | None, words: Any) -> Placement | None:
    if words == [HOST]:
        return None
    if isinstance(words, list) and list(map(type, words)) == [str]:
        return base.checked_placement(step, hardware, words[0], {"sizes": {}})
    typed = isinstance(words, list) and list(map(type, words)) in _PLACEMENT_TYPES
    if not (typed and min(words[2:6]) >= 1 and min(words[6:]) >= 0 and max(words[2:]) < 2**48):
        form = ", ".join(("unit", *Tiling._fields))
        raise InputError(f'a placement must be ["{HOST}"] or [{form}], not {brief(words)}')
    tag = {"order": words[1], "sizes": dict(zip(Tiling._fields[1:], words[2:], strict=False))}
    return base.checked_placement(step, hardware, words[0], tag)
