import pytest

from codesign.toolflow.synth.pack_dsps import pack

CLOCK = 2


def flip_flop(data, out, clock=CLOCK, reset="0", **modes):
    pins = {"CLK": [clock], "DI": [data], "LSR": [reset], "Q": [out]}
    plain = {"CEMUX": "1 ", "CLKMUX": "CLK", "LSRMUX": "LSR", "REGSET": "RESET"}
    directions = dict.fromkeys(pins, "input") | {"Q": "output"}
    cell = {"type": "TRELLIS_FF", "parameters": plain | modes, "port_directions": directions}
    return cell | {"connections": pins}


def netlist(second, exported=()):
    """A product of three bits: one in a plain register, one in `second`, and one unused."""
    pins = {"P0": [10], "P1": [11], "P2": [12]}
    multiplier = {"type": "MULT18X18D", "parameters": {}, "connections": pins}
    multiplier["port_directions"] = dict.fromkeys(pins, "output")
    cells = {"multiplier": multiplier, "first": flip_flop(10, 20), "second": second}
    return {"ports": {"out": {"bits": [20, 21, *exported]}}, "cells": cells}


def test_plain_registers_move_into_the_block():
    module = netlist(flip_flop(11, 21))
    assert pack(module) == 1
    [multiplier] = module["cells"].values()
    assert multiplier["parameters"]["REG_OUTPUT_CLK"] == "CLK0"
    assert [multiplier["connections"][pin] for pin in ("P0", "P1", "CLK0")] == [[20], [21], [CLOCK]]


@pytest.mark.parametrize(
    ("second", "exported"),
    [
        (flip_flop(11, 21, clock=3), ()),
        (flip_flop(11, 21, reset=4), ()),
        (flip_flop(11, 21, CEMUX="CE"), ()),
        (flip_flop(11, 21, REGSET="SET"), ()),
        (flip_flop(11, 21) | {"type": "LUT4"}, ()),
        (flip_flop(11, 21), (11,)),
        (flip_flop(11, 21), (12,)),
    ],
)
def test_anything_else_is_left_alone(second, exported):
    module = netlist(second, exported)
    assert pack(module) == 0 and module == netlist(second, exported)
