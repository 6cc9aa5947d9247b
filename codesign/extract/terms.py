"""The e-graph's kernel classes in the IR's terms, and the ways that atoms cover their boxes."""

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
from codesign.schedule.fit import SLOTS

# A shorter slice of a reduction would spend more on its instruction than on its work.
_SHORTEST_REDUCTION = 16


def library_rules(library: Library) -> list[Rule]:
    return [rule for kind in library.kinds for rule in kind.rules()]


def library_facts(library: Library) -> Facts:
    """What the atoms say of themselves, and the splits, pads and blocks that they call for."""
    facts: dict[str, set[tuple[int | str, ...]]] = {"cut": set(), "pad-to": set()}
    for atom in library.atoms:
        for relation, rows in atom.facts().items():
            facts.setdefault(relation, set()).update(rows)
    for family in {atom.FAMILY for atom in library.atoms}:
        datapaths = [atom.datapath for atom in library.atoms if family == atom.FAMILY]
        for axis, all_sizes in zip("mkn", zip(*datapaths, strict=True), strict=True):
            sizes = sorted(set(all_sizes))
            facts["cut"] |= {(family, axis, size) for size in sizes}
            if axis != "m":
                steps = pairwise([1, *sizes])
                facts["pad-to"] |= {(family, axis, low, high - 1, high) for low, high in steps}

    bank = max(sizes.activations for sizes in library.scratchpads) // BANKS
    weights = max(sizes.weights for sizes in library.scratchpads) // SLOTS
    doublings = range(max(bank, weights).bit_length())
    facts["block"] = {
        (axis, unit << power)
        for atom in library.atoms
        for axis, side in (("m", 1), ("k", atom.datapath.k), ("n", atom.datapath.n))
        for unit in (1, side)
        for power in doublings
        if axis != "k" or unit << power >= min(_SHORTEST_REDUCTION, weights // atom.datapath.n)
    }
    facts["block-bytes"] = {(bank, weights)}
    facts["loop-order"] = {(order, int(order[0] == "m")) for order in ORDERS}
    return facts


class Invoke(NamedTuple):
    """One call of the datapath that `site` names."""

    site: str


class Pad(NamedTuple):
    axis: str
    size: int
    inner: "Term"


class Split(NamedTuple):
    """`count` pieces of `size` like `head`, and what is left as `tail`."""

    axis: str
    size: int
    count_of_heads: int
    head: "Term"
    tail: "Term"


Term: TypeAlias = Invoke | Pad | Split


def sites_of(term: Term) -> set[str]:
    if isinstance(term, Invoke):
        return {term.site}
    return sites_of(term.inner) if isinstance(term, Pad) else sites_of(term.head) | sites_of(term.tail)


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
        stages, specs = self._chain(chain, self._extents(core))
        # Large blocks first, because a tie in cost goes to the first.
        tilings = sorted((Tiling(*node[:4]) for node in egraph.nodes(eclass, "Staged")), reverse=True)
        return KernelClass(fuse(stages), tuple(specs), core, tuple(tilings))

    def _extents(self, eclass: ClassId) -> dict[str, int]:
        [(_, *sizes)] = self._egraph.nodes(eclass, "Box" if eclass.sort == "Core" else "Exact")
        return dict(zip("mkn", sizes, strict=True))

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

    def terms(self, eclass: ClassId, sites: Collection[str]) -> Iterator[Term]:
        """Every term of a box that calls only those datapaths, those with no split first."""
        nodes = self._egraph.nodes
        yield from (Invoke(site) for site, _ in sorted(nodes(eclass, "Invoke")) if site in sites)
        for (tile,) in nodes(eclass, "Single"):
            yield from self.terms(tile, sites)
        for axis, _, inner in sorted(nodes(eclass, "Pad")):
            size = self._extents(inner)[axis]
            yield from (Pad(axis, size, term) for term in self.terms(inner, sites))
        splits = [(axis, self._extents(head)[axis], count, head, tail) for axis, count, head, tail in nodes(eclass, "Split")]
        for axis, size, count, head, tail in sorted(splits):
            for pair in product(self.terms(head, sites), self.terms(tail, sites)):
                yield Split(axis, size, count, *pair)
