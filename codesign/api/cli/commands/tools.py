"""The commands that need no workload, and the loading of plugins."""

from argparse import Namespace
from collections import Counter

from codesign.api.cli.commands.shared import (
    Outcome,
)
from codesign.base.plugins import load_installed


def load_plugins(files: list[str]) -> None:
    load_installed()
    for file in files:
        from codesign import plugin

        plugin.load(file)


def prove(arguments: Namespace) -> Outcome:
    from codesign.toolflow.proofs.tools import find_sby, find_solver

    find_solver()
    find_sby()
    from codesign.toolflow.proofs.catalogue import obligations, verdict

    load_installed()
    verdicts = list(map(verdict, obligations(arguments.names)))
    width = max(len(each.name) for each in verdicts) + 2
    lines = [
        f"{each.status:9}{each.name:{width}}{each.claim}"
        + (f"\n{'':9}{each.counterexample}" if each.counterexample else "")
        for each in verdicts
    ]
    counts = Counter(each.status for each in verdicts)
    lines.append(", ".join(f"{count} {status}" for status, count in counts.most_common()))
    data = {"obligations": [each._asdict() for each in verdicts]}
    return Outcome(data, "\n".join(lines), not any(each.counterexample for each in verdicts))


def doctor(arguments: Namespace) -> Outcome:
    from codesign.api.doctor import survey
    from codesign.base.cache import cache_folder

    tools = survey()
    lines = [
        f"{'found' if tool.found else 'missing':8}{tool.name:14}{tool.use}\n{'':22}{tool.detail}"
        for tool in tools
    ]
    data = {"tools": [tool._asdict() for tool in tools], "cache": str(cache_folder())}
    return Outcome(data, "\n".join([*lines, f"Builds are cached in {cache_folder()}"]))
