"""The part of the default library that one workload and budget can gain from."""

from dataclasses import replace

from codesign.extract.budget import Budget
from codesign.extract.values import Option, Value, ValueGraph
from codesign.fpga.target import Target
from codesign.machine.area import own_resources
from codesign.machine.atom import Atom
from codesign.machine.hardware import Library


def useful_part(library: Library, graph: ValueGraph, target: Target, budget: Budget) -> Library:
    """Without the atoms that can only add area, and with narrow ones if bytes are enough."""
    calls = (option.call for value in graph.order for option in value.options)
    jobs = list({call.job for call in calls if call and call.job})
    narrow = int(_bytes_suffice(graph))
    atoms = [replace(atom, narrow=narrow) for atom in library.atoms]
    atoms = [atom for atom in atoms if not atom.is_wasted_on(jobs)]

    def affordable(atom: Atom) -> bool:
        own = (own_resources(atom, shell, target.model) for shell in library.shells)
        rows = (used.rounded() for used in own)
        return budget.allows({"macs": atom.macs}) and any(map(budget.allows, rows))

    # With none affordable one stays, so that the budget and not the library is blamed.
    return replace(library, atoms=tuple(filter(affordable, atoms)) or tuple(atoms[:1]))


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
