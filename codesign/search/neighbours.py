"""Which products an operation on another atom can hide behind.

A depthwise layer, a pool or a sum starts as soon as its first rows are written, and the product
after it as soon as it has written some. So it mostly runs while the array works on its neighbours.
A product that has such a step on both sides can hide only half as much of each.
"""

from collections import defaultdict
from typing import TypeAlias

from codesign.ir.kernels.fused import stages_of
from codesign.ir.kernels.windows import Pool
from codesign.search.values import Option, Value, ValueGraph

# A product's value, its usual option, and the share of its time that is free for one neighbour.
Neighbour: TypeAlias = tuple[Value, Option, float]


def is_side_work(option: Option) -> bool:
    """Return whether an option runs on a tiled atom that is not the array."""
    return bool(option.call and option.call.job and option.call.family != "product")


def neighbouring_products(graph: ValueGraph) -> dict[Value, list[Neighbour]]:
    """Return the products just before and just after each value that another atom can make."""
    products, sides = dict[Value, Option](), dict[Value, Option]()
    for value in (value for value in graph.order if not value.fixed):
        on_side = [option for option in value.options if is_side_work(option)]
        # An epilogue takes a stage for nothing, so a stage alone is no step of the usual mapping.
        # A pool can be a product too, but is that only where no other atom takes it.
        is_pool = value.origin and isinstance(value.origin.kernel, Pool)
        if not is_pool and (on_array := list(filter(_is_plain_product, value.options))):
            products[value] = max(on_array, key=_length)
        elif on_side:
            sides[value] = max(on_side, key=_length)
    for steps in (products, sides):
        for value in [
            v for v in steps if v.follower in steps and _extends(steps[v.follower], steps[v])
        ]:
            del steps[value]

    touching = defaultdict[Value, list[Value]](list)  # for each product
    for value, option in sides.items():
        for child in filter(products.__contains__, dict.fromkeys(option.children)):
            touching[child].append(value)
    for value, option in products.items():
        touching[value] += filter(sides.__contains__, option.children[:1])
    found = defaultdict[Value, list[Neighbour]](list)
    for product, own in touching.items():
        for value in own:
            found[value].append((product, products[product], 1 / len(own)))
    return dict(found)


def _is_plain_product(option: Option) -> bool:
    """Return whether any array can run the option, and no other atom would."""
    job = option.call.job if option.call and option.call.family == "product" else None
    return bool(job and job.groups == 1 and not job.epilogue.residual and not option.widths)


def _length(option: Option) -> int:
    return len(stages_of(option.call.kernel)) if option.call else 0


def _extends(longer: Option, shorter: Option) -> bool:
    return longer.operands[: len(shorter.operands)] == shorter.operands
