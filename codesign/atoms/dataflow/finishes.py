"""The gateware of each kind of finish, for one lane."""

from collections.abc import Sequence
from functools import singledispatch

from amaranth.hdl import C, Cat, Module, Mux, signed

from codesign.atoms.dataflow.layer import Bounds, Finish, Levels, Offset, Scale, Table
from codesign.atoms.dataflow.parts import scaled_bits
from codesign.atoms.dataflow.values import History, cast, register, rom, shape_of
from codesign.hardware import isa
from codesign.ir.dtypes import signed_bits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.rtl.parts import delay, wire
from codesign.rtl.ports import Hdl
from codesign.rtl.requantize import Requantizer, result_of, with_fine_bits


def _clamped(m: Hdl, value: Hdl, bounds: Bounds) -> Hdl:
    low, high = bounds
    return register(m, Mux(value < low, low, Mux(value > high, high, value)), bounds, "clamped")


@singledispatch
def finished(finish: Finish, m: Module, name: str, value: Hdl, constants: Sequence[Hdl]) -> Hdl:
    """Return what a finish makes of a value and its constants, its `latency` later."""
    return _clamped(m, value, finish.gives)


@finished.register
def _offset(finish: Offset, m: Module, name: str, value: Hdl, constants: Sequence[Hdl]) -> Hdl:
    if finish.is_fine:
        value = with_fine_bits(wire(m, cast(value, signed(32)), "coarse"))
    return register(m, value + constants[0], finish.gives, "biased")


@finished.register
def _scale(finish: Scale, m: Module, name: str, value: Hdl, constants: Sequence[Hdl]) -> Hdl:
    if dropped := finish.plain_shift:
        # It goes up from above a half, and from a half itself if that makes it even.
        goes_up = value[dropped - 1] & Cat(value[: dropped - 1], value[dropped]).any()
        rounded = wire(m, value.shift_right(dropped) + goes_up, "rounded")
        return _clamped(
            m, rounded + finish.zero_point if finish.zero_point else rounded, finish.gives
        )
    bits = signed_bits(*finish.gives.including(finish.zero_point))
    result = result_of(
        m,
        name,
        Requantizer(isa.result_bits(bits <= isa.OPERAND_BITS), scaled_bits(finish)),
        value=value,
        multiplier=constants[0],
        shift=constants[1],
        rounding=C(ROUNDINGS.index(finish.rounding)),
        zero_point=C(finish.zero_point),
        low=C(finish.gives.low),
        high=C(finish.gives.high),
    )
    return cast(result, shape_of(finish.gives))


@finished.register
def _table(finish: Table, m: Module, name: str, value: Hdl, constants: Sequence[Hdl]) -> Hdl:
    address = History(m, cast(value, signed(8)).as_unsigned(), "entry")
    return rom(m, finish.entries[:, None], shape_of(finish.gives), address.__getitem__, name)[0]


@finished.register
def _levels(finish: Levels, m: Module, name: str, value: Hdl, constants: Sequence[Hdl]) -> Hdl:
    reached = [delay(m, value >= threshold, name="reached") for threshold in constants]

    def level(least: int, most: int) -> Hdl:
        """Return the level, given that from `least` to `most` thresholds are reached.

        The thresholds rise, so the middle one says in which half the count lies. That keeps the
        logic shallow however many there are.
        """
        if least == most:
            return C(finish.first + finish.stride * least)
        middle = (least + most) // 2
        return Mux(reached[middle], level(middle + 1, most), level(least, middle))

    return register(m, level(0, len(reached)), finish.gives, "level")
