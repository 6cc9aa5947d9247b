"""A design as a loom graph in the accelerator dialect, and such a graph as a design."""

from dataclasses import replace
from typing import Any

from codesign.atoms import stored_kinds
from codesign.base.errors import InputError
from codesign.base.table import Table
from codesign.base.version import GENERATOR
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.target import Target
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir import loom
from codesign.ir.batching import MAX_BATCH
from codesign.ir.dialects import ACCELERATOR, checked
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.loom import Node, Other
from codesign.ir.order import step_of
from codesign.ir.sharding import sharded
from codesign.ir.sparse.tags import default_data
from codesign.ir.workload import Workload
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, VIEW, AtomStep, ViewStep
from codesign.schedule.stored_buffers import allocator_of, buffer_bodies


def is_placed(workload: Workload) -> bool:
    return bool(workload.graph.of_type(loom.MACHINE))


def lowered(plan: Plan, target: Target) -> Workload:
    """The plan's mapping with its machine, its order and its buffers, validated."""
    mapping, hardware = plan.mapping, plan.hardware
    if is_placed(mapping):
        return mapping
    graph = sharded(mapping.graph, 1, None, mapping.name)
    ids = graph.fresh_ids()

    def node(uri: str, body: dict[str, Any]) -> Node:
        return Other(id=next(ids), uri=uri, content=body)

    machine: dict[str, Any] = {"generator": GENERATOR, "target": target.to_json()}
    machine |= running_json(plan)
    nodes = [node(loom.UNIT, body) for body in _units(plan)]
    memories = {body["name"]: node(loom.MEMORY, body) for body in _memories(hardware)}
    if hardware:
        machine |= {"scratchpad": hardware.to_json()["scratchpad"], "busBytes": hardware.bus.bytes}
        machine |= {"readsInFlight": hardware.bus.built_reads} if hardware.bus.built_reads else {}
        nodes += [node(loom.BUFFER, body) for body in buffer_bodies(plan, memories[ACTIVATIONS].id)]
    steps = {step.operation: number for number, step in enumerate(plan.steps)}
    for key, operation in graph.operations.items():
        tags = dict(operation.tags)
        placement = tags.pop(loom.PLACEMENT, {"unit": HOST})
        if key in steps:
            tags |= {loom.PLACEMENT: placement, loom.ORDER: {"step": steps[key]}}
        nodes.append(replace(operation, tags=tags))
    graph = graph.changed([node(loom.MACHINE, machine), *memories.values(), *nodes])
    return mapping.with_graph(checked(graph, ACCELERATOR, mapping.name))


def self_contained(workload: Workload) -> Workload:
    """With the data that its tags name, and no parent."""
    tensors = workload.graph.tensors
    data = {
        tensors[key].tags[loom.CONSTANT]["key"]: workload.folded[key]
        for key in (*workload.constants, *workload.inherited)
    }
    for key, value in workload.defaults.items():
        data |= default_data(tensors[key].tags[loom.DEFAULT]["key"], value)
    return Workload(workload.name, workload.graph, data)


def read_placed(workload: Workload) -> tuple[Plan, Target, int]:
    """Also the generator that wrote it. Raises unless its machine can run it as it says."""
    graph = workload.graph
    [machine] = graph.of_type(loom.MACHINE)
    try:
        target = Target.parse(machine.body()["target"], "target")
        hardware = _hardware(machine.body(), graph.of_type(loom.UNIT), target)
        resident, batch = machine.body().get("resident", False), int(machine.body().get("batch", 1))
        plan = Plan(workload, hardware, resident=resident, batch=min(batch, MAX_BATCH))
    except InputError as error:
        summary = str(error).removeprefix(f"{workload.name}: ")
        raise InvalidGraph(workload.name, [Issue(summary, [Context.of(machine)])]) from error
    if issues := _disagreements(plan, machine):
        raise InvalidGraph(workload.name, issues)
    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        assert hardware is not None
        allocator_of(plan)(steps, hardware)
    return plan, target, int(machine.body()["generator"])


def _units(plan: Plan) -> list[dict[str, Any]]:
    hardware = plan.hardware
    atoms = zip(hardware.units, hardware.atoms, strict=True) if hardware else ()
    units: list[dict[str, Any]] = [
        {"name": HOST},
        *({"name": name, "atom": atom.to_json()} for name, atom in atoms),
        *[{"name": VIEW}] * any(isinstance(step, ViewStep) for step in plan.steps),
    ]
    return [unit | {"position": position} for position, unit in enumerate(units)]


def _memories(hardware: Hardware | None) -> list[dict[str, Any]]:
    memories = hardware.memories if hardware else {}
    return [{"name": k, "banks": m.banks, "bankBytes": m.bank_bytes} for k, m in memories.items()]


def _hardware(machine: Any, units: list[Node], target: Target) -> Hardware | None:
    bodies = sorted((unit.body() for unit in units), key=lambda body: body["position"])
    if not (atoms := [body["atom"] for body in bodies if "atom" in body]):
        return None
    data = {
        "atoms": atoms,
        "scratchpad": machine.get("scratchpad"),
        "bus_bytes": machine.get("busBytes"),
        "reads_in_flight": machine.get("readsInFlight", target.bus.reads_in_flight),
    }
    return Hardware.parse(Table(data, "hardware", data), stored_kinds(), target.bus)


def _disagreements(plan: Plan, machine: Node) -> list[Issue]:
    graph, issues = plan.mapping.graph, []
    for uri, wanted, keys in (
        (loom.UNIT, _units(plan), ("name", "position")),
        (loom.MEMORY, _memories(plan.hardware), ("name", "banks", "bankBytes")),
    ):
        own = {tuple(map(body.get, keys)) for body in wanted}
        if own != {tuple(map(node.body().get, keys)) for node in graph.of_type(uri)}:
            summary = f"The machine's {loom.last_word(uri)} nodes must have the {', '.join(keys)}"
            issues.append(Issue(f"{summary} {sorted(own)}", [Context.of(machine)]))
    numbers = {step.operation: number for number, step in enumerate(plan.steps)}
    for key, operation in graph.operations.items():
        if step_of(operation) != numbers.get(key, -1):
            summary = "Just the operations that take time have a Placement and an Order"
            return [*issues, Issue(summary, [Context.of(operation)])]
    on_atoms = {step.operation for step in plan.steps if isinstance(step, AtomStep | ViewStep)}
    for buffer in graph.of_type(loom.BUFFER):
        if buffer.body()["operationId"].lower() not in on_atoms:
            issues.append(Issue("Only an operation on an atom has buffers", [Context.of(buffer)]))
    return issues


def running_json(plan: Plan) -> dict[str, Any]:
    """Return the keys that say how a plan takes its samples, unless that is the usual way."""
    if plan.resident:
        return {"resident": True, "batch": plan.batch}
    return {"batch": plan.batch} if plan.batch > 1 else {}
