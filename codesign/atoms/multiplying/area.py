"""The area of what surrounds the multipliers."""

from codesign.atoms.multiplying.timing import Grid
from codesign.base.numbers import next_power_of_two
from codesign.fpga.resources import Resources, delay_resources, ram_resources
from codesign.machine import area
from codesign.machine.isa import READ_LATENCY, RESIDUAL_LATENCY, Widths

OPERAND_BITS = 9


def surroundings(grid: Grid, widths: Widths, activations: int, weights: int) -> Resources:
    """Loops, operand ports of so many bytes, accumulators, and the epilogue."""
    cols, lanes = grid.cols, grid.lanes
    total = area.loop_resources(widths) + area.epilogue_resources(lanes, widths)
    total += Resources(luts=22, ffs=2) * activations + Resources(luts=10) * weights
    total += Resources(luts=32 * (cols - lanes) / 3, ffs=32 * cols)
    total += delay_resources(32 * lanes, READ_LATENCY)
    if not grid.sums_in_place:
        total += Resources(luts=35) * cols
        total += (
            ram_resources(32 * cols, grid.depth) if grid.depth > 1 else Resources(ffs=32 * cols)
        )
    if grid.queues:
        total += area.queue_resources(32 * cols, next_power_of_two(max(grid.depth, 4)))
    if grid.residual:
        lane = area.OPERAND_RESCALER * 2 + area.REQUANTIZER + Resources(ffs=50)
        total += lane * lanes + delay_resources(5 * widths.activations, RESIDUAL_LATENCY)
    return total
