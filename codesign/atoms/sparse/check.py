"""Checking the instructions of sparse pipelines.

A pipeline is built for one statement, with names of its own for tensors and loops. That statement
is first matched, term by term, with the one that the operation means. Each instruction then does a
stretch of the outermost loop, `i`, and each array must hold all that this stretch reads of it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.memory import ACTIVATIONS
from codesign.ir.dtypes import Spec, limits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.folding import Call
from codesign.ir.kernels.arithmetic import Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.fused import share_operands
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.sparse.convert import reformatted
from codesign.ir.sparse.notation import parse
from codesign.ir.sparse.tensor import (
    VALUES,
    Format,
    Pattern,
    Sparse,
    format_of,
    parts_of,
    pattern_of,
)
from codesign.ir.sparse.terms import (
    Access,
    Contraction,
    Number,
    Product,
    Term,
    children,
    subterms,
    with_children,
)
from codesign.schedule.checker.claims import need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.memories import NOTHING, Memories, bytes_at, listed
from codesign.schedule.checker.units import UnitChecker
from codesign.schedule.checker.windows import need_fields

_LAYERS = {1: "y(n)=sum(k,w(n,k)*x(k))+b(n)", 2: "y(m,n)=sum(k,w(n,k)*x(m,k))+b(n)"}


class _Operand(NamedTuple):
    """A tensor of the graph; or one whose `arrays` are known."""

    spec: Spec
    tensor: str = ""
    arrays: dict[str, Array] | None = None


def _known(value: Any) -> _Operand:
    if isinstance(value, Sparse):
        return _Operand(value.spec, arrays=value.arrays)
    return _Operand(Spec(value.shape, value.dtype.name), arrays={VALUES: value.reshape(-1)})


def _stretches(pattern: Pattern, span: range) -> dict[str, range]:
    """Return the stretch of each array that lies under those coordinates of the first level."""
    found, positions = {}, range(1)
    for depth, size in enumerate(pattern.sizes):
        first, end = positions.start, positions.stop
        if level := pattern.levels.get(depth):
            ends = (
                level.pos[[first, end]]
                if depth
                else level.crd.searchsorted([span.start, span.stop])
            )
            found[f"pos{depth}"] = range(first, end + 1)
            found[f"crd{depth}"] = positions = range(*ends.tolist())
        else:
            positions = range(first * size, end * size) if depth else span
    return found | {VALUES: positions}


def _sorted(
    term: Term, loops: Sequence[str], levels: Callable[[Access], tuple[object, Sequence[str]]]
) -> tuple[Term, str]:
    """Return the term with its factors sorted by their nameless outlines, and its own outline."""
    if isinstance(term, Access):
        kind, indices = levels(term)
        return term, f"{kind}{[loops.index(i) if i in loops else i for i in indices]}"
    loops = [*loops, *term.indices] if isinstance(term, Contraction) else loops
    parts = [_sorted(child, loops, levels) for child in children(term)]
    parts = sorted(parts, key=lambda part: part[1]) if isinstance(term, Product) else parts
    own, head = (each for each, _ in parts), term if isinstance(term, Number) else type(term)
    outline = f"{head}{getattr(term, 'function', '')}({','.join(each for _, each in parts)})"
    return with_children(term, lambda _: next(own)), outline


class SparseChecker(UnitChecker["Streamed"]):
    """A pipeline keeps nothing from one operation to the next, so each is checked by itself."""

    def begin(self, call: Call) -> "Streamed":
        return Streamed(call, self.memories, self.unit, self.atom)

    def check(self, event: Event, operation: "Streamed", block: Sequence[range]) -> None:
        operation.check(event, block)


class Streamed:
    """One operation on a pipeline, which must have been built for that operation's statement."""

    def __init__(self, call: Call, memories: Memories, unit: str, atom: Any) -> None:
        self.call, self._memories, self._unit, self._netlist = call, memories, unit, atom.netlist
        self._operands: dict[str, _Operand] = {}  # by the pipeline's name for each
        self._sizes: dict[str, int] = {}  # of the pipeline's loops
        self._indices: dict[str, str] = {}  # the operation's index for each of those loops
        self._settings: dict[str, int] = {}  # of a layer's epilogue
        self._reached, pipeline = 0, atom.netlist.pipeline
        [self._result], built = call.kernel.infer(*call.specs), pipeline.statement
        if isinstance(call.kernel, Einsum):
            tensors = (read.tensor for read in call.operands)
            self._given = call.kernel.named(list(map(self._operand, tensors, call.specs)))
            result, body = call.kernel.nest.result, call.kernel.nest.body
        else:
            result, body = self._layer(len(built.result.indices))
        self._match(result, built.result, self._result, pipeline.result)

        def meant_levels(read: Access) -> tuple[object, Sequence[str]]:
            levels, axes = format_of(spec := self._given[read.tensor].spec)
            return (spec.dtype, levels), [read.indices[axis] for axis in axes]

        def built_levels(read: Access) -> tuple[object, Sequence[str]]:
            stored = pipeline.operands[read.tensor]
            return (stored.dtype, stored.levels.lower()), read.indices

        outer = [self._indices[loop] for loop in built.result.indices]
        meant_body, _ = _sorted(body, outer, meant_levels)
        built_body, _ = _sorted(built.body, built.result.indices, built_levels)
        self._compare(meant_body, built_body)
        need(len(set(self._indices.values())) == len(self._indices), "its pipeline has other loops")

    @property
    def is_done(self) -> bool:
        return self._reached == self._sizes["i"]

    def _operand(self, tensor: str, spec: Spec) -> _Operand:
        if self._memories.is_known(tensor := self._memories.owner(tensor)):
            return _known(self._memories.value(tensor))._replace(spec=spec)
        return _Operand(spec, tensor)

    def _layer(self, rank: int) -> tuple[Access, Term]:
        """Return a pruned layer's result and body in index notation, and note its operands."""
        value, cannot = self._memories.value, "its pipeline cannot do this layer"
        reads = [read.tensor for read in self.call.operands]
        (head, (x, w, *_)), *later = share_operands(self.call.kernel, reads)
        assert isinstance(head, Matmul)
        weights, dtype = value(w).reshape(self.call.specs[1].shape), self._result.dtype
        need(weights.ndim == 2 and not head.w_zero_point and rank in _LAYERS, cannot)
        (depth, width), (low, high) = weights.shape, limits(dtype)
        # A pipeline multiplies by `x` as it is, so the zero point goes into the biases.
        biases = -head.x_zero_point * weights.sum(axis=0, dtype=np.int64)
        self._settings = {} if dtype == "int32" else {"low": low, "high": high}
        for stage, own in later:
            if isinstance(stage, Bias):
                biases = biases + value(own[0]).reshape(-1)
            elif isinstance(stage, Requantize):
                pairs = np.stack([np.broadcast_to(value(t).reshape(-1), width) for t in own], 1)
                self._operands["scales"] = _known(pairs.astype("<i4").view("<i8")[:, 0])
                self._settings["rounding"] = ROUNDINGS.index(stage.rounding)
                self._settings["zero_point"] = stage.zero_point
            else:
                need(isinstance(stage, Clamp | Relu) and dtype != "int32", cannot)
                self._settings |= stage.params() if isinstance(stage, Clamp) else {"low": 0}
        need(("scales" in self._operands) == (dtype != "int32"), cannot)
        rows = (self._result.rows,)[: rank - 1]
        need(rows or self._result.rows == 1, "its pipeline takes only one row")
        self._result, statement = Spec((*rows, width), dtype), parse(_LAYERS[rank])
        self._given = {
            "w": _known(reformatted(weights.T, Format.named("csr", 2))),
            "x": self._operand(x, Spec((*rows, depth), self.call.specs[0].dtype)),
            "b": _known(biases.astype(np.int32)),
        }
        return statement.result, statement.body

    def _compare(self, meant: Term, built: Term) -> None:
        """Require two terms to be the same but for their names, and note how those pair off."""
        shapes = {(type(t), len(children(t)), getattr(t, "function", "")) for t in (meant, built)}
        need(len(shapes) == 1, "its pipeline computes something else")
        if isinstance(meant, Access) and isinstance(built, Access):
            self._operands[built.tensor] = own = self._given[meant.tensor]
            self._match(meant, built, own.spec, self._netlist.pipeline.operands[built.tensor])
        for pair in zip(children(meant), children(built), strict=True):
            self._compare(*pair)
        if isinstance(meant, Contraction) and isinstance(built, Contraction):
            summed = [self._indices.get(loop) for loop in built.indices]
            need(summed == [*meant.indices], "its pipeline sums over another index")
        need(not isinstance(meant, Number) or meant == built, "its pipeline has another number")

    def _match(self, meant: Access, built: Access, spec: Spec, stored: Any) -> None:
        """Require a tensor to be `stored` as the pipeline takes it, and pair off its loops."""
        levels, axes = format_of(spec)
        widths = [part.item for name, part in parts_of(spec).items() if name.startswith("crd")]
        stored_widths = [2 if level == "c" else 4 for level in stored.levels if level != "d"]
        same = (stored.dtype, stored.levels.lower(), stored_widths) == (spec.dtype, levels, widths)
        need(same, f"its pipeline takes another type or format of {meant.tensor}")
        for loop, axis in zip(built.indices, axes, strict=True):
            index, self._sizes[loop] = meant.indices[axis], spec.shape[axis]
            need(self._indices.setdefault(loop, index) == index, "its pipeline has other loops")

    def check(self, event: Event, block: Sequence[range]) -> None:
        [span], size, netlist = block, self._sizes["i"], self._netlist
        need(span.start == self._reached < span.stop <= size, "its blocks do not follow each other")
        self._reached = span.stop
        wanted = self._settings | {f"end_{loop}": end for loop, end in self._sizes.items()}
        wanted |= {"first_i": span.start, "end_i": span.stop, "finish": self.is_done}
        stretches = {}
        for name, operand in self._operands.items():
            # An operand whose first level is not the outermost loop's is read whole by every block.
            pattern, follows = (
                pattern_of(operand.spec),
                netlist.pipeline.indices(name)[:1] == ("i",),
            )
            whole = range(pattern.sizes[0] if pattern.sizes else 1)
            stretches[name] = own = _stretches(pattern, span if follows else whole)
            if "crd0" in own:
                wanted |= {f"{name}_first": own["crd0"].start, f"{name}_end": own["crd0"].stop}
            for depth in range(len(pattern.sizes)):
                dense_below = len(pattern.format.levels[depth + 1 :].split("c")[0])
                wanted[f"{name}_stride{depth}"] = math.prod(
                    pattern.sizes[depth + 1 :][:dense_below]
                )
        for name, field in netlist.settings.items():
            if name in wanted:
                need_fields(
                    event, **{name: wanted[name] if field.signed else wanted[name] % 2**field.bits}
                )

        terms = subterms(netlist.pipeline.statement.body)
        numbers = sorted(term.value for term in terms if isinstance(term, Number))
        given = sorted(value for name, value in event.fields.items() if name.startswith("number"))
        need(given == numbers, "it has other numbers")
        for name, table in netlist.tables.items():
            self._check_array(event, name, table, stretches[table.operand][table.part])
        self._write(event, span)

    def _check_array(self, event: Event, name: str, table: Any, stretch: range) -> None:
        """Require one of the atom's arrays to hold that stretch of its operand's."""
        own, [bank] = self._operands[table.operand], self._memories.banks[f"{self._unit}_{name}"]
        part = parts_of(own.spec)[table.part]
        tags = bank.read(where := slice(stretch.start * part.item, stretch.stop * part.item), event)
        if own.arrays is None:
            homes = self._memories.home(own.tensor) + part.offset + listed(where)
            need(np.array_equal(tags, homes), f"in place of {name} it reads other bytes")
        else:
            values = own.arrays[table.part][stretch.start : stretch.stop]
            self._memories.expect_bytes(tags, values.astype(part.dtype), name)

    def _write(self, event: Event, span: range) -> None:
        """Tag the bytes that the instruction writes as that stretch of each array of the result."""
        result, home = self._result, self._memories.home(self.call.results[0].tensor)
        stretches, taken = _stretches(pattern_of(result), span), list[range]()
        bank = self._memories.banks[ACTIVATIONS][event.fields["out_bank"]]
        for name, part in parts_of(result).items():
            if name.startswith("crd"):
                need_fields(event, **{f"count{name[3:]}": stretches[name].start})
            homes = home + part.offset + np.array(stretches[name], np.int64) * part.item
            tags = bytes_at(homes, part.item).copy()
            # A running count or sum is the final one only at the ends of the outermost loop.
            if (name == "pos0" or not result.shape) and not self.is_done:
                tags[-1] = NOTHING
            if name == "pos0" and span.start:
                tags[0] = NOTHING
            own = range(first := event.fields[f"out_{name}"], first + tags.size)
            need(
                all(own.start >= r.stop or r.start >= own.stop for r in taken), "its arrays overlap"
            )
            taken.append(own)
            bank.write(slice(own.start, own.stop), tags, event)
