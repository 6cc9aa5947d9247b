"""The bills of the multipliers, and of what surrounds them."""

from codesign.atoms.multiplying.timing import Grid
from codesign.base.numbers import next_power_of_two
from codesign.fpga.bill import Bill, Product, Ram, registers
from codesign.machine import area
from codesign.machine.isa import EPILOGUE_LATENCY, OPERAND_BITS, READ_LATENCY, Widths

PACKED_FACTORS = 25, OPERAND_BITS  # two weights side by side, and their activation


def products_bill(weights: int, per_dsp: int, bits: int) -> Bill:
    """For the products of one activation, with operands of `bits`."""
    if bits == 32:
        return (Bill.of(Product(18, 18), 3) + Bill(word_product=1)) * weights
    if per_dsp == 0:
        return Bill(lut_product=weights)
    pairs = weights // 2 * (per_dsp == 2)
    pair = Bill.of(Product(*PACKED_FACTORS)) + Bill(packed_pair=1)
    single = Bill.of(Product(bits, bits)) + Bill(dsp_product=1, half_product=bits > OPERAND_BITS)
    return pair * pairs + single * (weights - 2 * pairs)


def surroundings(grid: Grid, widths: Widths, activations: int, weights: int) -> Bill:
    """The operand ports, of so many elements, the accumulators, and their way to the epilogue."""
    cols, lanes, address = grid.cols, grid.lanes, widths.activations
    bill = Bill(
        weight_address_bit=widths.weights,
        batch_address_bit=address * (grid.depth > 1),
        activation_byte=activations,
        weight_byte=weights,
        drain_choice=cols - lanes,
    )
    bill += registers(32 * cols) + registers(32 * lanes, READ_LATENCY)
    if grid.depth == 1:
        bill += Bill(register_accumulator=cols)
    elif not grid.sums_in_place:
        bill += Bill(ram_accumulator=cols) + Bill.of(Ram(32 * cols, grid.depth, transparent=True))
    if grid.queues:
        bill += area.queue_bill(32 * cols, next_power_of_two(max(grid.depth, 4)))
    if grid.residual:
        lane = Bill(residual_lane=1) + area.RESCALER_PRODUCTS * 2 + area.REQUANTIZER_PRODUCTS
        bill += lane * lanes + Bill(residual_address_bit=address)
        bill += registers(2 * address, EPILOGUE_LATENCY)
    return bill
