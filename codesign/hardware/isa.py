"""The instruction tables.

Each engine has its own queue and its own instruction layout. One table of field widths
gives both the encoder here and the decoder in the gateware.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from codesign.base.numbers import ceil_log2
from codesign.hardware.job import Job
from codesign.hardware.memory import LOOKUP_SLOTS, SHIFT_BITS
from codesign.hardware.tiling import Place, Staging
from codesign.ir.fixed_point import MULTIPLIER_BITS, ROUNDINGS
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.quantized import TABLE_ENTRIES, ScaledAdd

# Field widths in bits, from the least significant end. A negative width is a signed field.
Layout: TypeAlias = Mapping[str, int]
Fields: TypeAlias = dict[str, int]

LOAD, STORE, FIRST_ATOM = 0, 1, 2  # engine numbers

OPERAND_BITS = 9  # of a byte less its zero point; also of any byte, signed or not
LIMB_BITS = 17  # the widest unsigned factor that an 18-bit DSP input takes
COUNT_BITS = 11  # of the taps that an epilogue without scales can average

QUEUE_INSTRUCTIONS = 16  # at least this many fit in each engine's queue
TOKEN_BITS = 8
WRITES_IN_FLIGHT = 16  # beats that the storer has read and the bus has not taken

# Pipeline depths that the gateware builds and the timing model counts.
READ_LATENCY = 4  # from a scratchpad address to its data
QUEUE_LATENCY = 2  # from a push to the head of an empty queue
REQUANTIZE_LATENCY = 7
RESCALE_LATENCY = 5  # of one side of a scaled sum
EPILOGUE_LATENCY = READ_LATENCY + 1 + REQUANTIZE_LATENCY  # from a step to its write
LOOKUP_LATENCY = 2  # what a look-up table adds to that, whether it is used or not
RESIDUAL_LATENCY = 2 + RESCALE_LATENCY + REQUANTIZE_LATENCY  # and what a residual sum adds


@dataclass(frozen=True)
class Widths:
    """The bits of a byte address within one bank of each memory, and of a bank's number.

    `rolling` says whether windows can wrap round a rolling buffer.
    """

    activations: int
    weights: int
    biases: int
    scales: int
    external: int
    bank: int = 1
    rolling: int = 0

    def of(self, holds: str) -> int:
        """Return the address bits of the memory that holds activations, weights or a table."""
        return int(getattr(self, holds))


def header_layout(engines: int) -> Layout:
    """Return the fields that every instruction begins with.

    An instruction takes a token from each engine in `wait` before it starts, and gives one to each
    in `signal` when it is done. `halt` then raises the interrupt.
    """
    return {"opcode": 4, "wait": engines, "signal": engines, "halt": 1}


def opcode(engine: int) -> int:
    """Return an engine's opcode. Neither cleared nor erased memory holds a valid one."""
    return engine + 1


def transfer_layout(widths: Widths, local_bits: int) -> Layout:
    """Return the fields of a load or a store, which moves `rows` runs of `length` bytes."""
    return {
        "memory": 5,
        "bank": widths.bank,
        "local": local_bits,
        "local_stride": local_bits,
        "offset": widths.external,
        "stride": widths.external,
        "length": local_bits + 1,
        "rows": local_bits + 1,
    }


def operand_bits(bits: int) -> int:
    """Return the width of an element less its zero point. Sums wrap, so 32 bits are the most."""
    return min(bits + 1, 32)


def result_bits(narrow: int) -> int:
    return OPERAND_BITS if narrow else 32


def epilogue_layout(
    widths: Widths, narrow: int, *, halves: bool, scales: bool, fine_bias: bool
) -> Layout:
    """Return the fields for an `m` by `n` result, and for what is done to it on the way out."""
    scaling = {
        "has_bias": 1,
        "bias": widths.biases,
        "per_channel": 1,
        "scale": widths.scales,
        "rounding": 2,
        "zero_point": -result_bits(narrow),
    }
    return {
        "m": widths.activations + 1,
        "n": widths.activations + 1,
        **(scaling if scales else {}),
        **dict.fromkeys(("low", "high"), -result_bits(narrow)),
        **({} if narrow else {"wide": 1}),
        **({"half": 1} if halves else {}),
        **({"fine_bias": 1} if fine_bias else {}),
        "out_bank": widths.bank,
        "out": widths.activations,
        "out_stride": widths.activations + 1,
    }


