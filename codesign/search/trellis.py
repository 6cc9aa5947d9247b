"""Every extraction of a value graph, as the paths through an acyclic graph of states.

Values are decided last to first. All that matters to the undecided ones is which values are
still owed, and whether the accelerator must already be running; extractions that agree on that
merge into one state. So a shared value is paid once, the best path is the best extraction, and
the graph narrows by itself wherever a single value is owed.

A rearrangement that only tiled atoms read need not be carried out: it can be a view. So a state
also says which of the values that are owed must be real.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from codesign.hardware.job import Job
from codesign.ir.kernels.arithmetic import Clamp, Relu
from codesign.ir.kernels.fused import stages_of
from codesign.ir.kernels.layout import Concat, Slice
from codesign.ir.kernels.quantized import Lookup
from codesign.search.estimate import OFF_CHIP, Context, Pieces
from codesign.search.neighbours import is_side_work, neighbouring_products
from codesign.search.terms import KernelClass
from codesign.search.values import Option, Value, ValueGraph

MAX_STATES = 512  # that wait for one value


class Decision(NamedTuple):
    option: Option
    context: Context | None = None  # None unless it runs on the accelerator
    is_view: bool = False


class Work(NamedTuple):
    """What a move pays for: nothing, a call on the host, one on an atom in some context, or the
    loads that a view adds. `beside` has the work that a call can overlap, and what share of it."""

    call: KernelClass | None
    context: Context | None
    pieces: Pieces | None = None
    beside: tuple[tuple["Work", float], ...] = ()


class Trellis(NamedTuple):
    """Plain data, for a worker. A move is (state, next state, position in `works`). All moves into
    a state come before those out of it. Paths lead from state 0 to `GOAL`."""

    moves: list[tuple[int, int, int]]
    works: list[Work]
    exact: bool


GOAL = 1
_OWN_LAUNCH = Context(True, True, (), OFF_CHIP, True)

# The values that are owed, each as twice its position, and as one more too if a view will not do;
# whether the next step is on the accelerator and does not start it; and whether the accelerator is
# still to be used.
_State: TypeAlias = tuple[frozenset[int], bool, bool]
Decisions: TypeAlias = list[tuple[Value, Decision]]  # what each move decides
# It gives a number for each atom that can run a call, told whether the weights are constant.
Takes: TypeAlias = Callable[[KernelClass, bool], frozenset[int]]


def trellis_of(graph: ValueGraph, takes: Takes, *, must_offload: bool) -> tuple[Trellis, Decisions]:
    """Return the trellis, and what its moves decide. `takes` says which atoms can run a call."""
    order = [value for value in graph.order if _costly(value)]
    position = {value: number for number, value in enumerate(order)}
    outputs, neighbours = set(graph.outputs.values()), neighbouring_products(graph)

    viewable = {value for value in order if any(option.runs for option in value.options)}

    def owed_by(values: Iterable[Value], *, real: bool) -> frozenset[int]:
        return frozenset(
            2 * position[value] + odd
            for value in values
            if value in position
            for odd in range(1 + (real and value in viewable))
        )

    # Every path owes every output, so a state lists only the next one. There may be thousands.
    listed = [owed_by([value], real=True) for value in order if value in outputs]
    *earlier, last = [frozenset[int](), *listed]
    next_output = dict(zip(filter(outputs.__contains__, order), earlier, strict=True))
    first, goal = (last, False, must_offload), (frozenset[int](), False, False)
    numbers: dict[_State, int] = {goal: GOAL, first: 0}
    waiting = defaultdict[int, list[_State]](list, {max(first[0], default=-1) // 2: [first]})
    works: dict[Work, int] = {}
    moves, decisions, exact = [], [], True
    for number, value in reversed(list(enumerate(order))):
        states, paid = waiting.pop(number, []), {2 * number, 2 * number + 1}
        if len(states) > MAX_STATES:
            states, exact = sorted(states, key=lambda state: len(state[0]))[:MAX_STATES], False
        for option in _worth_trying(value) if states else ():
            children = [child for child in option.children if child not in outputs]
            needed = [
                owed_by(children, real=real).union(next_output.get(value, ()))
                for real in (False, True)
            ]
            ways = [
                list(_ways(value, option, outputs, takes, running)) for running in (False, True)
            ]
            if is_side_work(option) and value in neighbours:
                beside = tuple(_usual_work(*each, outputs) for each in neighbours[value])
                ways = [[(_beside(work, beside), more) for work, more in own] for own in ways]
            for state in states:
                others, must_be_real = state[0] - paid, 2 * number + 1 in state[0]
                for work, running in ways[state[1]]:
                    if work.pieces and must_be_real:
                        continue
                    takes_views = work.pieces or work.context not in (None, _OWN_LAUNCH)
                    owed = others | needed[not takes_views]
                    target = owed, running, state[2] and work.context is None
                    if target not in numbers:
                        numbers[target] = len(numbers)
                        waiting[max(owed, default=-1) // 2].append(target)
                    moves.append(
                        (numbers[state], numbers[target], works.setdefault(work, len(works)))
                    )
                    decisions.append((value, Decision(option, work.context, bool(work.pieces))))
    if first == goal:
        return Trellis([(0, GOAL, 0)], [Work(None, None)], True), []
    useful, kept = {GOAL}, []
    for number, (source, reached, _) in reversed(list(enumerate(moves))):
        if reached in useful:
            useful.add(source)
            kept.append(number)
    kept.reverse()
    return Trellis([moves[i] for i in kept], list(works), exact), [decisions[i] for i in kept]


def decided_by(path: Sequence[int], decisions: Decisions) -> dict[Value, Decision]:
    """Return what a path decides. A workload that needs no work has a move that decides nothing."""
    return dict(map(decisions.__getitem__, path)) if decisions else {}


def _worth_trying(value: Value) -> list[Option]:
    """Return a value's options, but for merges that could take in the next stage as well."""

    def merge(option: Option) -> object:
        whole = option.children[0].options[0] if option.part is not None else None
        return whole and (option.part, whole.widths, whole.operands[:2])

    longer = set(map(merge, value.follower.options if value.follower else ()))
    return [each for each in value.options if each.part is None or merge(each) not in longer]


