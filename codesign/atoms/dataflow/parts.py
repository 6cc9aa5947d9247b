"""What a pipeline's gateware is made of, for the area model."""

from collections import Counter
from functools import lru_cache
from itertools import pairwise

import numpy as np

from codesign.atoms.dataflow.adders import Adders
from codesign.atoms.dataflow.layer import Bounds, Finish, Levels, Offset, Scale, Table
from codesign.atoms.dataflow.pipeline import FEED_DEPTH, Pipeline, queue_rows
from codesign.atoms.dataflow.stage import CHOICE_BITS, LONGEST_SHIFT, Stage
from codesign.atoms.dataflow.window import Window
from codesign.atoms.product.area import PACKED_FACTORS, digit_bits, digits_of
from codesign.base.arrays import Array
from codesign.base.numbers import ceil_div, ceil_log2
from codesign.hardware import isa
from codesign.hardware.area import queue_parts
from codesign.hardware.fpga.part_counts import PartCounts, Product, Ram, is_block_ram, registers
from codesign.ir.dtypes import signed_bits

_SMALL_ROM = 16  # rows that one LUT holds in any family


def engine_parts(pipeline: Pipeline) -> PartCounts:
    """Return the parts of the core, and of what feeds it from the scratchpad."""
    source, sink = pipeline.input, pipeline.output
    part_counts = sum(map(stage_parts, pipeline.stages), PartCounts())
    for (stream, _), depth in pipeline.timing.depths.items():
        part_counts += edge_parts(pipeline.streams[stream].bits, depth)
    beat_in, beat_out = (port.elements * port.stream.bounds.bits for port in (source, sink))
    part_counts += queue_parts(beat_in, FEED_DEPTH) + registers(source.stream.bits - beat_in)
    return part_counts + registers(beat_out) + PartCounts(choice_bit=sink.stream.bits - beat_out)


def edge_parts(bits: int, depth: int) -> PartCounts:
    """Return the parts of a queue, and of the count of its free places."""
    return queue_parts(bits, queue_rows(depth)) + PartCounts(counter_bit=depth.bit_length())


@lru_cache(maxsize=2**14)
def stage_parts(stage: Stage) -> PartCounts:
    layer, lanes = stage.layer, stage.fold.lanes
    counted = stage.chunks, stage.groups, stage.cycles * layer.window.rounds, layer.window.steps**2
    part_counts = PartCounts(stage=1, counter_bit=sum(map(ceil_log2, counted)))
    part_counts += registers(stage.latency) + _window(layer.window, len(layer.picks) * layer.x.bits)
    part_counts += _operands(stage) + _terms(stage) + _reduction(stage)
    for finish in layer.finishes:
        part_counts += _finish(stage, finish)
    return part_counts + registers((stage.groups - 1) * lanes * layer.output.bounds.bits)


def _window(window: Window, bits: int) -> PartCounts:
    part_counts = PartCounts()
    for gap, count in Counter(b - a for a, b in pairwise(window.delays)).items():
        line = PartCounts.of(Ram(bits, gap - 1)) + PartCounts(counter_bit=2 * ceil_log2(gap))
        part_counts += (
            registers(bits, gap) if gap <= LONGEST_SHIFT else line + registers(bits)
        ) * count
    return part_counts


def _operands(stage: Stage) -> PartCounts:
    bits = stage.operands * stage.layer.x.bits
    part_counts = PartCounts(choice_bit=bits * (stage.choices - 1))
    for level in range(1, stage.choice_latency + 1):
        part_counts += registers(bits * ceil_div(stage.choices, 2 ** (CHOICE_BITS * level)))
    return part_counts + registers(bits * (stage.operand_latency - stage.choice_latency))


def _rom(bits: int, rows: int) -> PartCounts:
    """Return the parts of a ROM, with its register. Synthesis makes equal columns only once."""
    if is_block_ram(rows):
        return PartCounts.of(Ram(bits, rows)) + registers(bits)
    kinds = 2.0 ** min(rows, _SMALL_ROM)
    distinct = kinds * (1 - (1 - 1 / kinds) ** bits)
    more = ceil_div(rows, _SMALL_ROM) - 1
    return PartCounts(rom_column=distinct, rom_further_rows=distinct * more) + registers(distinct)


def _changing_bits(rows: Array, bits: int) -> int:
    """Return the columns of a ROM that synthesis keeps, since they are not the same in all rows."""
    return int(np.bitwise_count(np.bitwise_or.reduce(rows ^ rows[0], axis=0) & (2**bits - 1)).sum())


def _constants(rows: Array) -> PartCounts:
    """Return the parts that give the lanes one of some rows of constants."""
    bits = _changing_bits(rows, Bounds.of(rows).bits) if len(rows) > 1 else 0
    return _rom(bits, len(rows)) if bits else PartCounts()


