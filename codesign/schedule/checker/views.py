"""What each element of a view stands for, found by running the view's own kernel on labels.

An element's label is its home. A constant may be any copy, so its label is its value instead, moved
below all homes. None of this shares code with the runs and strips by which the scheduler loads it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.ir.folding import Call
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Pad, Slice, Transpose
from codesign.schedule.checker.claims import need

VALUES = -(2**40)  # the label of the value 0


def labels_of(call: Call, labels: Callable[[str], Array], value: Callable[[str], Any]) -> Array:
    """Return the labels of a view's elements, given its operands' labels and known values."""
    kernel = call.kernel
    moves = isinstance(kernel, Broadcast | Concat | Gather | Pad | Slice | Transpose)
    need(moves, f"{call.operation.name} is no view")
    if isinstance(kernel, Pad):
        kernel = replace(kernel, value=VALUES + int(kernel.fill))
    operands = [
        (value if position and isinstance(kernel, Gather) else labels)(read.tensor).reshape(
            spec.shape
        )
        for position, (read, spec) in enumerate(zip(call.operands, call.specs, strict=True))
    ]
    return np.ravel(kernel.evaluate(*operands)[0])
