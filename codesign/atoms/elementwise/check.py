"""Checking the instructions of a plugin's elementwise atom."""

from collections.abc import Sequence

from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.results import Operation
from codesign.schedule.checker.units import BlockChecker
from codesign.schedule.checker.windows import check_matrix, need_fields


class LanesChecker(BlockChecker):
    """Each operand must be read element for element, as the result is written."""

    def check(self, event: Event, operation: Operation, block: Sequence[range]) -> None:
        (rows, _, cols), (kernel, tensors, specs) = block, operation.head
        operation.need_within(rows, cols)
        is_own = kernel.NAME == self.atom.FAMILY and not operation.later
        need(is_own, "its operation is another atom's")
        need_fields(event, m=len(rows), n=len(cols))
        for position, (tensor, spec) in enumerate(zip(tensors, specs, strict=True)):
            check_matrix(self.memories, event, f"in{position}", tensor, spec, rows, cols)
        operation.write(event, rows, cols)