def _terms(stage: Stage) -> PartCounts:
    layer, (terms, lanes, per_dsp) = stage.layer, stage.fold
    if layer.scaled:
        scales = np.array([[layer.scaled.x_scale[0], layer.scaled.y_scale[0]]])
        return (PartCounts(rescaled_term=2) + _scale_products(scales, isa.OPERAND_BITS)) * lanes
    if not stage.multiplies:
        return PartCounts()
    (x_bits, w_bits), count = stage.factor_bits, terms * lanes
    rows = stage.cycles * layer.window.rounds
    bits = _changing_bits(stage.weight_rows(), w_bits) if is_block_ram(rows) else count * w_bits
    part_counts = _rom(bits, rows)
    if per_dsp == 0:
        # With few rows of weights, a multiplier's digits have few values to tell apart. The lowest
        # digit is the weight's own two bits.
        partial_bits = count * digits_of(w_bits) * (x_bits + 1)
        return part_counts + PartCounts(
            folded_partial_bit=partial_bits,
            folded_product_bit=count * (x_bits + w_bits - 1),
            folded_join_bit=count * (digits_of(w_bits) - 1) * (x_bits + 1),
            recoded_bit=count * (digit_bits(w_bits) - 2) * min(rows / _SMALL_ROM, 1),
        )
    pairs = terms * (lanes // 2) * (per_dsp == 2)
    single = PartCounts.of(Product(*sorted((x_bits, w_bits), reverse=True)))
    single += PartCounts(folded_dsp_bit=x_bits + w_bits)
    pair = PartCounts.of(Product(*PACKED_FACTORS)) + PartCounts(folded_pair=1)
    return part_counts + pair * pairs + single * (count - 2 * pairs)


@lru_cache(maxsize=2**12)
def _adders(tree: Adders) -> PartCounts:
    held = Counter[int]()
    for value, cycles in tree.waits().items():
        held[cycles] += tree.bounds[value].bits * bool(cycles)
    # Where only the second term is shifted, the bits below it pass by the adder. Above the top of
    # either term, there is little to do but carry.
    both = one = 0
    for value, adder in tree.adders:
        top = min(tree.bounds[term.value].bits + term.shift for term in adder)
        both += (own := max(top - max(term.shift for term in adder), 0))
        one += max(tree.bounds[value].bits - adder.second.shift - own, 0)
    logic = PartCounts(tree_bit=both, tree_carry_bit=one)
    return sum((registers(n, cycles) for cycles, n in held.items()), logic)


def _reduction(stage: Stage) -> PartCounts:
    layer, (terms, lanes, _) = stage.layer, stage.fold
    trees = (_adders(tree) * count for tree, count in Counter(stage.trees).items())
    compared = (terms - stage.is_unrolled) * lanes * layer.x.bits * layer.is_maximum
    part_counts = sum(trees, PartCounts(maximum_bit=compared))
    if layer.is_maximum:  # each level of its comparisons ends in registers
        kept = sum(ceil_div(terms, 2**level) for level in range(1, stage.tree_latency + 1))
        part_counts += registers(kept * lanes * layer.x.bits)
    if stage.is_unrolled:
        return part_counts
    bits, held = lanes * layer.sums.bits, stage.groups if layer.window.rounds > 1 else 1
    part_counts += PartCounts(stage_accumulator_bit=bits * (not layer.is_maximum)) + registers(
        bits, held
    )
    return part_counts + _constants(stage.by_group(layer.start))


def _scale_products(multipliers: Array, bits: int) -> PartCounts:
    """Return the DSP blocks for some lanes' multipliers, which are by group and lane.

    Synthesis makes wires of a limb that is always 0, or always one power of two.
    """
    limbs = np.hstack([multipliers % 2**isa.LIMB_BITS, multipliers >> isa.LIMB_BITS])
    is_free = np.all(limbs == limbs[0], axis=0) & (np.bitwise_count(limbs[0]) <= 1)
    return PartCounts.of(Product(max(bits, 18), min(bits, 18)), int(np.count_nonzero(~is_free)))


def _finish(stage: Stage, finish: Finish) -> PartCounts:
    given, gives, lanes = finish.given.bits, finish.gives.bits, stage.fold.lanes
    part_counts = sum(map(_constants, roms := stage.constant_rows(finish)), PartCounts())
    if isinstance(finish, Scale) and not finish.plain_shift:
        multipliers, shifts = (np.broadcast_to(rows, (len(rows), lanes)) for rows in roms)
        varying = int(np.count_nonzero(np.ptp(shifts, axis=0)))
        own = PartCounts(scale_lane=1, scale_value_bit=given) * lanes
        products = _scale_products(multipliers, scaled_bits(finish))
        return part_counts + own + products + PartCounts(scale_shifter=varying)
    if isinstance(finish, Table):
        lane = _rom(gives, len(finish.entries))
    elif isinstance(finish, Levels):
        count = len(finish.constants)
        lane = PartCounts(threshold_bit=given * count) + registers(count + gives)
    elif isinstance(finish, Offset):
        lane = PartCounts(stage_accumulator_bit=gives) + registers(gives)
    else:
        lane = PartCounts(clamped_bit=given + gives) + registers(gives)
    return part_counts + lane * lanes


def scaled_bits(scale: Scale) -> int:
    """Return the bits of the values that a requantiser multiplies."""
    return max(signed_bits(*scale.given), isa.OPERAND_BITS)
