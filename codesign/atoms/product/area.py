"""The parts of the multipliers, and of what surrounds them."""

from codesign.atoms.product.tile import PRELOADED, Grid
from codesign.base.numbers import next_power_of_two
from codesign.hardware import area
from codesign.hardware.fpga.part_counts import PartCounts, Product, Ram, registers
from codesign.hardware.isa import EPILOGUE_LATENCY, OPERAND_BITS, READ_LATENCY, Widths

PACKED_FACTORS = 25, OPERAND_BITS  # two weights side by side, and their activation


def digits_of(w_bits: int) -> int:
    """Return the radix-4 digits of a weight that is recoded for a multiplier in LUTs."""
    return 1 if w_bits == 2 else w_bits // 2 + 1


def digit_bits(w_bits: int) -> int:
    """Return the bits of those digits. For an even width, the top one is only ever 0 or 1."""
    return 2 if w_bits == 2 else w_bits + 1


def multiplier_parts(weights: int, per_dsp: int, x_bits: int, w_bits: int) -> PartCounts:
    """Return the parts that multiply one activation by so many weights."""
    if x_bits == 32:
        return (PartCounts.of(Product(18, 18), 3) + PartCounts(word_product=1)) * weights
    if per_dsp == 0 and x_bits == w_bits == OPERAND_BITS:
        return PartCounts(lut_product=weights)
    if per_dsp == 0:
        partial_bits = digits_of(w_bits) * (x_bits + 1)
        return PartCounts(partial_bit=partial_bits, narrow_product_bit=x_bits + w_bits) * weights
    pairs = weights // 2 * (per_dsp == 2)
    pair = PartCounts.of(Product(*PACKED_FACTORS)) + PartCounts(packed_pair=1)
    single = PartCounts.of(Product(x_bits, w_bits)) + PartCounts(
        dsp_product=1, half_product=x_bits > OPERAND_BITS
    )
    return pair * pairs + single * (weights - 2 * pairs)


def _operand_parts(grid: Grid) -> PartCounts:
    """Return the parts between the operands' ports and the multipliers."""
    activations, weights, own = grid.activations_read, grid.weights_read, grid.operands
    part_counts = PartCounts(
        activation_byte=activations * min(own.x_factor / OPERAND_BITS, 1),
        weight_byte=weights * min(own.w_factor / OPERAND_BITS, 1),
        half_activation=activations * (own.most_x == 16),
        half_weight=weights * (own.most_w == 16),
        word_activation=activations * (own.most_x == 32),
        word_weight=weights * (own.most_w == 32),
        either_activation=activations * (own.least_x < own.most_x),
    )
    if not (reads := grid.packed_reads):
        return part_counts
    bits = weights * own.most_w
    choices = weights * sum(min(width + 1, own.most_w) for width in reads.widths[:-1])
    logic = PartCounts(unpack_shift_bit=bits * reads.shift_stages, unpack_choice_bit=choices)
    return part_counts + logic + registers(2 * bits)


def surroundings(grid: Grid, widths: Widths) -> PartCounts:
    """Return the parts of the operand ports, the accumulators, and their way to the epilogue."""
    cols, lanes, address = grid.cols, grid.lanes, widths.activations
    part_counts = _operand_parts(grid) + PartCounts(
        weight_address_bit=widths.weights,
        batch_address_bit=address * (grid.depth > 1),
        drain_choice=cols - lanes,
    )
    if grid.weights == PRELOADED:  # the vectors wait for their weights
        part_counts += registers(grid.activations_read * grid.operands.x_factor, grid.rows)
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
