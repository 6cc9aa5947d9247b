"""The kinds of atom. A new kind is a folder here and an entry in `BUILT_IN`."""

from typing import Any

from codesign.atoms.dataflow import Dataflow
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.sparse import Sparse
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.atom import Atom
from codesign.schedule.pipeline import ComposedAtom

BUILT_IN: tuple[type[Atom], ...] = Systolic, OutputStationary, Dot, Depthwise, Vector, Sparse
KINDS = {kind.KIND: kind for kind in BUILT_IN}  # plugins add theirs


def stored_kinds() -> dict[str, type[Atom]]:
    """Return the kinds that a design can have. No library lists a layer pipeline."""
    return KINDS | {Dataflow.KIND: Dataflow}


def pipeline_kinds() -> list[type[ComposedAtom[Any]]]:
    """Return the kinds of a library that cut up their own work."""
    return [kind for kind in KINDS.values() if issubclass(kind, ComposedAtom)]
