"""The workloads that share an accelerator: their names, weights and samples."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from codesign.api.design_file import LEAST_WEIGHT, MAX_WORKLOADS, MOST_WEIGHT
from codesign.base.errors import InputError
from codesign.base.table import Table, brief
from codesign.frontends.load import read
from codesign.ir.builder import Graph
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload


def named(given: Any) -> dict[str, Any]:
    """Several are named after their files, in letters that suit a column and a folder."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, list | tuple):
        pairs = [(_stem(each), each) for each in given]
    else:
        return {"": given}
    if not 1 <= len(pairs) <= MAX_WORKLOADS:
        raise InputError(f"there must be 1 to {MAX_WORKLOADS} workloads, not {len(pairs)}")
    found: dict[str, Any] = {}
    for name, each in pairs:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", str(name)).strip("_-")[:56] or "workload"
        names = (f"{stem}_{count}" if count > 1 else stem for count in range(1, len(pairs) + 1))
        found[next(name for name in names if name.lower() not in map(str.lower, found))] = each
    return found if len(pairs) > 1 else {"": pairs[0][1]}


def _stem(given: object) -> str:
    if isinstance(given, Graph | Workload):
        given = given._name if isinstance(given, Graph) else given.name
    return Path(given).stem.removeprefix("example:") if isinstance(given, str | os.PathLike) else ""


def checked_weights(given: Any, count: int) -> list[float]:
    if given is None:
        return [1.0] * count
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if count == 1:
        raise InputError("weights are for several workloads, and there is one")
    if not isinstance(given, list | tuple) or len(given) != count:
        raise InputError(f"weights must be a list of {count} numbers, one each, not {brief(given)}")
    tables = (Table({"weight": each}, "weights", ["weight"]) for each in given)
    weights = [table.number("weight", LEAST_WEIGHT, MOST_WEIGHT) for table in tables]
    # Totals are whole cycles, so very small weights would round them away.
    return [weight / min(math.fsum(weights), 1) for weight in weights]


def for_each(name: str, given: Any, count: int) -> Sequence[Any]:
    """Return an option that is given once for each of so many workloads, as a list."""
    if count == 1 or given is None:
        return [given] * count
    if not isinstance(given, list | tuple) or len(given) != count:
        what = "classes" if name == "labels" else "samples"
        raise InputError(f"with {count} workloads, {name} must give {what} for each, in order")
    return given


def as_workload(given: Any, sizes: Dims, rounding: str) -> Workload:
    if isinstance(given, Graph | Workload):
        return given.workload() if isinstance(given, Graph) else given
    return read(given, sizes, rounding)
