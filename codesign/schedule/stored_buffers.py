"""A plan's buffers as the Buffer nodes of the accelerator dialect, and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from codesign.hardware.accelerator import Hardware
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir import loom
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.loom import Node
from codesign.ir.order import step_of
from codesign.schedule.allocation import Allocation, Allocator, Uses, allocate
from codesign.schedule.buffers import RESULT, Span, streamed_bytes
from codesign.schedule.groups import in_groups
from codesign.schedule.homes import Joint, joints_of
from codesign.schedule.plan import Plan
from codesign.schedule.steps import AtomStep, ViewStep

# A joint buffer is the whole result of its concatenation, which is a view.
_WHOLE, _ROLLING = "result", "result bands"
_RESULT_BLOCKS, _OPERAND_BLOCKS = "result blocks", "operand blocks"


def buffer_bodies(plan: Plan, memory_id: str) -> Iterator[dict[str, Any]]:
    """Yield the body of a Buffer node for each of the plan's buffers. Steps count from 0."""
    numbers = {step.operation: number for number, step in enumerate(plan.steps)}
    makers = {step.results[0]: step.operation for step in plan.steps}

    def body(span: Span, operation: str, users: Sequence[int], holds: str) -> dict[str, Any]:
        place = {"memoryId": memory_id, "bank": span.bank, "address": span.address}
        steps = [*users, numbers[operation]]
        live = {"start": min(steps), "end": max(steps) + 1}
        return place | {"bytes": span.size, "live": live, "operationId": operation, "holds": holds}

    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        assert plan.hardware is not None
        allocation, users = allocate(steps, plan.hardware), defaultdict[str, list[int]](list)
        # The steps of a group work at the same time, so a buffer of one is live in all.
        during = [[numbers[steps[i].operation] for i in g] for g in in_groups(steps) for _ in g]
        for homes, together in zip(allocation.homes, during, strict=True):
            for home in filter(None, homes):
                users[home.buffer] += together
        for step, homes, slots, together in zip(
            steps, allocation.homes, allocation.slots, during, strict=True
        ):
            if homes[-1] and (name := homes[-1].buffer) in users:
                holds = _ROLLING if name in allocation.rolling else _WHOLE
                yield body(allocation.resident[name], makers[name], users.pop(name), holds)
            for position, span in slots.items():
                if position == RESULT:
                    yield body(span, step.operation, together, _RESULT_BLOCKS)
                else:
                    yield body(span, step.operation, together, _OPERAND_BLOCKS) | {
                        "operand": position
                    }


def allocator_of(plan: Plan) -> Allocator:
    """Return what places the plan's buffers: its Buffer nodes, if any, or else `allocate`."""
    graph = plan.untagged.graph
    if not graph.of_type(loom.MACHINE):
        return allocate
    owned = defaultdict(list)
    for buffer in graph.of_type(loom.BUFFER):
        owned[buffer.body()["operationId"].lower()].append(buffer)
    return lambda steps, hardware: _Stored(plan, owned, steps, hardware).allocation()


class _Stored:
    """Reads the allocation of one launch from its Buffer nodes, and raises unless it suits."""

    def __init__(
        self,
        plan: Plan,
        owned: dict[str, list[Node]],
        steps: Sequence[AtomStep],
        hardware: Hardware,
    ) -> None:
        self._plan, self._owned, self._steps = plan, owned, steps
        self._nodes = plan.mapping.graph.nodes
        possible, joints = joints_of(steps, hardware), dict[str, Joint]()
        self._resident: dict[str, Node] = {}
        for step in (*steps, *(s for s in plan.steps if isinstance(s, ViewStep))):
            result, is_view = step.results[0], isinstance(step, ViewStep)
            for buffer in owned[step.operation] if not is_view or result in possible else ():
                if buffer.body()["holds"] in (_WHOLE, _ROLLING):
                    self._require(
                        len(step.results) == 1, "Only a single result can stay on chip", buffer
                    )
                    once = self._resident.setdefault(result, buffer) is buffer
                    self._require(once, f"{step.name} has two buffers for one tensor", buffer)
                    joints |= {result: possible[result]} if is_view else {}
        self._uses = Uses(steps, hardware, joints)

    def _require(self, holds: object, summary: str, *where: Node) -> None:
        if not holds:
            issue = Issue(summary, list(map(Context.of, where)))
            raise InvalidGraph(self._plan.mapping.name, [issue])

    def _span(self, buffer: Node, size: int, what: str) -> Span:
        body = buffer.body()
        shared = self._nodes[body["memoryId"].lower()].body()["name"] == ACTIVATIONS
        self._require(shared, f"A buffer must lie in the {ACTIVATIONS}", buffer)
        self._require(body["bytes"] == size, f"{what} {size:,} bytes", buffer)
        return Span(*(int(body[key]) for key in ("bank", "address", "bytes")))

    def allocation(self) -> Allocation:
        uses, found = self._uses, Allocation()
        for name, buffer in self._resident.items():
            rolls = buffer.body()["holds"] == _ROLLING
            self._require(name in uses.rings or not rolls, "No step of its group reads it", buffer)
            found.rolling |= {name} if rolls else set()
            what = f"The result of {self._nodes[buffer.body()['operationId'].lower()].name} takes"
            found.resident[name] = self._span(
                buffer, (uses.rings if rolls else uses.sizes)[name], what
            )
        for name in uses.rings.keys() - found.resident.keys():
            maker = next(step for step in self._steps if name in step.results)
            self._require(False, f"{maker.name} lacks a buffer", self._nodes[maker.operation])
        whole = {name: span for name, span in found.resident.items() if name not in found.rolling}
        for number, group in enumerate(uses.groups):
            for index in group:
                found.homes.append(uses.homes_of(index, number, whole))
                self._add_step(found, self._steps[index], group)
        return found

    def _add_step(self, found: Allocation, step: AtomStep, group: range) -> None:
        """Add a step's slots, and check all the buffers that it uses."""
        operation, streamed = self._nodes[step.operation], streamed_bytes(step)
        homes = zip(streamed, found.homes[-1], strict=True)
        buffers = {position: self._resident[home.buffer] for position, home in homes if home}
        slots = {}
        for buffer in self._owned[step.operation]:
            if (holds := buffer.body()["holds"]) in (_RESULT_BLOCKS, _OPERAND_BLOCKS):
                position = buffer.body().get("operand") if holds == _OPERAND_BLOCKS else RESULT
                self._require(
                    position in streamed, f"{step.name} streams no operand {position}", buffer
                )
                once = position not in slots and (position != RESULT or RESULT not in buffers)
                self._require(once, f"{step.name} has two buffers for one tensor", buffer)
                slots[position] = self._span(buffer, streamed[position], "These blocks take")
                buffers.setdefault(position, buffer)
        self._require(buffers.keys() == streamed.keys(), f"{step.name} lacks a buffer", operation)
        first, last = (
            step_of(self._nodes[self._steps[i].operation]) for i in (group[0], group[-1])
        )
        for buffer in buffers.values():
            live = buffer.body()["live"]
            self._require(
                live["start"] <= first, f"The buffer is not yet live for {step.name}", buffer
            )
            lasts = f"The buffer is no longer live when {step.name} reads it"
            self._require(live["end"] > last, lasts, buffer)
        if step.job.epilogue.residual:
            x, y = (buffers[view.position].body()["bank"] for view in step.job.activations)
            self._require(
                x != y, "An operand and its residual must lie in different banks", operation
            )
        found.slots.append(slots)
