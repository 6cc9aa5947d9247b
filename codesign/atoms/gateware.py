"""Adding the gateware that an atom's author wrote, and telling them of its faults."""

from collections.abc import Callable, Iterable

from amaranth.hdl import Module, Value

from codesign.hardware.atom import Atom
from codesign.ir.kernels.base import require
from codesign.ir.kernels.templated import called
from codesign.rtl.ports import Hdl
from codesign.rtl.summary import Part


def add_own(
    m: Hdl, name: str, what: str, atom: Atom, build: Callable[[Hdl], Hdl], count: int
) -> list[Hdl]:
    """Add what `build` makes as a submodule of that name, and return its `count` results.

    `what` says what the submodule is, for its comment in the Verilog.
    """

    def gateware() -> Iterable[Hdl]:
        results = build(own)
        require(
            not isinstance(results, Value), f"{atom.KIND} must give a list, with a sum a column"
        )
        return [Value.cast(each) for each in results]

    own = Module()
    m.submodules[name] = Part(what, own)
    results = list(called(atom.KIND, gateware))
    require(len(results) == count, f"{atom.KIND} gives {len(results)} results, not {count}")
    return results
