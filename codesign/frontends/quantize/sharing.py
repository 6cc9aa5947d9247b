"""Which float tensors must share a step, and which may have one for each channel.

A concatenation is free only if its parts are made on its own grid. A step for each channel is free
only if a requantiser makes the tensor, and whatever reads it can take those steps over.
"""

import math
from collections.abc import Callable
from functools import cached_property

from codesign.frontends.quantize.floats import Floats, Op, bounds_of, only_moves
from codesign.ir.kernels.arithmetic import Bias, Matmul
from codesign.ir.kernels.coding import Decode
from codesign.ir.kernels.layout import Concat
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.windows import Conv


def _parts(op: Op) -> tuple[str, ...]:
    """Return the operands whose elements are all that an operation's result consists of."""
    if isinstance(op.kernel, Concat):
        return op.operands
    return op.operands[:1] if only_moves(op.kernel) else ()


class Sharing:
    """`is_given` says whether the model itself encodes a tensor."""

    def __init__(self, floats: Floats, is_given: Callable[[str], bool]) -> None:
        self._floats, self._is_given = floats, is_given

    def with_type_of(self, tensor: str) -> list[str]:
        """Return the tensors that have its type and its zero point, in running order."""
        return self._groups[0].get(tensor, [tensor])

    def with_step_of(self, tensor: str) -> list[str]:
        """Return those of them that have its step too."""
        return self._groups[1].get(tensor, [tensor])

    def leader(self, tensor: str) -> str:
        return self.with_type_of(tensor)[0]

    def keeps_steps(self, op: Op) -> bool:
        """Return whether it joins parts that keep their own steps, since they only leave.

        So a detector's scores need not share a step with its boxes.
        """
        return isinstance(op.kernel, Concat) and self._floats.only_leaves(op.result)

    @cached_property
    def _groups(self) -> list[dict[str, list[str]]]:
        """For each tensor that is joined to others: those that share its type, and its step.

        Parts share with whatever they are cut or moved from. That costs little for activations of
        one kind, but a part that is bounded otherwise than the whole, or that the model encodes,
        keeps its own grid. What no product reads may join unlike things. There, a part that has
        other readers keeps its own too.
        """
        import networkx

        floats, types, steps = self._floats, networkx.Graph(), networkx.Graph()
        joined = {op.result for op in floats.ops if isinstance(op.kernel, Concat)} - floats.fixed
        for op in (op for op in reversed(floats.ops) if op.result in joined):
            for part in _parts(op):
                is_made = part in floats.makers and part not in floats.fixed
                is_harmless = op.result in floats.before_products or floats.follower(part)
                is_alike = self.keeps_steps(op) or self.cap(part) == self.cap(op.result)
                is_free = not any(map(self._is_given, (part, op.result)))
                if is_made and is_harmless and is_alike and is_free:
                    types.add_edge(part, op.result)
                    steps.add_edges_from([(part, op.result)] * (not self.keeps_steps(op)))
                    joined.add(part)
        order = {op.result: number for number, op in enumerate(floats.ops)}
        found = []
        for shared in (types, steps):
            groups = (
                sorted(g, key=order.__getitem__) for g in networkx.connected_components(shared)
            )
            found.append({tensor: group for group in groups for tensor in group})
        return found

    @cached_property
    def _caps(self) -> dict[str, tuple[float, float]]:
        """The bounds that each tensor has from a clamp, even if it was moved or joined since."""
        caps: dict[str, tuple[float, float]] = {}
        for op in self._floats.ops:
            own = {caps.get(part) for part in _parts(op)} or {bounds_of(op.kernel)}
            if len(own) == 1 and (bounds := own.pop()):
                caps[op.result] = bounds
        return caps

    def cap(self, tensor: str) -> float:
        """Return the bound of a clamp that a calibrated grid does by saturating, or else 0."""
        low, high = self._caps.get(tensor, (0, 0))
        return high if 0 < high < math.inf and low in (0, -high) else 0

    def may_equalise(self, tensor: str, *, as_factor: bool) -> bool:
        """Return whether products can take a step for each channel into their weights.

        Unless they are to read a copy of their own, `as_factor`, nothing else may read it.
        """
        floats, products = self._floats, self._floats.products_of(tensor)
        is_theirs = products == floats.readers[tensor] and tensor not in floats.outputs
        can_be_made = as_factor or (is_theirs and self._ends_layer(tensor))
        return bool(products) and can_be_made and all(map(self._takes_steps, products))

    def may_part(self, tensor: str) -> bool:
        """Return whether a tensor that only leaves can have a step for each channel."""
        return self._floats.only_leaves(tensor) and self._ends_layer(tensor)

    def _takes_steps(self, product: Op) -> bool:
        floats, kernel, (x, w) = self._floats, product.kernel, product.operands
        source = w
        while (maker := floats.makers.get(source)) and only_moves(maker.kernel):
            source = maker.operands[0]
        if w not in floats.fixed or (maker and isinstance(maker.kernel, Decode)):
            return False
        if isinstance(kernel, Conv):
            return kernel.groups == 1 or kernel.groups == floats.spec(x).cols == floats.spec(w).cols
        return len(floats.spec(w).shape) == 2

    def _ends_layer(self, tensor: str) -> bool:
        """Return whether a tensor comes from requantisers that have a scale for each channel."""
        floats, op = self._floats, self._floats.makers.get(tensor)
        if op and (bounds := bounds_of(op.kernel)):
            if bounds != (0, math.inf) and not self.cap(tensor):
                return False
            op = self._sole_source(op)
        if op and isinstance(op.kernel, Bias):
            if op.operands[1] not in floats.fixed or floats.not_finite(op.operands[1]):
                return False
            op = self._sole_source(op)
        if op is None or not isinstance(op.kernel, Matmul | Conv | Multiply):
            return False
        factors, cols = op.operands[1], floats.spec(tensor).cols
        return factors in floats.fixed and floats.spec(factors).cols == cols > 1

    def _sole_source(self, op: Op) -> Op | None:
        source = op.operands[0]
        return self._floats.makers.get(source) if self._floats.follower(source) else None
