"""The e-graph's kernel classes in the IR's terms, and which atoms can cover them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias

from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import fuse
from codesign.ir.kernels.layout import Transpose
from codesign.machine.hardware import BANKS, Library
from codesign.machine.job import ORDERS, Tiling
from codesign.rewrites.rule import Facts, Rule
from codesign.rewrites.saturate import ClassId, EGraph
from codesign.rewrites.software import RULES
from codesign.schedule.fit import SLOTS


@dataclass(frozen=True)
class KernelClass:
    """A kernel on matrices, and the tilings under which the e-graph puts it on hardware."""

    kernel: Kernel
    specs: tuple[Spec, ...]
    core: ClassId | None = None
    tilings: tuple[Tiling, ...] = ()

    @cached_property
    def key(self) -> str:
        return repr((self.kernel, self.specs))


def extents(egraph: EGraph, box: ClassId) -> dict[str, int]:
    [(_, *sizes)] = egraph.nodes(box, "Box" if box.sort == "Core" else "Exact")
    return dict(zip("mkn", sizes, strict=True))


class Kernels:
    def __init__(self, egraph: EGraph) -> None:
        self._egraph = egraph
        self.read = cache(self._read)
        self.sites = cache(self._sites)

    def _read(self, eclass: ClassId) -> KernelClass:
        egraph = self._egraph
        for rows, cols, dtype in egraph.nodes(eclass, "Transposed"):
            return KernelClass(Transpose((1, 0)), (Spec((rows, cols), dtype),))
        [(core, chain)] = egraph.nodes(eclass, "Compute")
        stages, specs = self._chain(chain, extents(egraph, core))
        # Large blocks first, because a tie in cost goes to the first.
        tilings = sorted(
            (Tiling(*node[:4]) for node in egraph.nodes(eclass, "Staged")), reverse=True
        )
        return KernelClass(fuse(stages), tuple(specs), core, tuple(tilings))

    def _chain(self, chain: ClassId, size: dict[str, int]) -> tuple[list[Kernel], list[Spec]]:
        def spec(axes: str, dtype: str) -> Spec:
            return Spec(tuple(size[axis] for axis in axes), dtype)

        [(op, args)] = self._egraph.classes[chain]
        if op == "Multiply":
            return [Matmul(args[1], args[3])], [spec("mk", args[0]), spec("kn", args[2])]
        if op == "Read":
            return [], [spec("mn", args[0])]
        stages, specs = self._chain(args[0], size)
        stage = self._egraph.source.stages[args[1]]
        running = fuse(stages).infer(*specs)[0] if stages else specs[0]
        dtype = "int32" if isinstance(stage.kernel, Requantize) else running.dtype
        return [*stages, stage.kernel], specs + [spec(axes, dtype) for axes in stage.extras]

    def _sites(self, eclass: ClassId) -> frozenset[str]:
        """The datapaths that can each do the whole box alone, by splitting and padding."""
        found: set[str] = set()
        for op, args in self._egraph.classes[eclass]:
            if op == "Invoke":
                found.add(args[0])
            elif op == "Split":
                found |= self.sites(args[2]) & self.sites(args[3])
            elif op in ("Single", "Pad"):
                found |= self.sites(args[-1])
        return frozenset(found)
