"""The part counts of a pipeline, stage by stage."""

from codesign.atoms.sparse.atom import SparseAtom
from codesign.atoms.sparse.netlist import Netlist
from codesign.atoms.sparse.stages import Compute, Gather, Loop, Reduce, Scan, Stage, scans
from codesign.hardware.area import REQUANTIZER_PRODUCTS
from codesign.hardware.fpga.part_counts import PartCounts, Product, registers
from codesign.hardware.isa import OPERAND_BITS, Widths

LIMB = 17  # the bits of an unsigned factor that any family's multiplier takes


def pipeline_parts(atom: SparseAtom, widths: Widths) -> PartCounts:
    netlist, part_counts = atom.netlist, PartCounts(pipeline=1)
    before: list[str] = []
    for stage, carried in zip(netlist.stages, netlist.carried, strict=True):
        passed = _bits(netlist, [name for name in carried if name in before])
        made = _bits(netlist, [name for name in carried if name not in before])
        part_counts += PartCounts(
            token_bit=passed * stage.latency + made * (not isinstance(stage, Gather))
        )
        part_counts, before = part_counts + _logic(netlist, stage), carried
    levels = (len(atom.written) - 1) // 2
    writer = PartCounts(
        writer_level=levels, writer_address_bit=widths.activations * len(atom.written)
    )
    return part_counts + writer + registers(9 * atom.writes + widths.activations)


def _bits(netlist: Netlist, names: list[str]) -> int:
    return sum(netlist.fields[name].bits * netlist.fields[name].lanes for name in names)


def _logic(netlist: Netlist, stage: Stage) -> PartCounts:
    if isinstance(stage, Loop):
        own = list(scans(stage.tree))
        part_counts = PartCounts(scanner_bit=sum(scan.bits for scan in own))
        if not isinstance(stage.tree, Scan):
            part_counts += PartCounts(
                merge_bit=(len(own) - 1) * netlist.fields[stage.coordinate].bits
            )
            part_counts += PartCounts(token_bit=sum(2 * scan.bits for scan in own if scan.crd))
        return part_counts
    if isinstance(stage, Gather):
        return PartCounts(masked_bit=_bits(netlist, [stage.result]) * bool(stage.reads[1:]))
    if isinstance(stage, Reduce):
        return PartCounts(accumulator_bit=_bits(netlist, [stage.total]))
    return _arithmetic(netlist, stage)


def _arithmetic(netlist: Netlist, stage: Compute) -> PartCounts:
    result, operands = netlist.fields[stage.result], [netlist.field(name) for name in stage.reads]
    if stage.operation == "rescale":
        narrow = result.bits == OPERAND_BITS
        return PartCounts(narrow_lane=narrow, wide_lane=not narrow) + REQUANTIZER_PRODUCTS
    if stage.operation not in ("multiply", "locate"):
        adders = operands[0].lanes - result.lanes if stage.operation == "fold" else result.lanes
        part = "masked_bit" if stage.operation in ("mask", "relu") else "adder_bit"
        return PartCounts.of(part, adders * result.bits)
    a, b = (each.bits + (not each.signed) for each in operands[:2])
    pairs = limb_pairs(a, b, result.bits)
    lane = PartCounts(
        adder_bit=sum(result.bits - i - j for i, j in pairs[1:]) + result.bits * (len(operands) - 2)
    )
    products = max(each.lanes for each in operands[:2])
    return lane * result.lanes + PartCounts.of(Product(LIMB + 1, LIMB + 1), len(pairs) * products)


def limb_pairs(a: int, b: int, kept: int) -> list[tuple[int, int]]:
    """Where the limbs of two signed factors begin, for the partial products that bear on the low
    `kept` bits. A last limb has one bit more, for its sign."""
    starts = (range(0, max(min(bits, kept) - 1, 1), LIMB) for bits in (a, b))
    left, right = starts
    return [(i, j) for i in left for j in right if i + j < kept]
