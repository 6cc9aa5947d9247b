"""Unrolling recurrent layers. Each step becomes ordinary operations, and the weights are shared."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from codesign.frontends.algebra import Algebra, Value
from codesign.ir.kernels.arithmetic import Clamp
from codesign.ir.kernels.base import require

MAX_STEPS = 2048  # of all the recurrent layers of a model

# What one step hands to the next. Its first part is the step's output.
State: TypeAlias = tuple[Value, ...]
Activation: TypeAlias = Callable[[Value], Value]


def unroll(
    g: Algebra,
    step: Callable[[list[Value], State], State],
    sequences: Sequence[Value],
    state: State,
    *,
    backwards: bool = False,
) -> tuple[Value, State]:
    """Return the outputs of all steps, stacked along a first axis of time, and the last state.

    `sequences` have that axis too. `step` is given the slice of each for its time, and the state.
    """
    times, label = range(sequences[0].shape[0]), g.draft.label
    g.unrolled += len(times)
    require(
        g.unrolled <= MAX_STEPS,
        f"its {len(times):,} steps take the model over the limit of {MAX_STEPS:,} unrolled steps",
    )
    outputs = {}
    for time in reversed(times) if backwards else times:
        g.draft.label = f"{label}_step{time}"
        slices = [g.take_along(x, 0, range(time, time + 1)) for x in sequences]
        state = step([g.reshape(x, x.shape[1:]) for x in slices], state)
        outputs[time] = g.reshape(state[0], (1, *state[0].shape))
    g.draft.label = label
    return g.concat([outputs[time] for time in times], 0), state


def clipped(g: Algebra, x: Value, bound: float) -> Value:
    """Return `x` held within plus and minus a bound, unless that is 0."""
    return g.map(Clamp(-bound, bound), x) if bound > 0 else x


class LstmCell(NamedTuple):
    """One step of a float LSTM. Its gates are "input", "forget", "cell" and "output".

    Without an input gate or a forget gate, that one is one less the other.
    """

    g: Algebra
    weights: dict[str, Value]  # by gate, of the last output: `[outputs, cells]`
    peepholes: dict[str, Value]
    activations: Sequence[Activation]  # of the three gates, of the cell's input, and of its output
    cell_clip: float = 0

    def step(self, terms: list[Value], state: State) -> State:
        """`terms` are the input's part of each gate's sum, in the order of `weights`."""
        g, (hidden, cell), (squash, entering, leaving) = self.g, state, self.activations
        sums = {
            gate: g.add(term, g.matmul(hidden, w))
            for (gate, w), term in zip(self.weights.items(), terms, strict=True)
        }

        def opened(gate: str, seen: Value) -> Value:
            peephole = self.peepholes.get(gate)
            return squash(g.add(sums[gate], g.multiply(seen, peephole)) if peephole else sums[gate])

        gates = {gate: opened(gate, cell) for gate in ("input", "forget") if gate in sums}
        kept = gates.get("forget") or g.binary("subtract", 1, gates["input"])
        taken = gates.get("input") or g.binary("subtract", 1, gates["forget"])
        cell = g.add(g.multiply(kept, cell), g.multiply(taken, entering(sums["cell"])))
        cell = clipped(g, cell, self.cell_clip)
        return g.multiply(opened("output", cell), leaving(cell)), cell
