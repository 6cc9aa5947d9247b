"""The machine model: device, clock, memory bus and host."""

import re
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tomli_w

from codesign.base.errors import InputError, unknown
from codesign.base.files import PathLike, as_path, read_toml
from codesign.base.progress import notice
from codesign.base.table import Table, check_format
from codesign.hardware.fpga.area_model import AreaModel, PartCosts, costs_json, parse_costs
from codesign.hardware.fpga.boards import BOARDS, Board
from codesign.hardware.fpga.bus import WIDEST_BUS, Bus, Dram
from codesign.hardware.fpga.ecp5_part import EXAMPLE, nextpnr_options
from codesign.hardware.fpga.family import ECP5, FAMILIES, Family
from codesign.hardware.fpga.host import PLAIN_COSTS, Host
from codesign.hardware.fpga.resources import RESOURCES, Resources

FORMAT = 2
DEFAULT = "xc7"
MOST_BASES = 8  # that a target may have, one under another

_FOLDER = Path(__file__).with_name("targets")


@dataclass(frozen=True)
class AreaWeights:
    lut: float
    ff: float
    dsp: float
    bram: float

    def __call__(self, used: Resources) -> int:
        luts, ffs = self.lut * used.luts, self.ff * used.ffs
        return round(luts + ffs + self.dsp * used.dsps + self.bram * used.brams)


@dataclass(frozen=True)
class Energy:
    """Picojoules for each."""

    source: str
    mac: float  # of bytes
    wide_mac: float
    result: float  # through an epilogue
    sram_byte: float
    dram_byte: float
    host_cycle: float

    @classmethod
    def parse(cls, table: Table, usual: dict[str, Any]) -> "Energy":
        costs = {key: table.number(key, 0, 10**9, n) for key, n in usual.items() if key != "source"}
        changed = any(cost != usual[key] for key, cost in costs.items())
        return cls(
            table.text("source", "the target's file" if changed else usual["source"]), **costs
        )


@dataclass(frozen=True)
class Target:
    name: str
    clock_mhz: float
    family: Family
    part: str  # as place and route names it; empty for no particular one
    capacity: dict[str, float]
    fill: float  # the share of its LUTs and flip-flops that a design may be estimated to take
    bus: Bus
    host: Host
    area: AreaWeights
    own_costs: PartCosts
    energy: Energy
    board: Board | None = None
    reserved: dict[str, float] = field(default_factory=dict)  # for the rest of the system
    # The widest bus that hardware may still ask for, with a notice. It is no part of a design.
    tolerated_bytes: int = field(default=0, compare=False)

    @cached_property
    def model(self) -> AreaModel:
        return AreaModel(self.family, self.own_costs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    @property
    def usable(self) -> dict[str, float]:
        """The capacity, less room for routing, an estimate's error and the rest of the system."""
        shares = {"luts": self.fill, "ffs": self.fill}
        return {
            name: max(count * shares.get(name, 1) - self.reserved.get(name, 0), 0)
            for name, count in self.capacity.items()
        }

    def with_bus(self, width: int) -> "Target":
        """Return it with a bus of that width, which on a board must fit the memory's port."""
        if self.board and width > self.board.port_bytes:
            port = f"the memory of {self.name} has a port of {self.board.port_bytes}"
            raise InputError(f"a bus of {width} bytes is too wide: {port}")
        if self.tolerated_bytes and width > self.bus.bytes:
            notice(
                f"{self.name} has a port of {self.bus.bytes} bytes, so a bus of {width} is faster "
                "here than it can be on the part"
            )
        return replace(self, bus=replace(self.bus, bytes=width))

    @property
    def widest_bytes(self) -> int:
        """The widest bus that a library or built hardware may have on it."""
        return max(self.bus.bytes, 0 if self.board else self.tolerated_bytes)

    @classmethod
    def parse(cls, data: Any, where: str, name: str = DEFAULT) -> "Target":
        check_format(data, where, FORMAT)
        defaults = _defaults()
        top = Table(data, where, [*defaults, "parts", "board", "reserved", "dram"])

        def section(key: str, *optional: str) -> Table:
            given = top.table(key, [*defaults[key], *optional], {})
            given.data = defaults[key] | given.data
            return given

        def numbers(key: str, **least: float) -> dict[str, float]:
            table = section(key)
            return {each: table.number(each, least.get(each, 0), 10**6) for each in table.data}

        device = section("device", *RESOURCES)
        if (family := device.text("family")) not in FAMILIES:
            raise InputError(f"{device.where}: {unknown('family', family, FAMILIES)}")
        if not re.fullmatch(r"[\w-]*", device.text("part"), re.ASCII):
            raise device.wrong("part", "letters, digits and hyphens")
        if family == ECP5.name and device.text("part") and not nextpnr_options(device.text("part")):
            raise device.wrong("part", f"an ECP5 part such as {EXAMPLE}")
        bus, reserved = section("bus", "tolerated_bytes"), top.table("reserved", RESOURCES, {})
        dram = Dram.parse(top.table("dram", Dram.keys())) if top.value("dram", {}) != {} else None
        target = cls(
            name=top.text("name", name),
            clock_mhz=top.number("clock_mhz", 0.001, 10_000, defaults["clock_mhz"]),
            family=FAMILIES[family],
            part=device.text("part"),
            fill=device.number("fill", 0, 1),
            capacity={key: device.number(key, 0, 10**9) for key in RESOURCES if key in device.data},
            bus=Bus.parse(bus, dram),
            host=Host.parse(section("host", "cache_bytes", "costs")),
            area=AreaWeights(**numbers("area", lut=0.001)),
            own_costs=parse_costs(top.value("parts", {}), f"{where}: parts"),
            energy=Energy.parse(top.table("energy", defaults["energy"], {}), defaults["energy"]),
            board=_board(top),
            reserved={key: reserved.number(key, 0, 10**9) for key in sorted(reserved.data)},
            tolerated_bytes=bus.integer("tolerated_bytes", 0, WIDEST_BUS, 0),
        )
        check_board(target, where)
        return target

    def to_json(self) -> dict[str, Any]:
        """Return it in the oldest format that holds it, so that stored designs keep their ids.

        The usual energies are left out for the same reason.
        """
        energy, dram = asdict(self.energy), self.bus.dram
        system = {
            "board": self.board and self.board.name,
            "reserved": self.reserved,
            "dram": dram and asdict(dram),
        }
        return {
            "format": 2 if any(system.values()) or self.host.costs or self.host.cache_bytes else 1,
            "name": self.name,
            "clock_mhz": self.clock_mhz,
            "device": {
                "family": self.family.name,
                "part": self.part,
                "fill": self.fill,
                **self.capacity,
            },
            "bus": self.bus.to_json(),
            "host": self.host.to_json(),
            "area": asdict(self.area),
            "parts": costs_json(self.own_costs),
            **({} if energy == _defaults()["energy"] else {"energy": energy}),
            **{key: value for key, value in system.items() if value},
        }

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_json())


