"""The gateware that turns a read of packed weights into one signed value for each."""

from amaranth.hdl import C, Cat, Mux

from codesign.atoms.product.packing import PackedReads
from codesign.rtl.parts import delay, select
from codesign.rtl.ports import Hdl

UNPACK_LATENCY = 2


def unpacked(m: Hdl, reads: PackedReads, data: Hdl, first_bit: Hdl, width: Hdl) -> list[Hdl]:
    """Return the weights that start at `first_bit` of `data`, `UNPACK_LATENCY` cycles later.

    `width` is the position of their width among those that the array reads, and must be steady.
    """
    for power in range(3 - reads.shift_stages, 3):
        data = Mux(first_bit[power], data[1 << power :], data)
    most = max(reads.widths[-1], 2)
    data = delay(m, data[: reads.weights * reads.widths[-1]], name="aligned")

    def weight(lane: int, bits: int) -> Hdl:
        own = data.word_select(lane, bits)
        own = Cat(C(1, 1), own) if bits == 1 else own
        return Cat(own, own[-1].replicate(most - len(own)))

    choices = (Cat(weight(lane, bits) for bits in reads.widths) for lane in range(reads.weights))
    return [delay(m, select(each, width, most), name="unpacked").as_signed() for each in choices]
