"""The jobs that check a front's designs, and the workers that take them."""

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
    """They get this process's plugins."""
    load_installed()
    foreign = {
        name: kind for name, kind in KINDS.items() if not kind.__module__.startswith("codesign.")
    }
    added = [foreign, *map(dict, _REGISTRIES[1:])]
    return Workers(
        jobs, scheduler, partial(_register, added), digest(pickled(added)) if any(added) else ""
    )


def _register(added: Sequence[dict[str, Any]]) -> None:
    load_installed()
    for registry, entries in zip(_REGISTRIES, added, strict=True):
        registry.update(entries)


def tool_versions(*, verify: bool, synth: bool) -> dict[str, str]:
    """Of those that the checks will use here. It raises at once if one is missing."""
    found = {}
    if verify:
        from codesign.toolflow.verify.harness import BUILT_IN, choose_simulator

        simulator = choose_simulator("auto", needs_verilog=False)
        found["verify"] = simulator.version if simulator else BUILT_IN
    if synth:
        from codesign.toolflow.synth.tools import find_tool

        found["synth"] = repr(find_tool("yosys"))
    return found


def measured(
    designs: Sequence[Design], tools: dict[str, str], workers: Workers
) -> dict[str, dict[str, Any]]:
    """By design, the columns that each of `tools` gives."""
    jobs: list[tuple[str, Task]] = []
    for design in designs:
        if version := tools.get("verify"):
            jobs.append(
                (
                    design.id,
                    Task(
                        ("verify", version, design.id),
                        _verified,
                        (design._mappings, design._target),
                        kept=True,
                    ),
                )
            )
        if version := tools.get("synth"):
            key = "synth", version, repr(design._built), design._target.family.name
            jobs.append(
                (design.id, Task(key, _synthesised, (design._built, design._target), kept=True))
            )
    columns: dict[str, dict[str, Any]] = {}
    for (name, _), result in zip(
        jobs, workers.run("checking designs", [job for _, job in jobs]), strict=True
    ):
        columns.setdefault(name, {}).update(result)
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
