"""The array's structural area model."""

from functools import cache

from codesign.atoms.systolic.timing import COLUMNS_PER_HOP, hops
from codesign.base.numbers import ceil_log2
from codesign.fpga.resources import Resources, delay_resources, ram_resources
from codesign.machine.area import epilogue_resources, queue_resources
from codesign.machine.isa import READ_LATENCY, Widths

_OPERAND_BITS = 9
# The DSP block holds the product, the sum and one of the two weights.
_ELEMENT = Resources(ffs=_OPERAND_BITS, dsps=1)


def resources(rows: int, cols: int, lanes: int, depth: int, widths: Widths) -> Resources:
    loops = Resources(luts=40 * widths.activations, ffs=22 * widths.activations)
    return _datapath(rows, cols, lanes, depth) + loops + epilogue_resources(lanes, widths)


@cache
def _datapath(rows: int, cols: int, lanes: int, depth: int) -> Resources:
    sum_bits, total = 2 * _OPERAND_BITS + ceil_log2(rows), _ELEMENT * (rows * cols)
    for row in range(rows):
        total += Resources(luts=22, ffs=2 + _OPERAND_BITS * hops(cols))
        total += delay_resources(_OPERAND_BITS, row + 2)
    for col in range(cols):
        hop = col // COLUMNS_PER_HOP
        total += Resources(luts=10 + 35, ffs=32) + delay_resources(_OPERAND_BITS, hop)
        total += delay_resources(sum_bits, hops(cols) - hop)
    total += ram_resources(32 * cols, depth) + delay_resources(32 * lanes, READ_LATENCY)
    if lanes < cols:
        total += queue_resources(32 * cols, depth) + Resources(luts=32 * (cols - lanes) / 3)
    return total
