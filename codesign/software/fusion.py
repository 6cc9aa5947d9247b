"""Joining statements, so that a result goes to its reader without being stored."""

from collections.abc import Sequence

from codesign.base.errors import InputError
from codesign.schedule.plan import Plan
from codesign.software.dependences import BrokenDependence, fusion_fault
from codesign.software.statements import Statement, operations, readers_of
from codesign.software.views import through_views

MAX_FUSED = 32


class Fusion:
    def __init__(self, plan: Plan) -> None:
        self.ops = list(operations(plan))
        self._readers, self._outputs = readers_of(self.ops), set(plan.outputs.values())

    def joined(self, producer: Statement, consumer: Statement) -> Statement:
        """It runs where the consumer did."""
        made, reads = producer.ops[-1], self._readers[producer.result.id]
        if not any(op in consumer.ops for op, _ in reads):
            raise InputError(f"{consumer.name} does not read the result of {made.name}")
        if made.result.id in self._outputs:
            raise BrokenDependence("a fused result is not stored", made.name, "an output")
        for op, position in reads:
            if op not in consumer.ops:
                raise BrokenDependence("a fused result is not stored", made.name, op.name)
            if not op.is_pointwise(position):
                raise fusion_fault(producer, consumer, op, position)
        if problem := _misfit(producer, consumer):
            raise InputError(problem)
        return _joined(producer, consumer)

    def greediest(self) -> list[Statement]:
        """Each operation takes in what it can of the statements before it, the latest first."""
        made: dict[str, Statement] = {}  # by result, in running order
        position = {op.result.id: number for number, op in enumerate(self.ops)}
        for op in self.ops:
            statement = Statement((op,))
            while fusable := [
                each.id
                for each in statement.inputs
                if each.id in made and self._is_fusable(made[each.id], statement)
            ]:
                statement = _joined(made.pop(max(fusable, key=position.__getitem__)), statement)
            made[op.result.id] = statement
        makers = {op.result.id: op for op in self.ops}
        return self._needed([through_views(each, makers) for each in made.values()])

    def _needed(self, statements: Sequence[Statement]) -> list[Statement]:
        """Return the statements, less each view that all its readers read through."""
        views = {op for statement in statements for op in statement.views}
        kept, read = list[Statement](), set(self._outputs)
        for statement in reversed(statements):
            if statement.result.id in read or statement.ops[-1] not in views:
                kept.append(statement)
                read.update(each.id for each in statement.inputs)
        return kept[::-1]

    def _is_fusable(self, producer: Statement, consumer: Statement) -> bool:
        reads = self._readers[producer.result.id]
        local = all(op in consumer.ops and op.is_pointwise(position) for op, position in reads)
        return local and producer.result.id not in self._outputs and not _misfit(producer, consumer)


def _misfit(producer: Statement, consumer: Statement) -> str | None:
    if producer.head and consumer.head:
        return f"{producer.name} and {consumer.name} each need loops of their own"
    if producer.needs_python:
        return f"{producer.name} runs in Python, so nothing can be fused with it"
    if len(producer.ops + consumer.ops) > MAX_FUSED:
        return f"a nest holds at most {MAX_FUSED} operations"
    return None


def _joined(producer: Statement, consumer: Statement) -> Statement:
    lead = bool(consumer.head)
    ops = *consumer.ops[:lead], *producer.ops, *consumer.ops[lead:]
    return Statement(ops, producer.views + consumer.views)
