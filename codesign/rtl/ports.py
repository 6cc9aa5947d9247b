"""The signatures that blocks are joined by."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from amaranth.hdl import signed, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from codesign.hardware.isa import Layout, Widths

# Amaranth ships no type information.
Hdl: TypeAlias = Any


class Component(wiring.Component):  # type: ignore[misc]
    """The base of our blocks, and the one place where we subclass an untyped class."""


def struct(layout: Layout) -> Hdl:
    """The decoder for an instruction table."""
    return data.StructLayout(
        {name: signed(-width) if width < 0 else unsigned(width) for name, width in layout.items()}
    )


def read_port(address_bits: int, width: int) -> Hdl:
    """From the reader's side. `data` holds `width` bytes, `READ_LATENCY` cycles after `en`."""
    return wiring.Signature(
        {"en": Out(1), "bank": Out(1), "addr": Out(address_bits), "data": In(8 * width)}
    )


def write_port(address_bits: int, width: int) -> Hdl:
    """From the writer's side. A read two cycles later sees the bytes that `mask` marks."""
    return wiring.Signature(
        {
            "en": Out(1),
            "bank": Out(1),
            "addr": Out(address_bits),
            "data": Out(8 * width),
            "mask": Out(width),
        }
    )


def scratchpad_ports(widths: Widths, reads: Mapping[str, int], writes: int) -> dict[str, Hdl]:
    """A read port for each of `reads`, and `results` to the activations."""
    ports = {name: Out(read_port(widths.of(name), width)) for name, width in reads.items()}
    return ports | {"results": Out(write_port(widths.activations, writes))}


class Engine(Component):
    """Runs one instruction at a time, steady from the cycle before `start` pulses until `done`."""

    def __init__(self, layout: Layout, ports: Mapping[str, Hdl]) -> None:
        super().__init__(
            {"instruction": In(struct(layout)), "start": In(1), "done": Out(1), **ports}
        )


def _channels(**channels: tuple[Hdl, dict[str, int]]) -> dict[str, Hdl]:
    members: dict[str, Hdl] = {}
    for prefix, (flow, payload) in channels.items():
        members |= {prefix + name: flow(width) for name, width in payload.items()}
        members |= {f"{prefix}valid": flow(1), f"{prefix}ready": flow.flip()(1)}
    return members


def axi_master(address_bits: int, width: int) -> Hdl:
    """AXI4, with incrementing bursts of whole words and one id."""
    address = {"id": 1, "addr": address_bits, "len": 8, "size": 3, "burst": 2}
    address |= {"lock": 1, "cache": 4, "prot": 3}
    return wiring.Signature(
        _channels(
            aw=(Out, address),
            w=(Out, {"data": 8 * width, "strb": width, "last": 1}),
            b=(In, {"id": 1, "resp": 2}),
            ar=(Out, address),
            r=(In, {"id": 1, "data": 8 * width, "resp": 2, "last": 1}),
        )
    )


def axi_lite_master() -> Hdl:
    return wiring.Signature(
        _channels(
            aw=(Out, {"addr": 8}),
            w=(Out, {"data": 32, "strb": 4}),
            b=(In, {"resp": 2}),
            ar=(Out, {"addr": 8}),
            r=(In, {"data": 32, "resp": 2}),
        )
    )
