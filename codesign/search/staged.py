"""The form of a workload that suits a layer pipeline, as the e-graph gives it.

One rule offers each kernel a stage of its own, where a stage has that kernel. The layout rules that
can help a pipeline add other forms: a slice of a product is a smaller product, say, and a large
maximum is two passes. Of those, the form with the fewest operations that have no stage wins, and
then the one with the least work.
"""

from codesign.atoms.dataflow.reading import has_stage
from codesign.ir.expand import expanded
from codesign.ir.kernels.windows import Pool
from codesign.ir.workload import Workload
from codesign.rewrites.hardware import OWN_STAGE
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.schedule.plan import Plan
from codesign.search.lower import Lowering
from codesign.search.trellis import Decision
from codesign.search.values import Option, Value, ValueGraph


def staged_graph(workload: Workload) -> ValueGraph:
    """Return the choices that a pipeline has for a workload."""
    source = Source(expanded(workload), (), [rule for rule in LAYOUT_RULES if rule.suits_streams])
    staged = [
        (number,)
        for number, origin in enumerate(source.origins)
        if origin.kernel
        and not origin.fixed
        and has_stage(
            origin.kernel, origin.specs, [source.origins[n].fixed for n in origin.operands]
        )
    ]
    return ValueGraph(saturate(source, [OWN_STAGE], {"has-stage": staged}))


def staged_plan(workload: Workload) -> Plan:
    """Return an all-software plan of the form that suits a pipeline best."""
    graph, costs, decisions = staged_graph(workload), dict[Value, tuple[int, int]](), {}
    for value in graph.order:
        totals = []
        for option in value.options:
            parts = [(0, 0) if value.fixed else _cost(option), *map(costs.get, option.children)]
            unstaged, work = map(sum, zip(*parts, strict=True))
            totals.append((unstaged, work, len(option.rewrites)))
        best = min(totals)
        costs[value], decisions[value] = best[:2], Decision(value.options[totals.index(best)])
    return Plan(Lowering(graph)(decisions, {}), None)


def _cost(option: Option) -> tuple[int, int]:
    """Return 1 if an option has no stage, and the terms that it reduces."""
    if (call := option.call) is None or call.is_view:
        return 0, 0
    count = call.kernel.elements if isinstance(call.kernel, Pool) else call.kernel.macs
    return int(not option.is_own_stage), count(*call.specs)
