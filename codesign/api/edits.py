"""Holding an edited design to its workload. The checker then holds its program to the design."""

from dataclasses import replace

from codesign.api.design_file import Mapped
from codesign.atoms.dataflow import pipeline_in
from codesign.atoms.library import default_library
from codesign.base.progress import progress
from codesign.hardware.fpga.target import Target
from codesign.ir.expand import expanded
from codesign.rewrites.saturate import saturate
from codesign.rewrites.source import Source
from codesign.search.derivation import underived
from codesign.search.library_facts import saturated
from codesign.search.staged import staged_graph
from codesign.search.values import ValueGraph


def wrong_edit(mapped: Mapped, target: Target) -> str | None:
    """Why its graph is not known to compute its workload."""
    workload, plan = mapped.source.workload, mapped.plan
    if plan.mapping is workload:  # a graph in the accelerator dialect is its own workload
        return None
    workload, usual, mapping = expanded(workload), default_library(target), expanded(plan.mapping)
    own = (atom for atom in (plan.hardware.atoms if plan.hardware else ()) if not atom.contents)
    library = replace(usual, atoms=(*usual.atoms, *own))
    with progress("comparing the design's graph with its workload"):
        cause = underived(ValueGraph(saturated(workload, library)), mapping)
        # Breaking a cycle may have dropped an option that a graph with fewer rules has.
        if cause and not underived(ValueGraph(saturate(Source(workload), ())), mapping):
            return None
        if cause and pipeline_in(plan.hardware):
            return underived(staged_graph(workload), mapping) and cause
    return cause
