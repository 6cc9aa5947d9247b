"""The workers that search and check, and the tasks that check a front's designs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from codesign.api.design import Design
from codesign.api.design_file import Mapped
from codesign.atoms import KINDS
from codesign.base.files import digest
from codesign.base.plugins import load_installed, pickled
from codesign.base.workers import Task, Workers
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.resources import Resources
from codesign.hardware.fpga.target import Target
from codesign.ir import dialects, kernels
from codesign.rewrites import patterns

_REGISTRIES: tuple[dict[str, Any], ...] = (KINDS, kernels.ADDED, patterns.ADDED, dialects.ADDED)


def workers_for(jobs: int | None, scheduler: str | None) -> Workers:
    """Return the workers for those options, each of which is given this process's plugins."""
    load_installed()
    foreign = {k: kind for k, kind in KINDS.items() if not kind.__module__.startswith("codesign.")}
    added = [foreign, *map(dict, _REGISTRIES[1:])]
    salt = digest(pickled(added)) if any(added) else ""
    return Workers(jobs, scheduler, partial(_register, added), salt)


def _register(added: Sequence[dict[str, Any]]) -> None:
    load_installed()
    for registry, entries in zip(_REGISTRIES, added, strict=True):
        registry.update(entries)


def tool_versions(*, verify: bool, synth: bool, on_cluster: bool) -> dict[str, str]:
    """Return the version of the tool for each check that is asked for, or raise if one is missing.

    A cluster's tools are its own, and are not looked for here.
    """
    found = {}
    if verify:
        found["verify"] = "a cluster's" if on_cluster else _simulator_version()
    if synth:
        from codesign.toolflow.synth.tools import find_tool

        found["synth"] = "a cluster's" if on_cluster else repr(find_tool("yosys"))
    return found


def _simulator_version() -> str:
    from codesign.toolflow.verify.harness import BUILT_IN, choose_simulator

    simulator = choose_simulator("auto", needs_verilog=False)
    return simulator.version if simulator else BUILT_IN


def measured(
    designs: Sequence[Design], tools: dict[str, str], workers: Workers
) -> dict[str, dict[str, Any]]:
    """Run the checks that `tools` names, and return the columns that they give for each design."""
    owners, tasks = [], []
    for design in designs:
        hardware, target = design._built, design._target
        if version := tools.get("verify"):
            key: tuple[str, ...] = "verify", version, design.id
            tasks.append(Task(key, _verified, (design._mappings, target), kept=True))
        if version := tools.get("synth"):
            key = "synth", version, repr(hardware), target.family.name
            tasks.append(Task(key, _synthesised, (hardware, target), kept=True))
        owners += [design.id] * len(tools)
    columns: dict[str, dict[str, Any]] = {}
    for owner, result in zip(owners, workers.run("checking designs", tasks), strict=True):
        columns.setdefault(owner, {}).update(result)
    return columns


def _verified(mappings: Sequence[Mapped], target: Target) -> dict[str, Any]:
    result = Design(mappings, target).verify()
    return {
        "verified": result.passed,
        "simulated_cycles": result.simulated_cycles,
        "mismatches": result.mismatches,
    }


def _synthesised(hardware: Hardware | None, target: Target) -> dict[str, Any]:
    from codesign.api.synthesis import netlist_of

    used = netlist_of(hardware, target).used if hardware else Resources()
    return {f"synth_{name}": count for name, count in used.rounded().items()}