@cache
def _defaults() -> dict[str, Any]:
    return read_toml(_FOLDER / f"{DEFAULT}.toml")


def _board(top: Table) -> Board | None:
    if (name := top.text("board", "")) and name not in BOARDS:
        raise InputError(f"{top.where}: {unknown('board', name, BOARDS)}")
    return BOARDS.get(name)


def check_board(target: Target, where: str) -> None:
    """Refuse a target whose board could not be built as it says."""
    if (board := target.board) is None:
        return
    cause = None
    if (target.family.name, target.part) != (board.family, board.part):
        cause = f"has the part {board.part}, of the family {board.family}"
    elif board.clocks_mhz and target.clock_mhz not in board.clocks_mhz:
        cause = f"runs at {', '.join(map(str, board.clocks_mhz))} MHz, not {target.clock_mhz:g}"
    elif not board.is_litex and 2**target.bus.address_bits < board.memory_bytes:
        bits = target.bus.address_bits
        cause = f"may put a buffer anywhere in its memory, which {bits} address bits cannot reach"
    elif target.bus.bytes > board.port_bytes:
        cause = (
            f"has a port of {board.port_bytes} bytes, too narrow for a bus of {target.bus.bytes}"
        )
    if cause:
        raise InputError(f"{where}: the board {board.name} {cause}")


def built_in_targets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}


def load_target(source: PathLike) -> Target:
    """Return a built-in target by name, or that of a TOML file."""
    path = _find(source, Path())
    return Target.parse(_with_bases(path, MOST_BASES), str(path), path.stem)


def _find(source: PathLike, folder: Path, where: str = "") -> Path:
    built_in = built_in_targets()
    path = built_in.get(str(source), folder / as_path(source))
    if not path.suffix and not path.exists():
        raise InputError(f"{where}{unknown('target', str(source), built_in)}, or a .toml file")
    return path


def _with_bases(path: Path, most: int) -> dict[str, Any]:
    """Return a file's tables, with all that it leaves out but its name taken from its base."""
    own = read_toml(path)
    if "base" not in own:
        return own
    check_format(own, str(path), FORMAT)
    if not (name := Table(own, str(path), own).text("base")):
        raise InputError(f"{path}: base is empty; name a target, or leave it out")
    if not most:
        raise InputError(f"{path}: its bases go round in a circle, or over {MOST_BASES} deep")
    base_path = _find(name, path.parent, f"{path}: base: ")
    base = _with_bases(base_path, most - 1)
    Target.parse(base, str(base_path))  # so that a fault of the base's is blamed on the base
    del own["base"]
    base.pop("name", None)
    # Fitted costs would hide the plain ones that this file gives.
    if isinstance(host := own.get("host"), dict) and host.keys() & PLAIN_COSTS:
        base.get("host", {}).pop("costs", None)
    return base | {key: _merged(base.get(key), value) for key, value in own.items()}


def _merged(base: Any, own: Any) -> Any:
    """Return the base with each of the other's keys in place. An empty table clears its own."""
    if not (isinstance(base, dict) and isinstance(own, dict) and own):
        return own
    return base | {key: _merged(base.get(key), value) for key, value in own.items()}
