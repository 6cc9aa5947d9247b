"""A plan's buffers as the Buffer nodes of the accelerator dialect, and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from codesign.hardware.memory import ACTIVATIONS, Scratchpads
from codesign.ir import loom
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.loom import Node
from codesign.ir.order import step_of
from codesign.schedule.buffers import RESULT, Span, read_together, streamed_bytes
from codesign.schedule.plan import AtomStep, Plan
from codesign.schedule.residency import Allocation, Allocator, allocate, last_reads

_WHOLE, _RESULT_BLOCKS, _OPERAND_BLOCKS = "result", "result blocks", "operand blocks"


def buffer_bodies(plan: Plan, memory_id: str) -> Iterator[dict[str, Any]]:
    """Yield the body of a Buffer node for each of the plan's buffers. Steps count from 0."""
    numbers = {step.operation: number for number, step in enumerate(plan.steps)}

    def body(span: Span, step: AtomStep, last: AtomStep, holds: str) -> dict[str, Any]:
        place = {"memoryId": memory_id, "bank": span.bank, "address": span.address}
        live = {"start": numbers[step.operation], "end": numbers[last.operation] + 1}
        return place | {
            "bytes": span.size,
            "live": live,
            "operationId": step.operation,
            "holds": holds,
        }

    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        assert plan.hardware is not None
        allocation = allocate(steps, plan.hardware.scratchpads)
        last_read = last_reads(steps)
        for step, slots in zip(steps, allocation.slots, strict=True):
            if span := allocation.resident.get(step.results[0]):
                yield body(span, step, steps[last_read[step.results[0]]], _WHOLE)
            for position, span in slots.items():
                if position == RESULT:
                    yield body(span, step, step, _RESULT_BLOCKS)
                else:
                    yield body(span, step, step, _OPERAND_BLOCKS) | {"operand": position}


def allocator_of(plan: Plan) -> Allocator:
    """Return what places the plan's buffers: its Buffer nodes, if any, or else `allocate`."""
    graph = plan.untagged.graph
    if not graph.of_type(loom.MACHINE):
        return allocate
    owned = defaultdict(list)
    for buffer in graph.of_type(loom.BUFFER):
        owned[buffer.body()["operationId"].lower()].append(buffer)
    return partial(_stored, plan, owned)


def _stored(
    plan: Plan, owned: dict[str, list[Node]], steps: Sequence[AtomStep], scratchpads: Scratchpads
) -> Allocation:
    """Return the allocation that the nodes describe, or raise unless it suits the steps."""
    nodes, allocation, last_read = plan.mapping.graph.nodes, Allocation(), last_reads(steps)

    def require(holds: object, summary: str, *where: Node) -> None:
        if not holds:
            raise InvalidGraph(plan.mapping.name, [Issue(summary, list(map(Context.of, where)))])

    for index, step in enumerate(steps):
        operation, result, slots = nodes[step.operation], step.results[0], {}
        streamed = streamed_bytes(step)
        for buffer in owned[step.operation]:
            body = buffer.body()
            span = Span(*(int(body[key]) for key in ("bank", "address", "bytes")))
            shared = nodes[body["memoryId"].lower()].body()["name"] == ACTIVATIONS
            require(shared, f"A buffer must lie in the {ACTIVATIONS}", buffer)
            position = body.get("operand") if body["holds"] == _OPERAND_BLOCKS else RESULT
            require(position in streamed, f"{step.name} streams no operand {position}", buffer)
            require(position not in slots, f"{step.name} has two buffers for one tensor", buffer)
            slots[position] = span
            if body["holds"] != _WHOLE:
                size = streamed[position]
                require(span.size == size, f"These blocks take {size:,} bytes", buffer)
                continue
            reader, size = steps[max(last_read.get(result, 0), index)], step.result_specs[0].bytes
            require(len(step.results) == 1, "Only a single result can stay on chip", buffer)
            require(span.size == size, f"The result of {step.name} takes {size:,} bytes", buffer)
            lasts = body["live"]["end"] > step_of(nodes[reader.operation])
            require(lasts, f"The buffer is no longer live when {reader.name} reads it", buffer)
            allocation.resident[result] = span
        held = slots | {
            position: allocation.resident[tensor]
            for position, tensor in enumerate(step.operands)
            if tensor in allocation.resident
        }
        require(held.keys() >= streamed.keys(), f"{step.name} lacks a buffer", operation)
        if read_together(step):
            apart = held[0].bank != held[step.job.activations[-1].position].bank
            require(apart, "An operand and its residual must lie in different banks", operation)
        if result in allocation.resident:
            del slots[RESULT]
        allocation.slots.append(slots)
    return allocation
