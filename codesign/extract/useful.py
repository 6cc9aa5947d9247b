"""The part of the default library that one workload and budget can gain from."""

from dataclasses import replace

from codesign.base.numbers import next_power_of_two
from codesign.extract.budget import Budget
from codesign.extract.values import Option, Value, ValueGraph
from codesign.fpga.resources import RESOURCES
from codesign.fpga.target import Target
from codesign.machine.area import own_resources
from codesign.machine.atom import Atom
from codesign.machine.hardware import Shell
from codesign.machine.job import Job
from codesign.machine.library import Library
from codesign.schedule.fit import SLOTS

_FEWEST_CHANNELS = 128  # fewer would save little, and keep tables from loading layers ahead


def useful_part(library: Library, graph: ValueGraph, target: Target, budget: Budget) -> Library:
    """Without the atoms and the table entries that can only add area, and narrow if bytes do."""
    calls = (option.call for value in graph.order for option in value.options)
    jobs = list({call.job for call in calls if call and call.job})
    narrow = int(_bytes_suffice(graph))
    atoms = [atom.narrowed(narrow) for atom in library.atoms]
    atoms += [form for atom in atoms for form in atom.extensions()]
    atoms = [atom for atom in atoms if not atom.is_wasted_on(jobs)]
    most = max(_channels_wanted(atoms, jobs), _FEWEST_CHANNELS)
    shells = tuple(
        Shell(replace(sizes, channels=min(sizes.channels, most)), bus)
        for sizes, bus in library.shells
    )

    def affordable(atom: Atom) -> bool:
        if not budget.limits.keys() & RESOURCES:
            return budget.allows({"macs": atom.macs})
        own = (own_resources(atom, shell, target.model) for shell in shells)
        rows = (used.rounded() for used in own)
        return budget.allows({"macs": atom.macs}) and any(map(budget.allows, rows))

    # With none affordable one stays, so that the budget and not the library is blamed.
    return Library(tuple(filter(affordable, atoms)) or tuple(atoms[:1]), shells)


def _channels_wanted(atoms: list[Atom], jobs: list[Job]) -> int:
    """Enough for any operation's biases and scales, beside those of the next."""
    wanted = (
        max(job.n * atom.repeats(job, job.m, job.n), len(job.epilogue.own_scales) * atom.lanes_out)
        for job in jobs
        for atom in atoms
        if atom.accepts(job)
    )
    return next_power_of_two(SLOTS * int(max(wanted, default=1)))


def _bytes_suffice(graph: ValueGraph) -> bool:
    """Whether some extraction gives narrow atoms all that it could give to wide ones."""
    reached: set[Value] = set()

    def narrow(option: Option) -> bool:
        call = option.call
        if call is None or call.is_view:
            return True
        if call.job:
            return call.job.is_narrow
        # A fusion that only the host can run may hide work that a wide atom would take.
        return not option.rewrites

    for value in graph.order:
        options = (option for option in value.options if reached.issuperset(option.children))
        if value.fixed or value.given or any(map(narrow, options)):
            reached.add(value)
    return reached.issuperset(graph.outputs.values())
