"""The schedule as a loop tree. isl makes each step's loops and the bounds of its blocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from codesign.hardware.tiling import Block, Tiling
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.kernels.indexed import Einsum, Indexed
from codesign.ir.sparse.nests import nest_lines
from codesign.schedule.expressions import Expr, evaluate, expression
from codesign.schedule.groups import in_groups
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, AtomStep, PipelineStep, Step

# What isl bounds a block with.
_SPELLINGS = {
    "add": "{} + {}",
    "min": "min({}, {})",
    "eq": "{} == {}",
    "le": "{} <= {}",
    "ge": "{} >= {}",
    "select": "({} ? {} : {})",
}


@dataclass(frozen=True)
class Leaf:
    """The step's kernel on one block: the start and the end along each axis."""

    bounds: Mapping[str, tuple[Expr, Expr]]


@dataclass(frozen=True)
class Loop:
    """A loop over the starts of the blocks along the axis that it is named for."""

    axis: str
    values: range
    body: "Loop | Leaf"


def spell(tree: Expr) -> str:
    if not isinstance(tree, tuple):
        return str(tree)
    function, *arguments = map(spell, tree)
    return _SPELLINGS[function].format(*arguments)


def extents(step: Step) -> tuple[int, int, int]:
    """Return a step's rows, terms and columns, with its results as matrices side by side."""
    m, n = step.result_specs[0].rows, sum(spec.cols for spec in step.result_specs)
    return m, max(1, step.kernel.macs(*step.specs) // (m * n)), n


def nest(step: Step) -> Loop | Leaf:
    sizes = extents(step)
    return _nest(sizes, step.tiling if isinstance(step, AtomStep) else Tiling("mnk", *sizes))


def blocks(step: Step) -> Iterator[Block]:
    """Yield the step's blocks, in the order of its loop tree."""

    def walk(node: Loop | Leaf, variables: dict[str, int]) -> Iterator[Block]:
        if isinstance(node, Leaf):
            bounds = (node.bounds[axis] for axis in "mkn")
            yield Block(*(range(evaluate(a, variables), evaluate(b, variables)) for a, b in bounds))
        else:
            for value in node.values:
                yield from walk(node.body, variables | {node.axis: value})

    return walk(nest(step), {})


@cache
def _nest(sizes: tuple[int, int, int], tiling: Tiling) -> Loop | Leaf:
    import islpy

    isl: Any = islpy
    context = isl.Context()
    context.set_ast_build_detect_min_max(1)
    extent, size = dict(zip("mkn", sizes, strict=True)), tiling._asdict()
    starts = " and ".join(f"0 <= {a} < {extent[a]} and {a} mod {size[a]} = 0" for a in "mkn")
    space = f"[{', '.join(tiling.order)}]"
    schedule = isl.UnionMap(f"{{ block{space} -> {space} : {starts} }}", context)
    bounds: dict[str, tuple[Expr, Expr]] = {}

    def at_block(node: Any, build: Any) -> Any:
        # Loops of one trip vanish, so ask what each bound is in terms of the loops that are left.
        inverse = isl.PwMultiAff.from_map(isl.Map.from_union_map(build.get_schedule()).reverse())

        def bound(text: str) -> Expr:
            function = isl.PwAff(f"{{ block{space} -> [({text})] }}", context)
            return expression(build.expr_from_pw_aff(function.pullback_pw_multi_aff(inverse)))

        bounds.update({a: (bound(a), bound(f"min({a} + {size[a]}, {extent[a]})")) for a in "mkn"})
        return node

    names = isl.IdList.alloc(context, len(tiling.order))
    for axis in tiling.order:
        names = names.add(isl.Id(axis, context=context))
    build = isl.AstBuild.alloc(context).set_iterators(names)
    build, _callback_alive = build.set_at_each_domain(at_block)
    root = build.node_from_schedule_map(schedule)

    def convert(node: Any) -> Loop | Leaf:
        if node.get_type() == isl.ast_node_type.user:
            return Leaf(bounds)
        first, step = (
            evaluate(expression(e), {}) for e in (node.for_get_init(), node.for_get_inc())
        )
        last = evaluate(expression(node.for_get_cond().get_op_arg(1)), {})
        axis = node.for_get_iterator().get_id().get_name()
        return Loop(axis, range(first, last + 1, step), convert(node.for_get_body()))

    return convert(root)


def schedule_text(plan: Plan) -> str:
    """Return the whole tree as text, with the steps of each launch indented under it."""
    lines: list[str] = []
    for phase in plan.phases():
        if isinstance(phase, PipelineStep):
            lines += ["start accelerator:", *_step_lines(phase, phase.unit, "  ")]
        elif isinstance(phase, Step):
            lines += _step_lines(phase, HOST, "")
        else:
            lines.append("start accelerator:")
            for group in in_groups(phase):
                lines += ["  taking turns, band by band:"] * (len(group) > 1)
                for step in phase[group.start : group.stop]:
                    lines += _step_lines(step, step.unit, "    " if len(group) > 1 else "  ")
    return "".join(f"{line}\n" for line in lines)


def _step_lines(step: Step, unit: str, indent: str) -> Iterator[str]:
    name = step.name if step.name.isprintable() else ascii(step.name)
    yield f"{indent}# {name}: {step.specs[0]} -> {', '.join(map(str, step.result_specs))}"
    if isinstance(step, PipelineStep) or isinstance(step.kernel, Indexed):
        yield from (f"{indent}{line}" for line in _stream_lines(step, unit))
        return
    node = nest(step)
    while isinstance(node, Loop):
        start, step_size = node.values.start, node.values.step
        stop = extents(step)["mkn".index(node.axis)]
        yield f"{indent}for {node.axis} in range({start}, {stop}, {step_size}):"
        node, indent = node.body, f"{indent}  "
    axes = "mkn" if step.kernel.macs(*step.specs) else "mn"
    box = ", ".join(f"{a}: {' .. '.join(map(spell, node.bounds[a]))}" for a in axes)
    yield f"{indent}{unit}.{kernel_name(step.kernel)}[{box}]"


def _stream_lines(step: Step, unit: str) -> list[str]:
    if isinstance(step.kernel, Einsum):
        *loops, last = nest_lines(step.kernel.nest)
    elif isinstance(step, PipelineStep):
        *loops, last = step.job.loops
    else:
        return [f"{unit}.{kernel_name(step.kernel)}"]
    lines = [*loops, f"{'  ' * len(loops)}{unit}.{kernel_name(step.kernel)}[{last.strip()}]"]
    for stage in step.atom.stages() if isinstance(step, PipelineStep) else ():
        name = stage.name if stage.name.isprintable() else ascii(stage.name)
        lines.append(f"  {stage.kernel}[{stage.folding}]  # {name}")
    return lines
