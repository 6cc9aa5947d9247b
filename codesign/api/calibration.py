"""Fitting a target's models to measurements."""

from typing import Any

import numpy as np

from codesign.api.explore import explore
from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path
from codesign.hardware.fpga.target import DEFAULT, Target, load_target
from codesign.ir.builder import Graph
from codesign.schedule.plan import Plan


def calibrated_target(
    source: PathLike | None, atoms: PathLike | None, *, system: bool
) -> tuple[Target, list[dict[str, Any]]]:
    """Return the target with its area fitted, or with `system` its host; and the measurements."""
    target = load_target(DEFAULT if source is None else source)
    if not system:
        from codesign.toolflow.synth.calibrate import calibrated

        return calibrated(target, None if atoms is None else as_path(atoms))
    from codesign.toolflow.boards.fit_host import OPTION, fitted_host
    from codesign.toolflow.boards.project import litex_board

    if atoms is not None:
        raise InputError("--system fits the host, which has no atoms; leave out --atoms")
    litex_board(target, OPTION)
    return fitted_host(target, _one_start(source))


def _one_start(target: PathLike | None) -> Plan:
    """Return a small design in which the host only starts the accelerator."""
    graph = Graph("one start")
    weights = graph.constant(np.ones((32, 16), np.int8))
    graph.output("y", graph.matmul(graph.input("x", (8, 32)), weights))
    front = explore(graph.workload(), target=target, max={"host_macs": 0, "macs": 4})
    return front.fastest()._placed
