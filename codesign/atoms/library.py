"""The atoms and scratchpad sizes to search over: the default ones, or a TOML file's."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from codesign.atoms import KINDS
from codesign.base.errors import InputError
from codesign.base.files import read_toml
from codesign.base.table import Table, check_format
from codesign.machine.atom import Atom
from codesign.machine.hardware import Library, Scratchpads

FORMAT = 1
MAX_VARIANTS = 2000

_SCRATCHPADS = {
    "activations": [kib * 1024 for kib in (8, 32, 64, 128, 512)],
    "weights": [kib * 1024 for kib in (4, 16, 32, 128, 512)],
    "channels": 256,
}


def default_library() -> Library:
    atoms = [atom for kind in KINDS.values() for atom in kind.default_sweep()]
    return Library(tuple(atoms), _scratchpads({}, "the default library"))


def read_library(path: Path) -> Library:
    data = read_toml(path)
    check_format(data, str(path), FORMAT)
    Table(data, str(path), ["format", "scratchpad", *KINDS])
    atoms: list[Atom] = []
    for name, kind in KINDS.items():
        for table in _sweep(data.get(name, []), f"{path}: [[{name}]]", kind.parameters(), {}):
            atoms.append(kind.parse(table))
    if not atoms:
        raise InputError(f"{path}: it names no atom; add a table such as [[{next(iter(KINDS))}]]")
    ordered = sorted(set(atoms), key=lambda a: (list(KINDS).index(a.KIND), *asdict(a).values()))
    return Library(tuple(ordered), _scratchpads(data.get("scratchpad", {}), str(path)))


def _scratchpads(data: Any, where: str) -> tuple[Scratchpads, ...]:
    tables = _sweep(
        {} if data == [] else data, f"{where}: [scratchpad]", list(_SCRATCHPADS), _SCRATCHPADS
    )
    return tuple(sorted(set(map(Scratchpads.parse, tables))))


def _sweep(data: Any, where: str, keys: list[str], defaults: dict[str, Any]) -> Iterator[Table]:
    """A table of single values for each combination of each table's lists."""
    tables = data if isinstance(data, list) else [data]
    count = 0
    for number, table in enumerate(tables, 1):
        place = where if len(tables) == 1 else f"{where} number {number}"
        given = defaults | Table(table, place, keys).data
        lists = {key: value if isinstance(value, list) else [value] for key, value in given.items()}
        for key, values in lists.items():
            if not values:
                raise InputError(f"{place}: {key} is an empty list")
        count += math.prod(map(len, lists.values()))
        if count > MAX_VARIANTS:
            raise InputError(
                f"{place}: {count:,} combinations is over the limit of {MAX_VARIANTS:,}"
            )
        for chosen in product(*lists.values()):
            yield Table(dict(zip(lists, chosen, strict=True)), place, keys)
