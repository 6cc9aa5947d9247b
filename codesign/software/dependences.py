"""Asking isl whether a change to a schedule would break a dependence, and for an instance of it."""

from typing import Any

from codesign.base.errors import InputError
from codesign.software.accesses import access, relation
from codesign.software.nest import BINDINGS, VECTOR, Nest
from codesign.software.statements import Op, Statement

_SAMPLES = 2  # every dependence shows within so many


class BrokenDependence(InputError):
    """`source` must be done before `sink`, and the change would not keep them so."""

    def __init__(self, why: str, source: str, sink: str) -> None:
        super().__init__(f"{why}: {sink} depends on {source}")
        self.source, self.sink = source, sink


def schedule_map(nest: Nest) -> Any:
    """From each point [m, n, k] to the trip of each loop in which it is done."""
    import islpy

    statement = nest.statement
    terms = {loop.name: f"{loop.step} c{depth}" for depth, loop in enumerate(nest.loops)}
    counters = [f"c{depth}" for depth in range(len(terms))]

    def total(prefix: str) -> str:
        return " + ".join(term for name, term in terms.items() if name.startswith(prefix)) or "0"

    facts = [f"{axis} = {total(axis)}" for axis in "mnk"] + [f"{c} >= 0" for c in counters]
    facts += (
        f"{total(p)} < {n if isinstance(n, int) else _SAMPLES * statement.m}"
        for p, n in nest.limits
    )
    return islpy.Map(f"{{ [m, n, k] -> [{', '.join(counters)}] : {' and '.join(facts)} }}")


def check_nest(nest: Nest) -> None:
    """Each term of a sum is added to what the terms before it left. Integers may be added in any
    order, and in vector lanes; floats may not, since their sums round."""
    import islpy

    summing = [(depth, loop) for depth, loop in enumerate(nest.loops) if loop.axis == "k"]
    if not summing:
        return
    exact, schedule = nest.statement.x.spec.dtype != "float32", schedule_map(nest)
    terms = islpy.Map("{ [m, n, k] -> [m, n, later] : later > k }")

    def refuse(pairs: Any, why: str) -> None:
        if not (broken := pairs.intersect(terms)).is_empty():
            m, n, k, _, _, later = _sample(broken)
            ends = (f"{nest.statement.name}[m={m}, n={n}, k={each}]" for each in (k, later))
            raise BrokenDependence(why, *ends)

    if not exact and len(summing) > 1:
        refuse(schedule.lex_gt_map(schedule), "that order would change how a sum of floats rounds")
    for depth, loop in summing:
        if loop.mark in BINDINGS or (loop.mark == VECTOR and not exact):
            own = schedule.project_out(islpy.dim_type.out, depth + 1, len(nest.loops) - depth - 1)
            own = own.project_out(islpy.dim_type.out, 0, depth)
            why = f"the trips of {loop.name} add to one sum, so they cannot run at once"
            refuse(own.lex_lt_map(own), why)


def fusion_fault(producer: Statement, consumer: Statement, op: Op, position: int) -> InputError:
    """Why `op` cannot take that operand straight from the producer's point."""
    import islpy

    reads = islpy.Map(relation(access(consumer, op, position)))
    # From the flat position of a result to those of the elements that it needs.
    rows = islpy.Map(f"{{ [p] -> [r] : 0 <= p - {consumer.n} r < {consumer.n} }}")
    others = islpy.Map(f"{{ [p] -> [e] : 0 <= p < {consumer.result.spec.size} and e != p }}")
    if (broken := rows.apply_range(reads).intersect(others)).is_empty():
        return InputError(f"{op.name} is not elementwise, so nothing can be fused before it")
    sink, source = _sample(broken)
    return BrokenDependence(
        "in one nest, a point has only what is made at that point",
        "{}[m={}, n={}]".format(producer.ops[-1].name, *divmod(source, producer.n)),
        "{}[m={}, n={}]".format(op.name, *divmod(sink, consumer.n)),
    )


def _sample(pairs: Any) -> list[int]:
    import islpy

    point = pairs.wrap().lexmin().sample_point()
    count = pairs.dim(islpy.dim_type.in_) + pairs.dim(islpy.dim_type.out)
    return [point.get_coordinate_val(islpy.dim_type.set, i).to_python() for i in range(count)]
