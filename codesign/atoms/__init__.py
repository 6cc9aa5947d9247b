"""The kinds of atom. A new kind is a folder here and an entry in `KINDS`."""

from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.sparse import Sparse
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.atom import Atom

KINDS: dict[str, type[Atom]] = {
    kind.KIND: kind for kind in (Systolic, OutputStationary, Dot, Depthwise, Vector, Sparse)
}