def epilogue_fields(job: Job, m: int, n: int, staging: Staging) -> Fields:
    epilogue = job.epilogue
    return {
        "m": m,
        "n": n,
        "has_bias": epilogue.bias is not None,
        "bias": staging.bias,
        **({"fine_bias": 1} if epilogue.fine_bias else {}),
        "per_channel": epilogue.per_channel,
        "scale": staging.scale,
        "rounding": ROUNDINGS.index(epilogue.rounding),
        "zero_point": epilogue.zero_point,
        "low": epilogue.low,
        "high": epilogue.high,
        **{32: {"wide": 1}, 16: {"half": 1}, 8: {}}[job.output.bits],
        "out_bank": staging.result.bank,
        "out": staging.result.address,
        "out_stride": staging.result.stride,
    }


def lookup_layout() -> Layout:
    """Return the fields that replace each 8-bit result by its entry in one of the tables."""
    return {"has_table": 1, "table": ceil_log2(LOOKUP_SLOTS)}


def lookup_fields(job: Job, staging: Staging) -> Fields:
    if job.epilogue.table is None:
        return {}
    return {"has_table": 1, "table": staging.table // TABLE_ENTRIES}


def second_operand_layout(widths: Widths) -> Layout:
    """Return the fields for an `m` by `n` operand `y`, and for its scaled sum with `x`."""
    return {
        "y_bank": widths.bank,
        "y": widths.activations,
        "y_stride": widths.activations + 1,
        "y_zero_point": -9,
        **{f"{side}_multiplier": MULTIPLIER_BITS for side in "xy"},
        **{f"{side}_shift": SHIFT_BITS for side in "xy"},
    }


def second_operand_fields(job: Job, at: Place, scaled: Kernel | None) -> Fields:
    fields = {"y_bank": at.bank, "y": at.address, "y_stride": at.stride}
    fields["y_zero_point"] = job.activations[-1].zero_point
    if isinstance(scaled, ScaledAdd):
        fields["x_multiplier"], fields["x_shift"] = scaled.x_scale
        fields["y_multiplier"], fields["y_shift"] = scaled.y_scale
    return fields


def residual_layout(widths: Widths) -> Layout:
    """Return the fields for a scaled sum of `y` and the epilogue's 8-bit result, as its `x`."""
    return {
        **second_operand_layout(widths),
        "has_residual": 1,
        "y_unsigned": 1,
        "own_zero_point": -9,
        "sum_multiplier": MULTIPLIER_BITS,
        "sum_shift": SHIFT_BITS,
        "sum_zero_point": -9,
        "sum_low": -9,
        "sum_high": -9,
    }


def residual_fields(job: Job, staging: Staging) -> Fields:
    if (residual := job.epilogue.residual) is None:
        return {}
    assert isinstance(residual, ScaledAdd)
    return second_operand_fields(job, staging.activations[-1], residual) | {
        "has_residual": 1,
        "y_unsigned": job.epilogue.dtype == "uint8",
        "own_zero_point": residual.x_zero_point,
        "sum_multiplier": residual.scale[0],
        "sum_shift": residual.scale[1],
        "sum_zero_point": residual.zero_point,
        "sum_low": residual.low,
        "sum_high": residual.high,
    }


def layout_bits(layout: Layout) -> int:
    return sum(map(abs, layout.values()))


def encode(layout: Layout, fields: Mapping[str, int]) -> int:
    """Return the instruction's bits. Fields that are not given are zero."""
    if stray := fields.keys() - layout.keys():
        raise ValueError(f"the instruction has no fields {sorted(stray)}")
    word = position = 0
    for name, width in layout.items():
        bits, value = abs(width), int(fields.get(name, 0))
        least = -(1 << (bits - 1)) if width < 0 else 0
        if not least <= value < least + (1 << bits):
            raise ValueError(f"{name}={value} does not fit its {bits} bits")
        word |= (value % (1 << bits)) << position
        position += bits
    return word
