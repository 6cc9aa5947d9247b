"""Number helpers. `ceil_div` also works elementwise on NumPy arrays."""

from numbers import Integral, Real
from typing import Any


def python_number(value: Any) -> Any:
    """Return a number, such as NumPy's, as an `int` or a `float`; and anything else unchanged."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def ceil_div(size: Any, step: Any) -> Any:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def ceil_log2(size: int) -> int:
    return (size - 1).bit_length()


def next_power_of_two(size: int) -> int:
    return 1 << ceil_log2(size)


def is_power_of_two(size: int) -> bool:
    return size > 0 and size & (size - 1) == 0