def _ways(
    value: Value, option: Option, outputs: set[Value], takes: Takes, running: bool
) -> Iterator[tuple[Work, bool]]:
    """Yield each way to pay for an option, and whether the accelerator must already be running."""
    call = option.call
    if call is None or call.is_view:
        yield Work(None, None), running
        return
    if call.pipeline_job:
        if not (running or value.only_biased) and takes(call, True):
            yield Work(call, _OWN_LAUNCH), False
        return
    if option.runs:
        in_place = isinstance(call.kernel, Slice | Concat) and value.bytes_needed < OFF_CHIP
        yield (
            Work(None, None, Pieces.of(option.runs, call.specs[0], value.read_once, in_place)),
            running,
        )
    if not running:
        yield Work(None if _converts(value, call) else call, None), False
    # Every epilogue adds a bias for nothing, so an atom that takes the product takes both.
    if not value.only_biased and (job := call.job):
        context = _context(value, option, job, outputs)
        able = takes(call, context.constant_weights)
        if any(takes(each, context.constant_weights) >= able for each in _longer(value, option)):
            return
        for opens in (False, True) if able else ():
            yield Work(call, context._replace(opens=opens, closes=not running)), not opens


def _usual_work(
    value: Value, option: Option, share: float, outputs: set[Value]
) -> tuple[Work, float]:
    assert option.call and option.call.job
    return Work(option.call, _context(value, option, option.call.job, outputs)), share


def _beside(work: Work, beside: tuple[tuple[Work, float], ...]) -> Work:
    """Return the work with its neighbours, unless it is on the host or alone in its launch."""
    is_alone = work.context is None or (work.context.opens and work.context.closes)
    return work if is_alone else work._replace(beside=beside)


def _longer(value: Value, option: Option) -> Iterator[KernelClass]:
    """Yield the option's call with one more stage, if that is free and its only reader.

    An atom that can take the longer call is never better off with the shorter.
    """
    assert option.call is not None
    stages = stages_of(option.call.kernel)
    for other in value.follower.options if value.follower and not option.widths else ():
        if other.call and other.operands[: len(option.operands)] == option.operands:
            *before, last = stages_of(other.call.kernel)
            is_free = isinstance(last, Clamp | Relu | Lookup)
            if is_free and tuple(before) == stages and other.call.family == option.call.family:
                yield other.call


def _converts(value: Value, call: KernelClass) -> bool:
    """Return whether the host does the call as part of a conversion, outside the latency."""
    return type(call.kernel) is type(value.conversion)


def _context(value: Value, option: Option, job: Job, outputs: set[Value]) -> Context:
    read = [option.operands[operand.position][0] for operand in job.activations]
    # One tensor cannot lie in both banks, as it would have to as its own residual.
    doubled = job.epilogue.residual and read[0] is read[-1]
    needs = tuple(each.bytes_needed if _costly(each) and not doubled else OFF_CHIP for each in read)
    leaves = value in outputs or option.widths
    constant = not job.weights or all(w.fixed for w in option.operands[job.weights.position])
    return Context(False, False, needs, OFF_CHIP if leaves else value.bytes_needed, constant)


def _costly(value: Value) -> bool:
    return not value.fixed and not value.given
