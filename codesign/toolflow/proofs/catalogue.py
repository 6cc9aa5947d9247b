"""Every obligation, and what comes of checking each."""

import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from codesign.base.errors import InputError, unknown
from codesign.base.progress import progress
from codesign.toolflow.proofs.control import control_obligations
from codesign.toolflow.proofs.datapath import datapath_obligations
from codesign.toolflow.proofs.multipliers import multiplier_obligations
from codesign.toolflow.proofs.obligation import FAILED, Obligation, Refuted
from codesign.toolflow.proofs.rules import rule_obligations
from codesign.toolflow.proofs.splits import split_obligation
from codesign.toolflow.proofs.stages import stage_obligations
from codesign.toolflow.proofs.streams import stream_obligations
from codesign.toolflow.proofs.verilog import verilog_obligations
from codesign.toolflow.proofs.widths import width_obligations


class Verdict(NamedTuple):
    name: str
    status: str
    claim: str
    counterexample: str | None
    seconds: float


def obligations(patterns: Sequence[str] = ()) -> list[Obligation]:
    """Those whose names match any of the patterns, or all."""
    every = [
        *rule_obligations(),
        split_obligation(),
        *stream_obligations(),
        *multiplier_obligations(),
        *width_obligations(),
        *stage_obligations(),
        *datapath_obligations(),
        *control_obligations(),
        *verilog_obligations(),
    ]
    names = [each.name for each in every]
    for pattern in (p for p in patterns if not any(fnmatchcase(name, p) for name in names)):
        raise InputError(unknown("obligation", pattern, names))
    return [o for o in every if not patterns or any(fnmatchcase(o.name, p) for p in patterns)]


def verdict(obligation: Obligation) -> Verdict:
    (name, claim, check, status), cause, began = obligation, None, time.perf_counter()
    try:
        with progress(f"proving {name}"):
            check()
    except Refuted as error:
        status, cause = FAILED, str(error)
    return Verdict(name, status, claim, cause, round(time.perf_counter() - began, 3))
