"""A hardware library as rules and facts for the e-graph."""

from itertools import pairwise

from codesign.hardware.library import Library
from codesign.ir.workload import Workload
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.patterns import ADDED, PatternRule, shipped_rules
from codesign.rewrites.rule import Facts, Rule
from codesign.rewrites.saturate import EGraph, saturate
from codesign.rewrites.software import RULES
from codesign.rewrites.source import Source


def library_rules(library: Library) -> list[Rule]:
    """Return the rewrites within software, and those that the library's atoms bring."""
    return [*RULES, *(rule for kind in library.kinds for rule in kind.rules())]


def saturated(workload: Workload, library: Library, *, covered: bool = False) -> EGraph:
    """Return the workload's e-graph. If it is `covered`, kernels are cut down to datapaths."""
    source = Source(workload, library_patterns(library), LAYOUT_RULES)
    facts = {**library_facts(library), **(covering_facts(library) if covered else {})}
    return saturate(source, library_rules(library), facts)


def library_patterns(library: Library) -> list[PatternRule]:
    own = (rule for kind in library.kinds for rule in kind.patterns())
    return [*shipped_rules(), *ADDED.values(), *own]


def library_facts(library: Library) -> Facts:
    """Return the types that each kind of atom reads."""
    kinds = {(atom.KIND, dtype) for atom in library.tiled_atoms for dtype in atom.TYPES}
    return {"operand-type": list(kinds)}


def covering_facts(library: Library) -> Facts:
    """Return the datapaths, and the splits and pads that bring any box down to calls of one.

    With these, the e-graph holds each way to cover a kernel with calls. The search does without:
    any one datapath covers any box, and its own loops walk that cover.
    """
    atoms = library.tiled_atoms
    datapaths = [(atom.KIND, atom.site, atom.FAMILY, *atom.datapath) for atom in atoms]
    cuts, pads = list[tuple[int | str, ...]](), list[tuple[int | str, ...]]()
    for family in {atom.FAMILY for atom in atoms}:
        own = [atom.datapath for atom in atoms if family == atom.FAMILY]
        for axis, all_sizes in zip("mkn", zip(*own, strict=True), strict=True):
            sizes = sorted(set(all_sizes))
            cuts += [(family, axis, size) for size in sizes]
            steps = pairwise([1, *sizes]) if axis != "m" else ()
            pads += [(family, axis, low, high - 1, high) for low, high in steps]
    return {"datapath": datapaths, "cut": cuts, "pad-to": pads}
