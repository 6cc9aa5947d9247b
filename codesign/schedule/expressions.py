"""isl's integer expressions, as plain data that can be evaluated."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

# A number, a variable, or a function's name with its arguments.
Expr: TypeAlias = int | str | tuple[Any, ...]

_FUNCTIONS: dict[str, Callable[..., int]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "eq", "le", "lt", "ge", "gt")
    },
    **dict.fromkeys(("div", "fdiv_q", "pdiv_q"), operator.floordiv),
    **dict.fromkeys(("pdiv_r", "zdiv_r"), operator.mod),  # the last is only compared with 0
    **dict.fromkeys(("and_", "and_then"), operator.and_),
    **dict.fromkeys(("or_", "or_else"), operator.or_),
    **dict.fromkeys(
        ("select", "cond"), lambda holds, then, otherwise: then if holds else otherwise
    ),
    "minus": operator.neg,
    "min": min,
    "max": max,
}


def expression(node: Any) -> Expr:
    kind = node.get_type().name
    if kind == "int":
        return int(node.get_val().to_python())
    if kind == "id":
        return str(node.get_id().get_name())
    arguments = (node.get_op_arg(i) for i in range(node.get_op_n_arg()))
    return (node.get_op_type().name, *map(expression, arguments))


def compiled(tree: Expr) -> Callable[[Mapping[str, int]], int]:
    if isinstance(tree, str):
        return operator.itemgetter(tree)
    if isinstance(tree, int):
        return lambda _: tree
    function, arguments = _FUNCTIONS[tree[0]], list(map(compiled, tree[1:]))
    return lambda variables: function(*[each(variables) for each in arguments])


def evaluate(tree: Expr, variables: Mapping[str, int]) -> int:
    if isinstance(tree, tuple):
        return _FUNCTIONS[tree[0]](*(evaluate(argument, variables) for argument in tree[1:]))
    return variables[tree] if isinstance(tree, str) else tree
