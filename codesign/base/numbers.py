"""Whole-number helpers. `ceil_div` also works elementwise on NumPy arrays."""

from typing import Any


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
