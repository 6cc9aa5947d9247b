"""An e-graph's values: a frame for each class, and in it each way to compute that."""

from pathlib import Path

from codesign.base import picture
from codesign.base.picture import Picture, canvas, text
from codesign.ir.drawing import chosen
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.kernels.indexed import Einsum
from codesign.search.values import Option, Value, ValueGraph

_MOST_CLASSES, _MOST_OPTIONS = 16, 6


def egraph_picture(graph: ValueGraph, only: str | None = None) -> Picture:
    """Constants are left out. Each kernel lists the kinds of atom that can run it."""
    name = Path(graph.source.workload.name).name
    every = [value for value in graph.order if not value.fixed and not value.given]
    picked = chosen([[_label(value)] for value in every], only, name)
    shown = {every[i]: i for i in picked[:_MOST_CLASSES]}
    part = f"{len(shown)} of " * (len(shown) < len(every))
    hint = "--only FIRST:LAST shows others" * (len(picked) > len(shown))
    legend = f"{part}{len(every):,} classes of values; blue nodes can run on an atom"
    dot = canvas(name, legend, hint)
    outside: dict[Value, str] = {}
    for value, number in shown.items():
        own = [option for option in value.options if not (option.call and option.call.pipeline_job)]
        piped = {
            (o.call.kernel, o.operands) for o in value.options if o.call and o.call.pipeline_job
        }
        options = own[:_MOST_OPTIONS]
        with dot.subgraph(name=f"cluster{number}") as frame:
            more = f"  (and {len(own) - len(options)} more)" * (options != own)
            frame.attr(label=text(f"{number}  {_label(value)}{more}"), labeljust="l", fontsize="10")
            frame.attr(style="dashed,rounded", labelloc="b", color=picture.MUTED)
            for position, option in enumerate(options):
                call = option.call
                taken = call and (call.job or (call.kernel, option.operands) in piped)
                fill = picture.BLUE if taken else picture.GREY
                label = text(*_lines(option))
                frame.node(f"node{number}_{position}", label, fillcolor=fill, fontsize="10")
        for position, option in enumerate(options):
            for child in dict.fromkeys(c for c in option.children if not c.fixed):
                head = f"node{number}_{position}"
                if child in shown:
                    tail = shown[child]
                    dot.edge(f"node{tail}_0", head, ltail=f"cluster{tail}", minlen="2")
                    continue
                if child not in outside:
                    outside[child] = f"outside{len(outside)}"
                    label, style = text(_label(child)), "filled" if child.given else "dashed"
                    dot.node(outside[child], label, style=style, fillcolor=picture.YELLOW)
                dot.edge(outside[child], head, minlen="2")
    return Picture(dot)


def _label(value: Value) -> str:
    if origin := value.origin:
        return origin.label or str(origin.spec)
    return "from a rewrite"


def _lines(option: Option) -> list[str]:
    if (call := option.call) is None:
        return [f"columns from {option.part}"]
    kinds = ", ".join(sorted(call.kinds)) if call.job else ""
    result = str(call.kernel.infer(*call.specs)[0])
    nest = call.kernel.nest if isinstance(call.kernel, Einsum) else None
    loops = f"for {','.join(nest.loops)}: " * bool(nest.loops) + str(nest.body) if nest else ""
    return [kernel_name(call.kernel), loops, result, ", ".join(option.rewrites), kinds]
