"""The sizes that a user gives to a workload's symbols."""

from collections.abc import Mapping
from numbers import Integral

from codesign.base.errors import InputError, unknown
from codesign.ir.dtypes import MAX_ELEMENTS


class Dims:
    def __init__(self, given: Mapping[str, int] | None, *, shared: bool = False) -> None:
        """While it is `shared` among workloads, a name may be for another of them."""
        self.shared = shared
        if not isinstance(given, Mapping | None):
            raise InputError(f"dims must map names to sizes, as {{'batch': 4}} does, not {given!r}")
        self.given = dict(given or {})
        for name, size in self.given.items():
            if (
                isinstance(size, bool)
                or not isinstance(size, Integral)
                or not 0 < size <= MAX_ELEMENTS
            ):
                raise InputError(f"dim {name} must be a whole number from 1 to 2**40, not {size!r}")
        self._symbols: set[str] = set()

    def get(self, symbol: str) -> int | None:
        self._symbols.add(symbol)
        return int(self.given[symbol]) if symbol in self.given else None

    def check_used(self, where: str) -> None:
        """Refuse a name that `get` was never asked for."""
        for name in () if self.shared else sorted(self.given.keys() - self._symbols, key=str):
            if not self._symbols:
                raise InputError(f"{where}: it has no symbolic size, so dim {name} sets nothing")
            raise InputError(f"{where}: {unknown('dim', name, self._symbols)}")
