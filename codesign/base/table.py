"""Typed access to the tables of a TOML or JSON file, with errors that say where."""

from collections.abc import Iterable
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.base.numbers import is_power_of_two, python_number


class WrongValue(InputError):
    """A key's value has the wrong type, or is out of range."""


class Table:
    """A table whose keys must be among `known`. A key with no default is required."""

    def __init__(self, data: Any, where: str, known: Iterable[str]) -> None:
        if not isinstance(data, dict):
            raise InputError(f"{where}: expected a table of keys and values, not {brief(data)}")
        self.data: dict[str, Any] = data
        self.where = where
        known = list(known)
        for key in data:
            if key not in known:
                raise InputError(f"{where}: {unknown('key', key, known)}")

    def value(self, key: str, default: Any = None) -> Any:
        if key not in self.data and default is None:
            raise InputError(f"{self.where}: the key {key!r} is missing")
        return self.data.get(key, default)

    def table(self, key: str, known: Iterable[str], default: Any = None) -> "Table":
        return Table(self.value(key, default), f"{self.where}: {key}", known)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.value(key, default)
        if not isinstance(value, str):
            raise self.wrong(key, "text")
        return value

    def items(self, key: str) -> list[Any]:
        value = self.value(key)
        if not isinstance(value, list):
            raise self.wrong(key, "a list")
        return value

    def integer(self, key: str, low: int, high: int, default: int | None = None) -> int:
        value = python_number(self.value(key, default))
        if type(value) is not int or not low <= value <= high:
            raise self.wrong(key, f"a whole number from {low:,} to {high:,}")
        return value

    def power_of_two(self, key: str, low: int, high: int, default: int | None = None) -> int:
        value = python_number(self.value(key, default))
        if type(value) is not int or not low <= value <= high or not is_power_of_two(value):
            raise self.wrong(key, f"a power of two from {low:,} to {high:,}")
        return value

    def number(self, key: str, low: float, high: float, default: float | None = None) -> float:
        value = python_number(self.value(key, default))
        if type(value) not in (int, float) or not low <= value <= high:
            raise self.wrong(key, f"a number from {low:,} to {high:,}")
        return float(value)

    def wrong(self, key: str, wanted: str) -> InputError:
        return WrongValue(f"{self.where}: {key} must be {wanted}, not {brief(self.data[key])}")


def check_format(data: Any, where: str, newest: int) -> None:
    """Refuse a file from a later release before its new keys are taken for mistakes."""
    version = data.get("format", 1) if isinstance(data, dict) else 1
    if type(version) is not int or version < 1:
        raise InputError(f"{where}: format must be a version number, not {brief(version)}")
    if version > newest:
        raise InputError(
            f"{where}: format {version} is newer than this codesign reads ({newest}); upgrade it"
        )


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
