"""Making a case smaller for as long as it fails."""

from contextlib import suppress

import numpy as np

from codesign.base.errors import InputError
from codesign.ir.draft import Draft
from codesign.ir.kernels.layout import Reshape
from codesign.ir.samples import Samples
from codesign.schedule.plan import Plan
from codesign.schedule.program import outline
from codesign.schedule.steps import HOST, placement_tags, tiling_of, unit_of
from tests.campaign.cases import Case
from tests.support.drafts import apply_tagged


def shrunk(case, fails):
    while smaller := next(filter(fails, _smaller(case)), None):
        case = smaller
    return case


def _smaller(case):
    plan, steps = case.plan, list(case.plan.steps)
    if case.stalls:
        yield case._replace(stalls=0)
    if plan.resident:
        yield case._replace(plan=Plan(plan.mapping, plan.hardware))
    length = len(steps) // 2 * (not plan.mapping.defaults)  # a pipeline's case is one operation
    while length:
        for first in range(0, len(steps), length):
            with suppress(InputError):  # what is left of a view or a group may be none
                smaller = _with_only(case, steps[:first] + steps[first + length :])
                outline(smaller.plan)
                yield smaller
        length //= 2
    for name, array in case.inputs.items():
        if array.any():
            yield case._replace(inputs=case.inputs | {name: np.zeros_like(array)})


def _with_only(case, steps):
    """What the other steps gave becomes inputs, with the values that it had."""
    mapping, draft, made, inputs = case.plan.mapping, Draft(), {}, {}
    values = mapping.trace(Samples.of(case.inputs, mapping.inputs).sample(0))

    def operand(key, spec):
        if key in mapping.fixed:
            return draft.constant(mapping.folded[key].reshape(spec.shape))
        if key not in made:
            inputs[name := f"x{len(inputs)}"] = values[key].reshape(spec.shape)
            made[key] = draft.input(name, spec)
        same = draft.specs[made[key]] == spec
        return made[key] if same else draft.apply(Reshape(spec.shape), [made[key]])[0]

    read = {key for step in steps for key in step.operands} - {*mapping.output_ids.values()}
    for step in steps:
        tags = {} if unit_of(step) == HOST else placement_tags(unit_of(step), tiling_of(step))
        operands = list(map(operand, step.operands, step.specs))
        made.update(
            zip(
                step.results,
                apply_tagged(draft, step.kernel, operands, tags, step.name),
                strict=True,
            )
        )
    for number, key in enumerate(k for step in steps for k in step.results if k not in read):
        draft.output(f"y{number}", made[key])
    workload = draft.finish(mapping.name)
    return Case(
        workload,
        Plan(workload, case.plan.hardware, resident=case.plan.resident),
        inputs,
        case.stalls,
    )
