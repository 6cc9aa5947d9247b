"""A design's blocks, with what each takes of the FPGA and of the workload."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from codesign.base import picture
from codesign.base.picture import Picture, canvas, listed, text
from codesign.hardware.accelerator import Hardware
from codesign.hardware.area import parts_by_block
from codesign.hardware.fpga.resources import Resources
from codesign.hardware.fpga.target import Target
from codesign.hardware.memory import ACTIVATIONS, Memory
from codesign.ir.kernels.fused import kernel_name
from codesign.schedule.pipeline import PipelineAtom, StageFigures
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, unit_of

_NAMES = {"luts": "LUTs", "dsps": "DSPs", "brams": "BRAMs"}


def block_diagram(plans: Sequence[Plan], target: Target, design: str) -> Picture:
    hardware, steps = plans[0].hardware, [step for plan in plans for step in plan.steps]

    def work(unit: str) -> list[str]:
        own = (s for s in steps if unit_of(s) == unit)
        counts = Counter(kernel_name(step.kernel) for step in own).most_common()
        return listed((f"{count} x {name}" for name, count in counts), 5)

    title = f"{design} on {target.name}, with modelled resources"
    dot = canvas(title, ranksep="0.4", nodesep="0.4")
    dot.node("host", text("host", *work(HOST)), fillcolor=picture.GREY)
    dot.node("dram", "external memory", fillcolor=picture.YELLOW, style="filled")
    dot.edge("host", "dram", dir="both", constraint="false")
    if hardware:
        _draw(dot, hardware, target, {unit: work(unit) for unit in hardware.units})
    return Picture(dot)


def _size(count: int) -> str:
    return f"{count // 1024:,} KiB" if count >= 1024 else f"{count} B"


def memory_label(memory: Memory) -> str:
    count = memory.bytes // memory.bank_bytes
    return f"{memory.holds}, " + f"{count} x " * (count > 1) + _size(memory.bank_bytes)


def block_costs(hardware: Hardware, target: Target) -> dict[str, str]:
    """In words, by block. An engine's includes its sequencer."""
    block_counts = parts_by_block(hardware)

    def cost(block: str) -> str:
        own = (block_counts[name] for name in (block, f"{block}_sequencer") if name in block_counts)
        return _in_words(sum(map(target.model.price, own), Resources()))

    return {block: cost(block) for block in block_counts if not block.endswith("_sequencer")}


def _in_words(resources: Resources) -> str:
    used = resources.rounded()
    return ", ".join(f"{used[key]:,g} {name}" for key, name in _NAMES.items() if used[key])


def _draw_stages(chip: Any, unit: str, stages: Sequence[StageFigures], target: Target) -> None:
    for number, stage in enumerate(stages):
        folded = f"{stage.kernel}, {stage.folding}, {stage.busy:,} cycles"
        cost = _in_words(target.model.price(stage.part_counts))
        chip.node(f"stage{number}", text(f"stage{number}: {stage.name}", folded, cost))
        for source in stage.sources:
            chip.edge(f"stage{source}" if source >= 0 else unit, f"stage{number}")
    if stages:
        chip.edge(f"stage{len(stages) - 1}", unit, constraint="false")


def _draw(dot: Any, hardware: Hardware, target: Target, work: dict[str, list[str]]) -> None:
    cost, bus = block_costs(hardware, target).__getitem__, hardware.bus

    def memory(within: Any, name: str) -> None:
        label = text(memory_label(hardware.memories[name]), cost(name))
        within.node(name, label, fillcolor=picture.YELLOW, style="filled")

    with dot.subgraph(name="cluster") as chip:
        chip.attr(label="accelerator", labeljust="l", style="rounded", color=picture.MUTED)
        chip.node("control", text("registers", cost("control")), fillcolor=picture.GREEN)
        for mover, name in (("load", "loader"), ("store", "storer")):
            chip.node(mover, text(name, cost(mover)), fillcolor=picture.GREEN)
        memory(chip, "activations")
        for number, (unit, atom) in enumerate(zip(hardware.units, hardware.atoms, strict=True)):
            chip.node(f"unit{number}", text(str(atom), cost(unit), " ", *work[unit]))
            for own in hardware.own_memories(unit):
                name = hardware.memory_name(unit, own.holds)
                memory(chip, name)
                chip.edge("load", name)
                chip.edge(name, f"unit{number}", f" {hardware.memories[name].readers[0]} B")
            shared = [port for port in atom.ports if port.memory == ACTIVATIONS]
            read = sum(port.width for port in shared if not port.writes)
            label = f" {read} B in," * bool(read) + f" {atom.port('results').width} B out"
            chip.edge("activations", f"unit{number}", label, dir="both" if read else "back")
            if isinstance(atom, PipelineAtom):
                _draw_stages(chip, f"unit{number}", atom.stages(), target)
        chip.edge("control", "load", " start", style="dashed", constraint="false")
        chip.edge("load", "activations")
        chip.edge("store", "activations", dir="back")
    dot.edge("host", "control", " AXI4-Lite, irq", dir="both", style="dashed")
    dot.edge("dram", "load", f" AXI4, {bus.bytes} B a cycle")
    dot.edge("dram", "store", dir="back")
