"""The signatures that blocks are joined by."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from amaranth.hdl import signed, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.hardware.isa import Layout, Widths
from codesign.hardware.memory import ACTIVATIONS, Gathered, Port
from codesign.rtl.summary import Summary

# Amaranth ships no type information.
Hdl: TypeAlias = Any


class Component(wiring.Component):  # type: ignore[misc]
    """The base of our blocks, and the one place where we subclass an untyped class."""

    def summary(self) -> Summary | None:
        """Return what the comment above its Verilog module says."""
        return None


def struct(layout: Layout) -> Hdl:
    """Return the Amaranth layout that decodes an instruction."""
    return data.StructLayout(
        {name: signed(-width) if width < 0 else unsigned(width) for name, width in layout.items()}
    )


def read_port(address_bits: int, width: int, bank_bits: int = 1) -> Hdl:
    """Return a reader's signature. `data` holds `width` bytes, `READ_LATENCY` cycles after `en`."""
    return wiring.Signature(
        {"en": Out(1), "bank": Out(bank_bits), "addr": Out(address_bits), "data": In(8 * width)}
    )


def write_port(address_bits: int, width: int, bank_bits: int = 1) -> Hdl:
    """Return a writer's signature. A read two cycles later sees the bytes that `mask` marks."""
    request = {"en": Out(1), "bank": Out(bank_bits), "addr": Out(address_bits)}
    return wiring.Signature(request | {"data": Out(8 * width), "mask": Out(width)})


def gather_port(array: Gathered) -> Hdl:
    """Return a reader's signature. `data` follows `addr` by two cycles in which `en` is high."""
    return wiring.Signature(
        {
            "en": Out(1),
            "addr": Out(data.ArrayLayout(ceil_log2(array.entries), array.copies)),
            "data": In(data.ArrayLayout(array.bits, array.copies * array.span)),
        }
    )


def scratchpad_ports(widths: Widths, ports: Iterable[Port]) -> dict[str, Hdl]:
    """Return the members that an engine's signature has for those ports, by their names."""
    members = {}
    for name, memory, width, writes, gathered in ports:
        if gathered:
            members[name] = Out(gather_port(gathered))
            continue
        bank_bits = widths.bank if memory == ACTIVATIONS else 1
        signature = write_port if writes else read_port
        members[name] = Out(signature(widths.of(memory), width, bank_bits))
    return members


class Engine(Component):
    """Runs one instruction at a time, steady from the cycle before `start` pulses until `done`."""

    def __init__(self, layout: Layout, ports: Mapping[str, Hdl]) -> None:
        super().__init__(
            {"instruction": In(struct(layout)), "start": In(1), "done": Out(1), **ports}
        )


def _channels(**channels: tuple[Hdl, dict[str, int]]) -> Hdl:
    """Return the signature of some AXI channels, each given by its direction and its payload."""
    members: dict[str, Hdl] = {}
    for prefix, (flow, payload) in channels.items():
        members |= {prefix + name: flow(width) for name, width in payload.items()}
        members |= {f"{prefix}valid": flow(1), f"{prefix}ready": flow.flip()(1)}
    return wiring.Signature(members)


def axi_master(address_bits: int, width: int) -> Hdl:
    """Return AXI4's signature, with incrementing bursts of whole words and one id."""
    address = {"id": 1, "addr": address_bits, "len": 8, "size": 3, "burst": 2}
    address |= {"lock": 1, "cache": 4, "prot": 3}
    return _channels(
        aw=(Out, address),
        w=(Out, {"data": 8 * width, "strb": width, "last": 1}),
        b=(In, {"id": 1, "resp": 2}),
        ar=(Out, address),
        r=(In, {"id": 1, "data": 8 * width, "resp": 2, "last": 1}),
    )


def axi_lite_master() -> Hdl:
    return _channels(
        aw=(Out, {"addr": 8}),
        w=(Out, {"data": 32, "strb": 4}),
        b=(In, {"resp": 2}),
        ar=(Out, {"addr": 8}),
        r=(In, {"data": 32, "resp": 2}),
    )
