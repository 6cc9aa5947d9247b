"""Choosing among the forms of index notation for the compiled backends, which have no target."""

import math

from codesign.ir.expand import expanded
from codesign.ir.kernels.indexed import Einsum, Recode
from codesign.ir.kernels.network import Network
from codesign.ir.workload import Workload
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.schedule.plan import Plan
from codesign.search.lower import Lowering
from codesign.search.trellis import Decision
from codesign.search.values import Option, Value, ValueGraph

_VECTOR_SHARE = 0.25  # of a step, that one of a dense innermost loop takes


def software_plan(workload: Workload) -> Plan:
    """Return the workload as written, all on the host, with index notation in its quickest form."""
    graph = ValueGraph(saturate(Source(expanded(workload)), rules=()))
    return Plan(Lowering(graph)(_quickest_on_cpu(graph), {}), None)


def in_software(plan: Plan) -> Plan:
    """Return the plan that software runs for a design. A layer pipeline's is layer by layer."""
    has_network = any(isinstance(step.kernel, Network) for step in plan.steps)
    return software_plan(plan.mapping) if has_network else plan


def _quickest_on_cpu(graph: ValueGraph) -> dict[Value, Decision]:
    if not graph.source.equal:
        return {}
    steps: dict[Value, float] = {}
    decisions = {}
    for value in graph.order:
        costs = [_steps(each) + sum(steps[c] for c in each.children) for each in value.options]
        steps[value] = min(costs)
        decisions[value] = Decision(value.options[costs.index(steps[value])])
    return decisions


def _steps(option: Option) -> float:
    """Return about how many loop steps an option takes, apart from those of its operands."""
    if (call := option.call) is None or call.is_view:
        return 0
    if isinstance(call.kernel, Einsum):
        work = call.kernel.work(call.specs)
        return (
            math.inf if call.pipeline_job else work.steps - (1 - _VECTOR_SHARE) * work.dense_steps
        )
    # What a rewrite made dense would stay so, however few entries another sample had.
    return 1 if isinstance(call.kernel, Recode) else math.inf if option.rewrites else 0
