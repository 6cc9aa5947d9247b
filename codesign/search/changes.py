"""What would help a design most: its hardware with one thing changed, timed again.

The mapping stays as it is. A search on the changed hardware could only do better.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import WIDEST_BUS
from codesign.hardware.fpga.target import Target
from codesign.hardware.memory import MOST_BYTES, MOST_CHANNELS
from codesign.schedule.plan import Plan
from codesign.search.columns import LATENCY, RATE
from codesign.search.figures import figures, timed


def timed_changes(mix: Sequence[tuple[str, float, Plan]], target: Target) -> list[dict[str, Any]]:
    """Return a row for each change that could be built, the fastest first.

    `mix` has each workload's name, weight and plan. A change `fits` if the part has room for it.
    If not, `over` names a resource that runs out.
    """
    rows = []
    for change, hardware in _changed(mix[0][2].hardware, target):
        with suppress(InputError):  # some block no longer suits the hardware
            own = [(name, weight, timed(_on(p, hardware), target)) for name, weight, p in mix]
            row = figures(own, target)
            over = next((name for name, most in target.usable.items() if row[name] > most), "")
            gives = {column: row[column] for column in (LATENCY, RATE, "area")}
            rows.append({"change": change, **gives, "fits": not over, "over": over})
    return sorted(rows, key=lambda row: (-row[RATE], row[LATENCY]))


def _on(plan: Plan, hardware: Hardware) -> Plan:
    return Plan(plan.mapping, hardware, resident=plan.resident, batch=plan.batch)


def _changed(hardware: Hardware | None, target: Target) -> Iterator[tuple[str, Hardware]]:
    if hardware is None:
        return
    bus, sizes = hardware.bus, hardware.scratchpads
    if 2 * bus.bytes <= (target.board.port_bytes if target.board else WIDEST_BUS):
        wider = replace(bus, bytes=2 * bus.bytes)
        yield f"twice the bus, of {wider.bytes} bytes", replace(hardware, bus=wider)
    if any(atom.contents for atom in hardware.atoms):  # a layer pipeline is changed by its folds
        return
    larger = replace(
        sizes,
        activations=min(2 * sizes.activations, MOST_BYTES),
        weights=min(2 * sizes.weights, MOST_BYTES),
        channels=min(2 * sizes.channels, MOST_CHANNELS),
    )
    yield "twice the memory on chip", replace(hardware, scratchpads=larger)
    for number, (unit, atom) in enumerate(zip(hardware.units, hardware.atoms, strict=True)):
        if "lanes" in (values := atom.values()):
            given = {name: value for name, value in atom.to_json().items() if name != "kind"}
            with suppress(InputError):  # it has all the lanes that it can use
                table = Table(given | {"lanes": 2 * values["lanes"]}, unit, atom.parameters())
                atoms = *hardware.atoms[:number], atom.parse(table), *hardware.atoms[number + 1 :]
                yield f"twice the lanes in {unit}", replace(hardware, atoms=atoms)
