"""The machine model: device, clock, memory bus and host."""

import re
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tomli_w

from codesign.base.errors import InputError, unknown
from codesign.base.files import PathLike, as_path, read_toml
from codesign.base.table import Table, check_format
from codesign.hardware.fpga.area_model import AreaModel, PartCosts, costs_json, parse_costs
from codesign.hardware.fpga.ecp5_part import EXAMPLE, nextpnr_options
from codesign.hardware.fpga.family import ECP5, FAMILIES, Family
from codesign.hardware.fpga.resources import RESOURCES, Resources

FORMAT = 1
DEFAULT = "xc7"
MAX_BUS_LATENCY = 1000
NARROWEST_BUS, WIDEST_BUS = 4, 128

_FOLDER = Path(__file__).with_name("targets")


@dataclass(frozen=True)
class Bus:
    bytes: int
    latency: int
    address_bits: int

    @classmethod
    def parse(cls, table: Table) -> "Bus":
        width = table.power_of_two("bytes", NARROWEST_BUS, WIDEST_BUS)
        latency = table.integer("latency", 4, MAX_BUS_LATENCY)
        return cls(width, latency, table.integer("address_bits", 16, 64))


@dataclass(frozen=True)
class Host:
    mac_cycles: float
    element_cycles: float
    exp_cycles: float
    start_cycles: float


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

    @cached_property
    def model(self) -> AreaModel:
        return AreaModel(self.family, self.own_costs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    @property
    def usable(self) -> dict[str, float]:
        """The capacity, less room for routing and for the error of an estimate."""
        estimated = ("luts", "ffs")
        return {k: n * self.fill if k in estimated else n for k, n in self.capacity.items()}

    @classmethod
    def parse(cls, data: Any, where: str, name: str = DEFAULT) -> "Target":
        check_format(data, where, FORMAT)
        defaults = _defaults()
        top = Table(data, where, [*defaults, "parts"])

        def section(key: str, *optional: str) -> Table:
            given = top.table(key, [*defaults[key], *optional], {})
            given.data = defaults[key] | given.data
            return given

        def numbers(key: str, **least: float) -> dict[str, float]:
            table = section(key)
            return {field: table.number(field, least.get(field, 0), 10**6) for field in table.data}

        device = section("device", *RESOURCES)
        if (family := device.text("family")) not in FAMILIES:
            raise InputError(f"{device.where}: {unknown('family', family, FAMILIES)}")
        if not re.fullmatch(r"[\w-]*", device.text("part"), re.ASCII):
            raise device.wrong("part", "letters, digits and hyphens")
        if family == ECP5.name and device.text("part") and not nextpnr_options(device.text("part")):
            raise device.wrong("part", f"an ECP5 part such as {EXAMPLE}")
        return cls(
            name=top.text("name", name),
            clock_mhz=top.number("clock_mhz", 0.001, 10_000, defaults["clock_mhz"]),
            family=FAMILIES[family],
            part=device.text("part"),
            fill=device.number("fill", 0, 1),
            capacity={key: device.number(key, 0, 10**9) for key in RESOURCES if key in device.data},
            bus=Bus.parse(section("bus")),
            host=Host(**numbers("host")),
            area=AreaWeights(**numbers("area", lut=0.001)),
            own_costs=parse_costs(top.value("parts", {}), f"{where}: parts"),
            energy=Energy.parse(top.table("energy", defaults["energy"], {}), defaults["energy"]),
        )

    def to_json(self) -> dict[str, Any]:
        """The usual energies are left out, so that designs stored without any keep their ids."""
        energy = asdict(self.energy)
        return {
            "format": FORMAT,
            "name": self.name,
            "clock_mhz": self.clock_mhz,
            "device": {
                "family": self.family.name,
                "part": self.part,
                "fill": self.fill,
                **self.capacity,
            },
            "bus": asdict(self.bus),
            "host": asdict(self.host),
            "area": asdict(self.area),
            "parts": costs_json(self.own_costs),
            **({} if energy == _defaults()["energy"] else {"energy": energy}),
        }

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_json())


@cache
def _defaults() -> dict[str, Any]:
    return read_toml(_FOLDER / f"{DEFAULT}.toml")


def load_target(source: PathLike) -> Target:
    """Return a built-in target by name, or that of a TOML file."""
    built_in = {path.stem: path for path in _FOLDER.glob("*.toml")}
    path = built_in.get(str(source), as_path(source))
    if not path.suffix and not path.exists():
        raise InputError(f"{unknown('target', str(source), built_in)}, or a .toml file")
    return Target.parse(read_toml(path), str(path), path.stem)
