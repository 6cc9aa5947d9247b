"""The figures that the array's gateware, its timing and its area all follow."""

from codesign.base.numbers import ceil_log2

COLUMNS_PER_HOP = 4  # columns that share one register of each activation


def hops(cols: int) -> int:
    """Return the registers that an activation passes on its way along a row."""
    return (cols - 1) // COLUMNS_PER_HOP


def array_latency(rows: int, cols: int) -> int:
    return rows + hops(cols) + 3


def array_sum_bits(rows: int, x_bits: int, w_bits: int) -> int:
    return min(x_bits + w_bits + ceil_log2(rows), 32)


def carry_bits(rows: int) -> int:
    """Return the bits of what the lower sum of a pair has spilt, after so many rows."""
    return 1 + ceil_log2(rows)


def column_kinds(cols: int, per_dsp: int, lut_cols: int) -> list[tuple[range, int]]:
    """Return the columns that are built together, each group with its products in a DSP block.

    Those of LUTs come last. A column that is left over from the pairs has DSP blocks to itself.
    """
    in_dsps = cols - lut_cols if per_dsp else 0
    paired = in_dsps // 2 * 2 if per_dsp == 2 else 0
    pairs = [(range(col, col + 2), 2) for col in range(0, paired, 2)]
    return pairs + [(range(col, col + 1), int(col < in_dsps)) for col in range(paired, cols)]
