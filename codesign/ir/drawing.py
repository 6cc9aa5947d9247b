"""A graph's operations, or their shards, as a picture that is readable at any size."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from codesign.base import picture
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div
from codesign.base.picture import Picture, canvas, listed, text
from codesign.ir import loom
from codesign.ir.checks.operations import placed, shards_by_operation
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Range
from codesign.ir.kernels.layout import Reshape
from codesign.ir.loom import LoomGraph, Operation, Selecting, Tensor
from codesign.ir.order import topological
from codesign.ir.ports import find_ports, is_port
from codesign.ir.sparse.tags import tagged_format

_Group: TypeAlias = list[Operation]

_FEW_OPERATIONS = 24  # up to so many, each has a box
_MOST_BOXES, _SECTIONS, _MOST_LINES, _MOST_ENDS = 48, 20, 6, 8
_MOST_SHARDED, _MOST_SHARDS = 8, 6
_FILLS = (picture.BLUE, picture.GREEN, picture.ORANGE, picture.PURPLE)


def chosen(names: Sequence[Collection[str]], only: str | None, where: str) -> list[int]:
    """Return the positions that `only` picks: `FIRST:LAST`, a number, or a pattern of names."""
    if only is None:
        return list(range(len(names)))
    if ends := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", only):
        found = list(range(len(names))[int(ends[1]) : int(ends[2] or ends[1]) + 1])
    else:
        found = [
            i for i, own in enumerate(names) if any(n == only or fnmatchcase(n, only) for n in own)
        ]
    if not found:
        raise InputError(f"{where}: {only!r} picks none of its {len(names):,} operations")
    return found


def _kernel(operation: Operation) -> str:
    stages = operation.params["stages"] if operation.kernel == "cd:fused" else ()
    names = [stage["kernel"] for stage in stages] or [operation.kernel]
    return "+".join(name.removeprefix("cd:") for name in names)


def _sized(tensor: Tensor) -> str:
    if loom.FORMAT in tensor.tags:
        return f"{Spec(tensor.range.shape, tensor.dtype)} as {tagged_format(tensor)}"
    if any(tensor.range.start):
        return f"{tensor.dtype} {tensor.range}"
    return str(Spec(tensor.range.shape, tensor.dtype))


def _unit(operation: Operation) -> str:
    return str(operation.tags.get(loom.PLACEMENT, {}).get("unit", ""))


class _Drawing:
    """Operations are numbered in running order. Those on constants alone are left out."""

    def __init__(self, name: str, graph: LoomGraph, fixed: set[str], only: str | None) -> None:
        self.name, self.tensors, self.fixed = name, graph.tensors, fixed
        self.every = [
            op
            for op in topological(graph)
            if not is_port(op) and not (op.writes() and all(w.tensor in fixed for w in op.writes()))
        ]
        self.numbers = {op.id: number for number, op in enumerate(self.every)}
        names = [(op.label, op.kernel, _kernel(op), op.id) for op in self.every]
        self.shown = [self.every[i] for i in chosen(names, only, name)]
        self.writers, self.readers = defaultdict(list), defaultdict(list)
        for op in self.every:
            for write in op.writes():
                self.writers[write.tensor].append(op)
            for tensor in dict.fromkeys(read.tensor for read in op.reads()):
                self.readers[tensor].append(op)
        self._units = sorted({_unit(op) for op in self.every} - {"host"})

    def fill(self, group: _Group) -> str:
        units = {_unit(op) for op in group} - {""} or {""}
        if len(units) > 1 or units == {"host"}:
            return picture.GREY
        return _FILLS[self._units.index(units.pop()) % len(_FILLS)]

    def heading(self, operation: Operation) -> str:
        unit = _unit(operation)
        return f"{self.numbers[operation.id]}  {_kernel(operation)}{f' on {unit}' * bool(unit)}"

    def title(self, *notes: str) -> list[str]:
        part = f"{len(self.shown):,} of " * (len(self.shown) < len(self.every))
        return [Path(self.name).name, f"{part}{len(self.every):,} operations", *notes]

    def lines(self, group: _Group) -> list[str]:
        first, last = group[0], group[-1]
        if len(group) == 1:
            fixed = (self.tensors[r.tensor] for r in first.reads() if r.tensor in self.fixed)
            largest = sorted(fixed, key=lambda tensor: -tensor.range.size)[:1]
            named = first.label if first.label != first.kernel else ""
            return [self.heading(first), named, *(f"with {_sized(each)}" for each in largest)]
        if len(group) <= _MOST_LINES:
            chief = next((op for op in group if op.kernel != Reshape.NAME), first)
            return [chief.label, *map(self.heading, group)]
        counts = Counter(map(_kernel, group)).most_common(4)
        return [
            f"{self.numbers[first.id]}:{self.numbers[last.id]}  ({len(group):,} operations)",
            *filter(
                None, [first.label and f"from {first.label}", last.label and f"to {last.label}"]
            ),
            ", ".join(f"{count} {name}" for name, count in counts),
        ]

    def groups(self) -> list[_Group]:
        """Return the operations of each box: one, a chain, or a section of the running order."""
        if len(self.shown) <= _FEW_OPERATIONS:
            return [[op] for op in self.shown]
        chains: list[_Group] = []
        ending: dict[str, _Group] = {}
        for op in self.shown:
            before = {w.id: w for read in op.reads() for w in self.writers[read.tensor]}
            after = {
                r.id for w in before.values() for s in w.writes() for r in self.readers[s.tensor]
            }
            chain = ending.get(next(iter(before))) if len(before) == len(after) == 1 else None
            if chain is None or len(chain) == _MOST_LINES:
                chains.append(chain := [])
            chain.append(op)
            ending[op.id] = chain
        if len(chains) <= _MOST_BOXES:
            return chains
        size = ceil_div(len(self.shown), _SECTIONS)
        return [self.shown[first : first + size] for first in range(0, len(self.shown), size)]


def graph_picture(name: str, graph: LoomGraph, fixed: set[str], only: str | None = None) -> Picture:
    """Draw the operations that `only` picks. `fixed` has the ids of the constant tensors."""
    drawing = _Drawing(name, graph, fixed, only)
    groups, tensors = drawing.groups(), drawing.tensors
    grouped = len(groups) < len(drawing.shown)
    dot = canvas(*drawing.title("grouped; --only FIRST:LAST shows a part in full" * grouped))
    boxes = {op.id: f"box{number}" for number, group in enumerate(groups) for op in group}
    for group in groups:
        dot.node(boxes[group[0].id], text(*drawing.lines(group)), fillcolor=drawing.fill(group))

    inputs, outputs = (
        {box.tensor: port for port, box in side.items()} for side in find_ports(graph)
    )
    flows = defaultdict[tuple[str, str], list[str]](list)
    sources, sinks = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for key in (key for key in tensors if key not in fixed):
        made, used = (
            {boxes.get(op.id, "") for op in each[key]}
            for each in (drawing.writers, drawing.readers)
        )
        for pair in sorted((a, b) for a in made for b in used if a and b and a != b):
            flows[pair].append(_sized(tensors[key]))
        if "" in made or not made:
            sources[key] += sorted(filter(None, used))
        if "" in used or key in outputs or not used:
            sinks[key] += sorted(filter(None, made))
    for (tail, head), carried in flows.items():
        label = carried[0] if len(carried) == 1 else f"{len(carried)} tensors"
        dot.edge(tail, head, text(f" {label}"))
    for side, ends, names in (("in", sources, inputs), ("out", sinks, outputs)):
        shown = {k: v for k, v in ends.items() if v or (k in names and only is None)}
        _draw_ends(dot, side, shown, names, tensors)
    return Picture(dot)


def _draw_ends(
    dot: Any,
    side: str,
    ends: dict[str, list[str]],
    names: dict[str, str],
    tensors: dict[str, Tensor],
) -> None:
    """Draw the tensors that enter or leave the picture. If they are many, some share a node."""
    together = defaultdict(list)
    for key, boxes in ends.items():
        together[tuple(boxes) if len(ends) > _MOST_ENDS else (key,)].append(key)
    for number, keys in enumerate(together.values()):
        lines = (
            f"{names.get(key, tensors[key].label)}  {_sized(tensors[key])}".strip() for key in keys
        )
        style = {"style": "filled" if keys[0] in names else "dashed", "fillcolor": picture.YELLOW}
        dot.node(end := f"{side}{number}", text(*listed(lines, 4)), **style)
        for box in ends[keys[0]]:
            dot.edge(*((end, box) if side == "in" else (box, end)))


def shards_picture(
    name: str, graph: LoomGraph, fixed: set[str], only: str | None = None
) -> Picture:
    """Draw the shards of the first few operations that `only` picks."""
    if not graph.applications:
        raise InputError(f"{name}: it has no shards; `convert --shard` makes them")
    drawing = _Drawing(name, graph, fixed, only)
    drawing.shown, hidden = drawing.shown[:_MOST_SHARDED], drawing.shown[_MOST_SHARDED:]
    dot = canvas(*drawing.title("--only FIRST:LAST shows others" * bool(hidden)))
    shards, seen = shards_by_operation(graph), dict[str, str]()

    def tensor(key: str) -> str:
        if key not in seen:
            seen[key], node = f"tensor{len(seen)}", drawing.tensors[key]
            fill = picture.GREY if key in fixed else picture.YELLOW
            dot.node(seen[key], text(node.label, _sized(node)), style="filled", fillcolor=fill)
        return seen[key]

    for number, op in enumerate(drawing.shown):
        own = sorted(
            shards[op.id], key=lambda shard: shard.tags.get(loom.INDEX, {}).get("start", [])
        )
        labels = [text(*_shard_lines(shard)) for shard in own[: _MOST_SHARDS - 1]]
        if rest := own[_MOST_SHARDS - 1 :]:
            labels.append(text(*_shard_lines(rest[0])) if len(rest) == 1 else f"{len(rest):,} more")
        with dot.subgraph(name=(frame := f"cluster{number}")) as cluster:
            named = op.label if op.label != op.kernel else ""
            cluster.attr(
                label=text(f"{drawing.heading(op)}  {named}"), labeljust="l", fontsize="11"
            )
            cluster.attr(style="rounded", color=picture.MUTED)
            for position, label in reversed(list(enumerate(labels))):
                cluster.node(
                    f"shard{number}_{position}", label, fillcolor=drawing.fill([op]), fontsize="9"
                )
        middle = f"shard{number}_{len(labels) // 2}"
        for (side, operand, _), selection in list(placed(op))[: 2 * _MOST_ENDS]:
            if side == "inputs":
                dot.edge(
                    tensor(selection.tensor), middle, text(f" {operand}"), lhead=frame, minlen="2"
                )
            else:
                dot.edge(middle, tensor(selection.tensor), ltail=frame, minlen="2")
    return Picture(dot)


def _shard_lines(shard: Selecting) -> list[str]:
    index = f"index {Range.from_json(shard.tags[loom.INDEX])}" if loom.INDEX in shard.tags else ""
    return [index, *listed((f"{name} {each.range}" for (_, name, _), each in placed(shard)), 6)]
