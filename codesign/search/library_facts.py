"""A hardware library as rules and facts for the e-graph."""

from itertools import pairwise
from typing import Any

from codesign.hardware.library import Library
from codesign.hardware.tiling import ORDERS
from codesign.ir.workload import Workload
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.patterns import ADDED, PatternRule, shipped_rules
from codesign.rewrites.rule import Facts, Rule
from codesign.rewrites.saturate import EGraph, saturate
from codesign.rewrites.software import RULES
from codesign.rewrites.source import Source
from codesign.schedule.fit import SLOTS

# A shorter slice of a reduction would spend more on its instruction than on its work.
_SHORTEST_REDUCTION = 16


def library_rules(library: Library) -> list[Rule]:
    """Return the rewrites within software, and those that the library's atoms bring."""
    return [*RULES, *(rule for kind in library.kinds for rule in kind.rules())]


def saturated(workload: Workload, library: Library) -> EGraph:
    source = Source(workload, library_patterns(library), LAYOUT_RULES)
    return saturate(source, library_rules(library), library_facts(library))


def library_patterns(library: Library) -> list[PatternRule]:
    own = (rule for kind in library.kinds for rule in kind.patterns())
    return [*shipped_rules(), *ADDED.values(), *own]


def library_facts(library: Library) -> Facts:
    """Return what the atoms say of themselves, and the splits, pads and blocks that they need."""
    facts: dict[str, set[tuple[int | str, ...]]] = {"cut": set(), "pad-to": set()}
    atoms = library.tiled_atoms
    for atom in atoms:
        for relation, rows in atom.facts().items():
            facts.setdefault(relation, set()).update(rows)
    # Only the largest accumulators decide what blocks there are, and each more is another join.
    held = facts.get("accumulators", set())
    facts["accumulators"] = {a for a in held if not any(_is_within(a, b) for b in held - {a})}
    for family in {atom.FAMILY for atom in atoms}:
        datapaths = [atom.datapath for atom in atoms if family == atom.FAMILY]
        for axis, all_sizes in zip("mkn", zip(*datapaths, strict=True), strict=True):
            sizes = sorted(set(all_sizes))
            facts["cut"] |= {(family, axis, size) for size in sizes}
            if axis != "m":
                steps = pairwise([1, *sizes])
                facts["pad-to"] |= {(family, axis, low, high - 1, high) for low, high in steps}

    bank = max(sizes.bank_bytes for sizes, _ in library.memory_configs)
    weights = max(sizes.weights for sizes, _ in library.memory_configs) // SLOTS
    doublings = range(max(bank, weights).bit_length())
    facts["block"] = {
        (axis, unit << power)
        for atom in atoms
        for axis, side in (("m", 1), ("k", atom.datapath.k), ("n", atom.datapath.n))
        for unit in (1, side)
        for power in doublings
        if axis != "k" or unit << power >= min(_SHORTEST_REDUCTION, weights // atom.datapath.n)
    }
    facts["block-bytes"] = {(bank, weights)}
    facts["loop-order"] = {(order, int(order[0] == "m")) for order in ORDERS}
    return facts


def _is_within(one: Any, other: Any) -> bool:
    return bool(one[0] == other[0] and one[1] <= other[1] and one[2] <= other[2])
