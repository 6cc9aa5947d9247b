"""The depthwise unit's gateware."""

from codesign.atoms.multiplying.engine import MultiplyingEngine, Totals
from codesign.rtl.ports import Hdl


class DepthwiseEngine(MultiplyingEngine):
    def _bytes_wanted(self, loops: Hdl) -> Hdl:
        """Each column reads its own channel."""
        return loops.cols_left

    def _multiply(self, m: Hdl, loops: Hdl, x: list[Hdl], w: list[Hdl]) -> Totals:
        return self._accumulate(m, loops, self._pairwise(m, x, w))
