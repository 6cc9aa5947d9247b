"""The dot-product unit's gateware."""

from amaranth.hdl import Mux

from codesign.atoms.product.engine import ProductEngine, Totals
from codesign.rtl.parts import delay
from codesign.rtl.ports import Hdl


class DotEngine(ProductEngine):
    def _weight_steps(self, loops: Hdl) -> tuple[Hdl, Hdl]:
        """Each result's weights are one row, which the tiles take piece by piece."""
        width = self._grid.rows
        taken = Mux(loops.ends_tap, loops.bytes_left[: width.bit_length()], width)
        return taken, self.instruction.w_stride

    def _multiply(self, m: Hdl, loops: Hdl, x: list[Hdl], w: list[Hdl]) -> Totals:
        level = self._pairwise(m, x, w)
        while len(level) > 1:
            level = [
                delay(m, a + b, name="sum") for a, b in zip(level[::2], level[1::2], strict=True)
            ]
        return self._accumulate(m, loops, level)
