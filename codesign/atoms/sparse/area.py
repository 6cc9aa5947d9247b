"""The bill of a pipeline, stage by stage."""

from codesign.fpga.bill import Bill, Product, registers
from codesign.machine.area import REQUANTIZER_PRODUCTS
from codesign.machine.isa import OPERAND_BITS, Widths
from codesign.machine.sparse.atom import SparseAtom
from codesign.machine.sparse.netlist import Netlist
from codesign.machine.sparse.stages import Compute, Gather, Loop, Reduce, Scan, Stage, scans

LIMB = 17  # the bits of an unsigned factor that any family's multiplier takes


def pipeline_bill(atom: SparseAtom, widths: Widths) -> Bill:
    netlist, bill = atom.netlist, Bill(pipeline=1)
    before: list[str] = []
    for stage, carried in zip(netlist.stages, netlist.carried, strict=True):
        passed = _bits(netlist, [name for name in carried if name in before])
        made = _bits(netlist, [name for name in carried if name not in before])
        bill += Bill(token_bit=passed * stage.latency + made * (not isinstance(stage, Gather)))
        bill, before = bill + _logic(netlist, stage), carried
    levels = (len(atom.written) - 1) // 2
    writer = Bill(writer_level=levels, writer_address_bit=widths.activations * len(atom.written))
    return bill + writer + registers(9 * atom.writes + widths.activations)


def _bits(netlist: Netlist, names: list[str]) -> int:
    return sum(netlist.fields[name].bits * netlist.fields[name].lanes for name in names)


def _logic(netlist: Netlist, stage: Stage) -> Bill:
    if isinstance(stage, Loop):
        own = list(scans(stage.tree))
        bill = Bill(scanner_bit=sum(scan.bits for scan in own))
        if not isinstance(stage.tree, Scan):
            bill += Bill(merge_bit=(len(own) - 1) * netlist.fields[stage.coordinate].bits)
            bill += Bill(token_bit=sum(2 * scan.bits for scan in own if scan.crd))
        return bill
    if isinstance(stage, Gather):
        return Bill(masked_bit=_bits(netlist, [stage.result]) * bool(stage.reads[1:]))
    if isinstance(stage, Reduce):
        return Bill(accumulator_bit=_bits(netlist, [stage.total]))
    return _arithmetic(netlist, stage)


def _arithmetic(netlist: Netlist, stage: Compute) -> Bill:
    result, operands = netlist.fields[stage.result], [netlist.field(name) for name in stage.reads]
    if stage.operation == "rescale":
        narrow = result.bits == OPERAND_BITS
        return Bill(narrow_lane=narrow, wide_lane=not narrow) + REQUANTIZER_PRODUCTS
    if stage.operation not in ("multiply", "locate"):
        adders = operands[0].lanes - result.lanes if stage.operation == "fold" else result.lanes
        return Bill(
            **{
                "masked_bit" if stage.operation in ("mask", "relu") else "adder_bit": adders
                * result.bits
            }
        )
    a, b = (each.bits + (not each.signed) for each in operands[:2])
    pairs = limb_pairs(a, b, result.bits)
    lane = Bill(
        adder_bit=sum(result.bits - i - j for i, j in pairs[1:]) + result.bits * (len(operands) - 2)
    )
    products = max(each.lanes for each in operands[:2])
    return lane * result.lanes + Bill.of(Product(LIMB + 1, LIMB + 1), len(pairs) * products)


def limb_pairs(a: int, b: int, kept: int) -> list[tuple[int, int]]:
    """Where the limbs of two signed factors begin, for the partial products that bear on the low
    `kept` bits. A last limb has one bit more, for its sign."""
    starts = (range(0, max(min(bits, kept) - 1, 1), LIMB) for bits in (a, b))
    left, right = starts
    return [(i, j) for i in left for j in right if i + j < kept]
