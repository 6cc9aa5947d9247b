"""Finding the part of a workload that one layer pipeline can be, and making it one operation.

That part has all the products. It begins and ends at a *cut*: a tensor through which everything
passes. What lies before and after it stays on the host.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from codesign.atoms.dataflow.job import DataflowJob
from codesign.atoms.dataflow.reading import NoStage
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir import loom
from codesign.ir.folding import Call
from codesign.ir.kernels.layout import Transpose
from codesign.ir.kernels.network import Network, Node
from codesign.ir.loom import Selection
from codesign.ir.workload import Workload
from codesign.rewrites.hardware import OWN_STAGE
from codesign.schedule.plan import Plan
from codesign.search.on_cpu import software_plan
from codesign.search.staged import staged_plan


def network_of(workload: Workload) -> tuple[Plan, DataflowJob]:
    """Do what `as_network` does, for the form of a workload that suits a pipeline best.

    If that cannot stream, the form as written may. If not, its error names the user's layer.
    """
    with suppress(InputError):
        return as_network(staged_plan(workload))
    return as_network(software_plan(workload))


def as_network(plan: Plan) -> tuple[Plan, DataflowJob]:
    """Return an all-software plan in which the longest such part is one step, with its job.

    Raises `InputError` with the operation that prevents that, and the reason.
    """
    mapping = plan.mapping
    calls = [call for call in mapping.calls if not mapping.is_fixed(call)]
    products = [number for number, call in enumerate(calls) if call.kernel.macs(*call.specs)]
    if not products:
        raise InputError("it has no convolution and no matrix product")
    for call in calls[products[0] : products[-1]]:
        if len(call.results) > 1:
            raise InputError(f"{call.operation.name}: a stage has only one result")
    hosted = [number for number, call in enumerate(calls) if len(call.results) > 1]
    # A transposition outside the products is the host's, since a stream keeps its order.
    hosted += [number for number, call in enumerate(calls) if isinstance(call.kernel, Transpose)]
    first = max((at + 1 for at in hosted if at < products[0]), default=0)
    last = min((at for at in hosted if at > products[-1]), default=len(calls))
    cuts = [at for at in _cuts(mapping, calls) if first <= at <= last]
    starts = [at for at in cuts if at <= products[0]]
    ends = [at for at in cuts if at > products[-1]]
    if not (starts and ends):
        call, side = (
            (calls[products[-1]], "follows") if starts else (calls[products[0]], "leads to")
        )
        cause = f"a pipeline has one input and one output, but no single tensor {side} it"
        raise InputError(f"{call.operation.name}: {cause}")
    while True:
        part = calls[starts[0] : ends[-1]]
        network, operands = _network(mapping, part)
        specs = tuple(mapping.spec(read.tensor) for read in operands)
        try:
            job = DataflowJob(network, specs, partial(_constant, mapping, operands))
            return Plan(_replaced(mapping, part, network, operands), None), job
        except NoStage as error:
            failed = starts[0] + error.number
            starts = [at for at in starts if at > failed or failed > products[0]]
            ends = [at for at in ends if at <= failed or failed < products[-1]]
            if products[0] <= failed <= products[-1] or not (starts and ends):
                raise


def _constant(mapping: Workload, operands: Sequence[Selection], position: int) -> Array:
    return mapping.folded[operands[position].tensor]


def _cuts(mapping: Workload, calls: Sequence[Call]) -> list[int]:
    """Return the places between calls at which only one tensor is still needed."""
    last_read = {read.tensor: at for at, call in enumerate(calls) for read in call.operands}
    last_read |= dict.fromkeys(mapping.output_ids.values(), len(calls))
    needed, cuts = set(mapping.input_ids.values()), []
    for at in range(len(calls) + 1):
        needed = {tensor for tensor in needed if last_read.get(tensor, -1) >= at}
        cuts += [at] * (len(needed) == 1)
        needed.update(write.tensor for call in calls[at : at + 1] for write in call.results)
    return cuts


def _network(mapping: Workload, part: Sequence[Call]) -> tuple[Network, list[Selection]]:
    """Return some calls as a network, and its operands: first its input, and then its constants."""
    made = [call.results[0].tensor for call in part]
    reads = {
        read.tensor: read for call in part for read in call.operands if read.tensor not in made
    }
    operands = sorted(reads.values(), key=lambda read: read.tensor in mapping.fixed)
    numbers = {tensor: n for n, tensor in enumerate([*(read.tensor for read in operands), *made])}
    nodes = (
        Node(
            call.operation.name, call.kernel, tuple(numbers[read.tensor] for read in call.operands)
        )
        for call in part
    )
    return Network(tuple(nodes)), operands


def _replaced(
    mapping: Workload, part: Sequence[Call], network: Network, operands: Sequence[Selection]
) -> Workload:
    *inner, last = part
    gone = {key for call in inner for key in (call.operation.id, call.results[0].tensor)}
    placements = (call.operation.tags.get(loom.PLACEMENT, {}) for call in part)
    rewrites = dict.fromkeys(rule for each in placements for rule in each.get("rewrites", ()))
    operation = replace(
        last.operation,
        label="pipeline",
        tags={loom.PLACEMENT: {"unit": "host", "rewrites": [*rewrites, OWN_STAGE.name]}},
        kernel=network.NAME,
        params=network.params(),
        inputs=network.named_inputs(operands),
        outputs=network.named_outputs(last.results),
    )
    return mapping.with_graph(mapping.graph.changed([operation], gone))
