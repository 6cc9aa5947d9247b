"""Tensors by number, each with where it comes from; and making new ones of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from codesign.base.arrays import Array
from codesign.ir.bounds import declared_x_bits
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Gather, Reshape
from codesign.ir.runs import Arrangement, Runs, runs_of, sources_of
from codesign.ir.workload import Workload


@dataclass(frozen=True)
class Origin:
    """Where a tensor comes from: it is an input, a constant, or a kernel on earlier tensors."""

    spec: Spec
    label: str
    fixed: bool
    tensor: str = ""
    kernel: Kernel | None = None
    operands: tuple[int, ...] = ()
    specs: tuple[Spec, ...] = ()
    rule: str = ""  # that made it


class Term(NamedTuple):
    """A numbered tensor in some shape. A reshape makes no new tensor."""

    number: int
    spec: Spec

    def shaped(self, *shape: int) -> "Term":
        return Term(self.number, Reshape(shape).infer(self.spec)[0])


def runs_from(origin: Origin, origins: list[Origin], workload: Workload) -> Runs | None:
    """Return a tensor's runs, if it is a rearrangement that could be a view."""
    if origin.kernel is None or origin.fixed:
        return None
    indices = origins[origin.operands[-1]]
    is_known = isinstance(origin.kernel, Gather) and indices.fixed and indices.tensor
    return runs_of(
        origin.kernel, origin.specs, workload.folded[indices.tensor] if is_known else None
    )


class Constants:
    """The values of fixed tensors, those that rules made included.

    Unless `deferred` is true, a tensor counts as unknown if working it out would take a calibration
    or seeded weights.
    """

    def __init__(self, origins: list[Origin], workload: Workload, *, deferred: bool) -> None:
        self._origins, self._folded, self._deferred = origins, workload.folded, deferred

    def of(self, origin: Origin | None) -> Array | None:
        if origin is None or not origin.fixed:
            return None
        if origin.tensor:
            is_known = self._deferred or origin.tensor not in self._folded.deferred
            return self._folded[origin.tensor] if is_known else None
        operands = []
        for number, spec in zip(origin.operands, origin.specs, strict=True):
            if (operand := self.of(self._origins[number])) is None:
                return None
            operands.append(operand.reshape(spec.shape))
        return origin.kernel.evaluate(*operands)[0] if origin.kernel else None


class Terms:
    """What a rule sees of the tensors so far, and how it adds to them.

    New tensors are marked as made by `rule`, and take `label`.
    """

    def __init__(self, origins: list[Origin], workload: Workload, outputs: Collection[int]) -> None:
        self.origins, self.outputs, self._workload = origins, set(outputs), workload
        self.rule = self.label = ""
        self._made: dict[tuple[object, ...], int] = {}
        self._arrangements: dict[int, Arrangement | None] = {}
        self._readers = defaultdict[int, list[int]](list)
        for number, origin in enumerate(origins):
            for operand in dict.fromkeys(origin.operands):
                self._readers[operand].append(number)

    @property
    def has_narrow_activations(self) -> bool:
        return any(declared_x_bits(call.kernel) for call in self._workload.calls)

    def __getitem__(self, term: Term) -> Origin:
        return self.origins[term.number]

    def term(self, number: int) -> Term:
        return Term(number, self.origins[number].spec)

    def operands(self, term: Term) -> list[Term]:
        return list(map(Term, self[term].operands, self[term].specs))

    def readers(self, term: Term) -> list[Term]:
        """Return what is made from a tensor. Only its own readers count for the workload's."""
        return list(map(self.term, self._readers[term.number]))

    def is_private(self, term: Term) -> bool:
        """Return whether just one operation needs a tensor."""
        return len(self._readers[term.number]) == 1 and term.number not in self.outputs

    def runs(self, term: Term) -> Runs | None:
        return runs_from(self[term], self.origins, self._workload)

    def arrangement(self, term: Term) -> Arrangement | None:
        """Return a chain of rearrangements as one, whose sources are numbers written as text.

        It must be asked of tensors in the order of their numbers, or the chain is cut short.
        """
        if term.number not in self._arrangements:
            found, kernel = None, self[term].kernel
            if kernel and (runs := self.runs(term)):
                parts = [
                    self.operands(term)[at] for at in sources_of(kernel, len(self[term].specs))
                ]
                inner = [self._arrangements.get(part.number) or str(part.number) for part in parts]
                found = Arrangement.of(runs, inner, [part.spec.size for part in parts])
            self._arrangements[term.number] = found
        return self._arrangements[term.number]

    def apply(self, kernel: Kernel, *operands: Term, like: Term | None = None) -> Term:
        """Return a kernel's result, which is named `like` another tensor. It is made only once."""
        specs = tuple(operand.spec for operand in operands)
        [spec] = kernel.infer(*specs)
        if kernel.is_view(*specs):
            return Term(operands[0].number, spec)
        if (key := (kernel, operands)) not in self._made:
            self._made[key] = self.add(kernel, *operands, like=like).number
        return Term(self._made[key], spec)

    def add(self, kernel: Kernel, *operands: Term, like: Term | None = None) -> Term:
        """Return a kernel's result as a tensor of its own, even if there is an equal one."""
        numbers, specs = tuple(t.number for t in operands), tuple(t.spec for t in operands)
        [spec], fixed = kernel.infer(*specs), all(self[each].fixed for each in operands)
        label = self[like].label if like else self.label
        for operand in dict.fromkeys(numbers):
            self._readers[operand] += [len(self.origins)] * bool(self.origins[operand].rule)
        self.origins.append(Origin(spec, label, fixed, "", kernel, numbers, specs, self.rule))
        return Term(len(self.origins) - 1, spec)

    def stands_for(self, new: Term, old: Term) -> None:
        """Note that a new tensor equals an old one, and so is wanted by the same readers."""
        self._readers[new.number] += self._readers[old.number]
        self.outputs |= {new.number} if old.number in self.outputs else set()
