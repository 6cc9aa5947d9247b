"""The atoms and memory configurations to search over: the default ones, or a TOML file's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

from codesign.atoms import KINDS
from codesign.base.errors import InputError
from codesign.base.files import read_toml
from codesign.base.progress import notice
from codesign.base.table import Table, WrongValue, check_format
from codesign.hardware.atom import Atom
from codesign.hardware.fpga.bus import NARROWEST_BUS
from codesign.hardware.fpga.target import Target
from codesign.hardware.library import Library
from codesign.hardware.memory import USUAL_SIZES, MemoryConfig, Scratchpads, usual_bus_widths

FORMAT = 1
MAX_VARIANTS = 2000

_SCRATCHPADS = {
    "activations": [kib * 1024 for kib in (8, 32, 64, 128, 512)],
    "weights": [kib * 1024 for kib in (4, 16, 32, 128, 512)],
    "channels": 256,
    **USUAL_SIZES,
}


def default_library(target: Target) -> Library:
    """Return each kind's usual atoms. A search derives its own from their kinds."""
    atoms = (atom for kind in KINDS.values() for atom in kind.default_sweep())
    return Library(tuple(atoms), _memory_configs({}, "the default library", target))


def read_library(path: Path, target: Target, *, own_bus: bool = True) -> Library:
    """Return a TOML file's library. Without `own_bus`, the target's width replaces the file's."""
    data = read_toml(path)
    data |= {"bus": {}} if "bus" in data and not own_bus else {}
    check_format(data, str(path), FORMAT)
    Table(data, str(path), ["format", "scratchpad", "bus", *KINDS])
    atoms: list[Atom] = []
    for name, kind in KINDS.items():
        swept = _sweep(data.get(name, []), f"{path}: [[{name}]]", kind.parameters(), {})
        for _, combinations in groupby(swept, lambda table: table.where):
            atoms += _possible(kind, list(combinations))
    if not atoms:
        raise InputError(f"{path}: it names no atom; add a table such as [[{next(iter(KINDS))}]]")
    ordered = sorted(set(atoms), key=lambda a: (list(KINDS).index(a.KIND), *a.values().values()))
    return Library(tuple(ordered), _memory_configs(data, str(path), target))


def _possible(kind: type[Atom], combinations: Sequence[Table]) -> list[Atom]:
    """Return the atoms of one swept table, with a notice of the combinations that make none.

    It is an error if no combination makes an atom, or if a value is wrong whatever it goes with.
    """
    atoms, used, refused = [], set[tuple[str, str]](), []
    for table in combinations:
        try:
            atoms.append(kind.parse(table))
            used.update((key, repr(value)) for key, value in table.data.items())
        except InputError as error:
            refused.append((table, error))
    if not atoms:
        raise refused[0][1]
    for table, _ in refused:
        for key, value in table.data.items():
            if (key, repr(value)) not in used:
                _check_alone(kind, Table({key: value}, table.where, kind.parameters()))
    if refused:
        table, first = refused[0]
        values = ", ".join(f"{key}={value}" for key, value in table.data.items())
        share = f"{len(refused)} of {len(combinations)} combinations"
        notice(f"{first}; skipping {share}, such as {values}")
    return atoms


def _check_alone(kind: type[Atom], table: Table) -> None:
    """Raise if the table's one value is out of range, but not if it only clashes with a default."""
    try:
        kind.parse(table)
    except InputError as error:
        if isinstance(error, WrongValue):
            raise


def _memory_configs(data: dict[str, Any], where: str, target: Target) -> tuple[MemoryConfig, ...]:
    bus = target.bus

    def swept(key: str, defaults: dict[str, Any]) -> Iterator[Table]:
        given = data.get(key, [])
        return _sweep({} if given == [] else given, f"{where}: [{key}]", list(defaults), defaults)

    def widths(sizes: Scratchpads) -> set[int]:
        if "bus" in data:
            tables = swept("bus", {"bytes": bus.bytes})
            return {
                table.power_of_two("bytes", NARROWEST_BUS, target.widest_bytes) for table in tables
            }
        return usual_bus_widths(sizes, bus)

    scratchpads = sorted(set(map(Scratchpads.parse, swept("scratchpad", _SCRATCHPADS))))
    return tuple(
        MemoryConfig(sizes, replace(bus, bytes=width))
        for sizes in scratchpads
        for width in sorted(widths(sizes))
    )


def _sweep(data: Any, where: str, keys: list[str], defaults: dict[str, Any]) -> Iterator[Table]:
    """Yield a table of single values for each combination of each table's lists."""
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
