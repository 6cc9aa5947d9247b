"""The best extraction for every hardware set at once.

Values are decided last to first. All that matters to the undecided ones is which values are
still owed, and whether the accelerator must already be running; extractions that agree on that
merge into one state, which keeps the best cost for each set. So a shared value is paid once, the
result is exact, and the graph falls apart by itself wherever a single value is owed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.extract.costs import Costs
from codesign.extract.estimate import NEVER, OFF_CHIP, Context
from codesign.extract.values import Option, Value, ValueGraph
from codesign.machine.job import Job

MAX_STATES = 512


class Decision(NamedTuple):
    option: Option
    context: Context | None = None  # None unless it runs on the accelerator


class _State(NamedTuple):
    owed: frozenset[Value]
    running: bool  # the next step is on the accelerator, and does not start it
    offloaded: bool


class _Move(NamedTuple):
    source: _State
    decision: Decision | None  # None if the value is not needed


class Search:
    """Each set must use its accelerator; with `offload` false, none may."""

    def __init__(
        self, graph: ValueGraph, costs: Costs, sets: Array, *, offload: bool = True
    ) -> None:
        self._graph, self._costs, self._sets, self._offload = graph, costs, sets, offload
        self._outputs = set(graph.outputs.values())
        self._goal = _State(frozenset(), running=False, offloaded=offload)
        self._cells = costs.cells(sets) if offload else []
        self.exact = True

    def costs(self) -> Array:
        """The best cost vector, by column and set."""
        return self._run(None)

    def decisions(self) -> list[dict[Value, Decision]]:
        """For each set, how its best extraction computes each value that is not free."""
        history: list[tuple[Value, dict[_State, tuple[list[_Move], Array]]]] = []
        self._run(history)
        found: list[dict[Value, Decision]] = [{} for _ in self._sets]
        for position, decided in enumerate(found):
            state = self._goal
            for value, arrivals in reversed(history):
                moves, taken = arrivals[state]
                state, decision = moves[taken[position]]
                if decision:
                    decided[value] = decision
        return found

    def _run(
        self, history: list[tuple[Value, dict[_State, tuple[list[_Move], Array]]]] | None
    ) -> Array:
        score = self._costs.score
        nothing = np.zeros((len(self._costs.columns), len(self._sets)))
        states = {_State(_owed(self._outputs), False, False): nothing}
        for value in filter(_costly, reversed(self._graph.order)):
            best: dict[_State, Array] = {}
            arrivals: dict[_State, tuple[list[_Move], Array]] = {}
            self._step_costs: dict[tuple[str, Context], Array | None] = {}
            for state, so_far in states.items():
                for target, decision, step in self._moves(value, state):
                    cost = so_far if decision is None else so_far + step
                    if target not in best:
                        best[target] = cost
                        arrivals[target] = (
                            [],
                            np.zeros(len(self._sets) * (history is not None), int),
                        )
                    elif history is None and len(cost) == 1:
                        best[target] = np.minimum(cost, best[target])
                    else:
                        better = score(cost) < score(best[target])
                        best[target] = np.where(better, cost, best[target])
                        if history is not None:
                            arrivals[target][1][better] = len(arrivals[target][0])
                    arrivals[target][0].append(_Move(state, decision))
            states = self._limited(best)
            if history is not None:
                history.append((value, arrivals))
        return states.get(self._goal, nothing + NEVER)

    def _limited(self, states: dict[_State, Array]) -> dict[_State, Array]:
        """Past the limit, keep the states that owe least. Costs play no part in that, so a second
        run on fewer sets keeps the same ones."""
        if len(states) <= MAX_STATES:
            return states
        self.exact = False
        kept = sorted(states, key=lambda state: len(state.owed))[:MAX_STATES]
        return {state: states[state] for state in kept}

    def _moves(
        self, value: Value, state: _State
    ) -> Iterator[tuple[_State, Decision | None, Array | float]]:
        if value not in state.owed:
            yield state, None, 0.0
            return
        for option in value.options:
            owed = state.owed - {value} | _owed(option.children)
            call = option.call
            if call is None or call.is_view:
                yield state._replace(owed=owed), Decision(option), self._costs.of_nothing
                continue
            if not state.running:
                yield state._replace(owed=owed), Decision(option), self._costs.on_host(call)
            # Every epilogue adds a bias for nothing, so an atom that takes the product takes both.
            if self._offload and not value.only_biased and (job := call.job):
                for opens in (False, True):
                    context = self._context(value, option, job)._replace(
                        opens=opens, closes=not state.running
                    )
                    if (key := (call.key, context)) not in self._step_costs:
                        self._step_costs[key] = self._costs.on_atoms(call, context, self._cells)
                    if (cost := self._step_costs[key]) is not None:
                        yield _State(owed, not opens, True), Decision(option, context), cost

    def _context(self, value: Value, option: Option, job: Job) -> Context:
        read = [option.operands[operand.position][0] for operand in job.activations]
        # One tensor cannot lie in both banks, as it would have to as its own residual.
        doubled = job.epilogue.residual and read[0] is read[-1]
        rooms = tuple(each.room if _costly(each) and not doubled else OFF_CHIP for each in read)
        leaves = value in self._outputs or option.widths
        constant = not job.weights or all(w.fixed for w in option.operands[job.weights.position])
        return Context(False, False, rooms, OFF_CHIP if leaves else value.room, constant)


def _costly(value: Value) -> bool:
    return not value.fixed and not value.given


def _owed(values: set[Value] | list[Value]) -> frozenset[Value]:
    return frozenset(filter(_costly, values))
