"""Checking the instruction of a layer pipeline, which must have been built for its operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.folding import Call
from codesign.ir.kernels.network import contents_of
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.units import UnitChecker


@dataclass
class Passed:
    """An operation whose one instruction passes a whole sample through the pipeline."""

    call: Call
    is_done: bool = False


class DataflowChecker(UnitChecker[Passed]):
    def begin(self, call: Call) -> Passed:
        constants = (self.memories.value(read.tensor) for read in call.operands[1:])
        contents = contents_of(call.kernel, call.specs, constants)
        need(contents == self.atom.contents, "its pipeline is built for other layers or weights")
        return Passed(call)

    def check(self, event: Event, operation: Passed, block: Sequence[Any]) -> None:
        need(not operation.is_done, "it computes elements a second time")
        call, banks = operation.call, self.memories.banks[ACTIVATIONS]
        x, [y] = call.specs[0], call.kernel.infer(*call.specs)
        need(event.fields["x_bank"] != event.fields["out_bank"], "it writes over its input")
        tags = banks[event.fields["x_bank"]].read(slice(0, x.bytes), event)
        wanted = self.memories.home(call.operands[0].tensor) + np.arange(x.bytes)
        need(np.array_equal(tags, wanted), "in place of its input it reads other bytes")
        homes = self.memories.home(call.results[0].tensor) + np.arange(y.bytes)
        banks[event.fields["out_bank"]].write(slice(0, y.bytes), homes, event)
        operation.is_done = True
