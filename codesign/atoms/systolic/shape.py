"""The figures that the array's gateware, its timing and its area all follow."""

from codesign.base.numbers import ceil_log2

COLUMNS_PER_HOP = 4  # columns that share one register of each activation


def hops(cols: int) -> int:
    """Return the registers that an activation passes on its way along a row."""
    return (cols - 1) // COLUMNS_PER_HOP


def array_latency(rows: int, cols: int) -> int:
    return rows + hops(cols) + 3


def array_sum_bits(rows: int, operand_bits: int) -> int:
    return min(2 * operand_bits + ceil_log2(rows), 32)
