"""Loom graphs for those who work on them: dialects, validation, and running shards."""

from codesign.api.check import check as _check
from codesign.api.design import Design as _Design
from codesign.base.files import PathLike as _PathLike
from codesign.ir.dialects import ABSTRACT, ACCELERATOR, APPLICATION, OPERATION, Dialect
from codesign.ir.issues import Context, InvalidGraph, Issue
from codesign.ir.run_shards import run_shards
from codesign.ir.workload import Workload as _Workload

__all__ = [
    "ABSTRACT",
    "ACCELERATOR",
    "APPLICATION",
    "OPERATION",
    "Context",
    "Dialect",
    "InvalidGraph",
    "Issue",
    "run_shards",
    "validate",
]


def validate(
    source: _Workload | _Design | _PathLike, dialect: Dialect | str | None = None
) -> list[Issue]:
    """The issues of the first stage that fails. With no dialect, its nodes choose one."""
    try:
        _check(source, dialect)
    except InvalidGraph as error:
        return error.issues
    return []
