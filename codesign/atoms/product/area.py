"""The parts of the multipliers, and of what surrounds them."""

from codesign.atoms.product.tile import PRELOADED, Grid
from codesign.base.numbers import next_power_of_two
from codesign.hardware import area
from codesign.hardware.fpga.part_counts import PartCounts, Product, Ram, registers
from codesign.hardware.isa import EPILOGUE_LATENCY, OPERAND_BITS, READ_LATENCY, Widths, operand_bits

PACKED_FACTORS = 25, OPERAND_BITS  # two weights side by side, and their activation
DIGITS = 5  # of a weight that is recoded for a multiplier in LUTs


def multiplier_parts(weights: int, per_dsp: int, bits: int) -> PartCounts:
    """Return the parts that multiply one activation by so many weights, all of `bits`."""
    if bits == 32:
        return (PartCounts.of(Product(18, 18), 3) + PartCounts(word_product=1)) * weights
    if per_dsp == 0:
        return PartCounts(lut_product=weights)
    pairs = weights // 2 * (per_dsp == 2)
    pair = PartCounts.of(Product(*PACKED_FACTORS)) + PartCounts(packed_pair=1)
    single = PartCounts.of(Product(bits, bits)) + PartCounts(
        dsp_product=1, half_product=bits > OPERAND_BITS
    )
    return pair * pairs + single * (weights - 2 * pairs)


def surroundings(grid: Grid, widths: Widths, bits: int) -> PartCounts:
    """Return the parts of the operand ports, the accumulators, and their way to the epilogue."""
    cols, lanes, address = grid.cols, grid.lanes, widths.activations
    activations, weights = grid.activations_read, grid.weights_read
    part_counts = PartCounts(
        weight_address_bit=widths.weights,
        batch_address_bit=address * (grid.depth > 1),
        activation_byte=activations,
        weight_byte=weights,
        drain_choice=cols - lanes,
    )
    if bits == 16:
        part_counts += PartCounts(half_activation=activations, half_weight=weights)
    if bits == 32:
        part_counts += PartCounts(word_activation=activations, word_weight=weights)
    if grid.weights == PRELOADED:  # the vectors wait for their weights
        part_counts += registers(activations * operand_bits(bits), grid.rows)
    part_counts += registers(32 * cols) + registers(32 * lanes, READ_LATENCY)
    if grid.depth == 1:
        part_counts += PartCounts(register_accumulator=cols)
    elif not grid.keeps_sums:
        part_counts += PartCounts(ram_accumulator=cols) + PartCounts.of(
            Ram(32 * cols, grid.depth, transparent=True)
        )
    if grid.queues:
        part_counts += area.queue_parts(32 * cols, next_power_of_two(max(grid.depth, 4)))
    if grid.strided:
        part_counts += PartCounts(strided_lane=(cols // grid.strided - 1) // 2 * grid.strided)
    if grid.table:
        part_counts += PartCounts(lookup_lane=lanes)
    if grid.residual:
        lane = PartCounts(residual_lane=1) + area.RESCALER_PRODUCTS * 2 + area.REQUANTIZER_PRODUCTS
        part_counts += lane * lanes + PartCounts(residual_address_bit=address)
        part_counts += registers(2 * address, EPILOGUE_LATENCY)
    return part_counts
