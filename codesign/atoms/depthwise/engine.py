"""The depthwise unit's gateware."""

from codesign.atoms.product.engine import ProductEngine, Totals
from codesign.rtl.ports import Hdl


class DepthwiseEngine(ProductEngine):
    def _bytes_wanted(self, loops: Hdl) -> Hdl:
        """Each column reads its own channel."""
        return loops.cols_left

    def _multiply(self, m: Hdl, loops: Hdl, x: list[Hdl], w: list[Hdl]) -> Totals:
        return self._accumulate(m, loops, self._pairwise(m, x, w))
