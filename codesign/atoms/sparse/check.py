"""The instructions of pipelines. Each array must hold all that the block reads of it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from codesign.base.arrays import Array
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
from codesign.schedule.checker.memories import NOTHING, Memories, bytes_at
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


def _stretches(pattern: Pattern, first: int, end: int) -> dict[str, range]:
    """Return the stretch of each array that lies under those coordinates of the first level."""
    found, at = {}, range(1)
    for depth, size in enumerate(pattern.sizes):
        if level := pattern.levels.get(depth):
            ends = (
                (level.pos[at.start], level.pos[at.stop])
                if depth
                else level.crd.searchsorted([first, end])
            )
            found[f"pos{depth}"], at = range(at.start, at.stop + 1), range(*map(int, ends))
            found[f"crd{depth}"] = at
        else:
            at = range(at.start * size, at.stop * size) if depth else range(first, end)
    return found | {VALUES: at}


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
    """One operation on a pipeline, which must have been composed for that operation's statement."""

    def __init__(self, call: Call, memories: Memories, unit: str, atom: Any) -> None:
        self.call, self._memories, self._unit, self._netlist = call, memories, unit, atom.netlist
        self._operands: dict[str, _Operand] = {}
        self._sizes: dict[str, int] = {}
        self._letters: dict[str, str] = {}
        self._settings: dict[str, int] = {}
        self._reached, pipeline = 0, atom.netlist.pipeline
        [self._result] = call.kernel.infer(*call.specs)
        if isinstance(call.kernel, Einsum):
            reads = zip(call.operands, call.specs, strict=True)
            self._given = call.kernel.named(
                [self._operand(read.tensor, spec) for read, spec in reads]
            )
            result, body = call.kernel.nest.result, call.kernel.nest.body
        else:
            result, body = self._layer(len(pipeline.statement.result.indices))
        self._match(result, pipeline.statement.result, self._result, pipeline.result)
        kinds = {name: (own.dtype, own.levels.lower()) for name, own in pipeline.operands.items()}

        def meant(read: Access) -> tuple[object, Sequence[str]]:
            levels, axes = format_of(spec := self._given[read.tensor].spec)
            return (spec.dtype, levels), [read.indices[axis] for axis in axes]

        outer = [self._letters[letter] for letter in pipeline.statement.result.indices]
        self._compare(
            _sorted(body, outer, meant)[0],
            _sorted(
                pipeline.statement.body,
                pipeline.statement.result.indices,
                lambda read: (kinds[read.tensor], read.indices),
            )[0],
        )
        need(len(set(self._letters.values())) == len(self._letters), "its pipeline has other loops")

    @property
    def is_done(self) -> bool:
        return self._reached == self._sizes["i"]

    def _operand(self, tensor: str, spec: Spec) -> _Operand:
        tensor = self._memories.owner(tensor)
        known = self._memories.is_known(tensor)
        return (
            _known(self._memories.value(tensor))._replace(spec=spec)
            if known
            else _Operand(spec, tensor)
        )

    def _layer(self, rank: int) -> tuple[Access, Term]:
        reads = [self._memories.owner(read.tensor) for read in self.call.operands]
        (head, (x, w, *_)), *later = share_operands(self.call.kernel, reads)
        assert isinstance(head, Matmul)
        weights = self._memories.value(w).reshape(self.call.specs[1].shape)
        value = self._memories.value
        need(
            weights.ndim == 2 and not head.w_zero_point and rank in _LAYERS,
            "its pipeline cannot do this layer",
        )
        (depth, width), dtype = weights.shape, self._result.dtype
        biases = -head.x_zero_point * weights.sum(axis=0, dtype=np.int64)
        bounds = dict(zip(("low", "high"), limits(dtype), strict=True))
        for stage, own in later:
            if isinstance(stage, Bias):
                biases = biases + value(own[0]).reshape(-1)
            elif isinstance(stage, Requantize):
                pairs = np.stack([np.broadcast_to(value(t).reshape(-1), width) for t in own], 1)
                self._operands["scales"] = _known(pairs.astype("<i4").view("<i8")[:, 0])
                self._settings |= {
                    "rounding": ROUNDINGS.index(stage.rounding),
                    "zero_point": stage.zero_point,
                }
            else:
                need(
                    isinstance(stage, Clamp | Relu) and dtype != "int32",
                    "its pipeline cannot do this layer",
                )
                bounds |= stage.params() if isinstance(stage, Clamp) else {"low": 0}
        need(
            ("scales" in self._operands) == (dtype != "int32"), "its pipeline cannot do this layer"
        )
        self._settings |= bounds if dtype != "int32" else {}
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
        alike = type(meant) is type(built) and len(children(meant)) == len(children(built))
        need(
            alike and getattr(meant, "function", "") == getattr(built, "function", ""),
            "its pipeline computes something else",
        )
        if isinstance(meant, Access) and isinstance(built, Access):
            self._operands[built.tensor] = own = self._given[meant.tensor]
            self._match(meant, built, own.spec, self._netlist.pipeline.operands[built.tensor])
        for pair in zip(children(meant), children(built), strict=True):
            self._compare(*pair)
        if isinstance(meant, Contraction) and isinstance(built, Contraction):
            need(
                [self._letters.get(i) for i in built.indices] == [*meant.indices],
                "its pipeline sums over another index",
            )
        need(not isinstance(meant, Number) or meant == built, "its pipeline has another number")

    def _match(self, meant: Access, built: Access, spec: Spec, stored: Any) -> None:
        levels, axes = format_of(spec)
        widths = [p.item for k, p in parts_of(spec).items() if k.startswith("crd")]
        own = (
            stored.dtype,
            stored.levels.lower(),
            [2 if k == "c" else 4 for k in stored.levels if k != "d"],
        )
        need(
            own == (spec.dtype, levels, widths),
            f"its pipeline takes another type or format of {meant.tensor}",
        )
        for letter, axis in zip(built.indices, axes, strict=True):
            need(
                self._letters.setdefault(letter, meant.indices[axis]) == meant.indices[axis],
                "its pipeline has other loops",
            )
            self._sizes[letter] = spec.shape[axis]

    def check(self, event: Event, block: Sequence[range]) -> None:
        [span], size = block, self._sizes["i"]
        need(span.start == self._reached < span.stop <= size, "its blocks do not follow each other")
        self._reached, wanted = span.stop, {f"end_{loop}": n for loop, n in self._sizes.items()}
        wanted |= self._settings | {
            "first_i": span.start,
            "end_i": span.stop,
            "finish": span.stop == size,
        }
        stretches = {}
        for name, (spec, *_) in self._operands.items():
            pattern, follows = pattern_of(spec), self._netlist.pipeline.indices(name)[:1] == ("i",)
            stretches[name] = own = _stretches(
                pattern, *((span.start, span.stop) if follows else (0, *pattern.sizes[:1], 1)[:2])
            )
            wanted |= (
                {f"{name}_first": own["crd0"].start, f"{name}_end": own["crd0"].stop}
                if "crd0" in own
                else {}
            )
            for depth in range(len(pattern.sizes)):
                dense = pattern.format.levels[depth + 1 :].split("c")[0]
                wanted[f"{name}_stride{depth}"] = int(
                    np.prod(pattern.sizes[depth + 1 :][: len(dense)], dtype=np.int64)
                )
        numbers = [
            t.value
            for t in subterms(self._netlist.pipeline.statement.body)
            if isinstance(t, Number)
        ]
        given = [value for name, value in event.fields.items() if name.startswith("number")]
        need(sorted(given) == sorted(numbers), "it has other numbers")
        settings = self._netlist.settings.items()
        need_fields(
            event,
            **{
                k: wanted[k] if f.signed else wanted[k] % 2**f.bits
                for k, f in settings
                if k in wanted
            },
        )
        for name, table in self._netlist.tables.items():
            self._check_array(
                event, name, table.operand, table.part, stretches[table.operand][table.part]
            )
        self._write(event, span)

    def _check_array(
        self, event: Event, name: str, operand: str, array: str, stretch: range
    ) -> None:
        own, [bank] = self._operands[operand], self._memories.banks[f"{self._unit}_{name}"]
        part = parts_of(own.spec)[array]
        where = slice(stretch.start * part.item, stretch.stop * part.item)
        tags = bank.read(where, event)
        if own.arrays is None:
            home = self._memories.home(own.tensor) + part.offset
            need(
                np.array_equal(tags, np.arange(where.start, where.stop) + home),
                f"in place of {name} it reads other bytes",
            )
        else:
            self._memories.expect_bytes(
                tags, own.arrays[array][stretch.start : stretch.stop].astype(part.dtype), name
            )

    def _write(self, event: Event, span: range) -> None:
        result, home = self._result, self._memories.home(self.call.results[0].tensor)
        stretches = _stretches(pattern_of(result), span.start, span.stop)
        last = span.stop == self._sizes["i"]
        bank, taken = self._memories.banks["activations"][event.fields["out_bank"]], list[range]()
        for name, part in parts_of(result).items():
            need_fields(
                event,
                **{f"count{name[3:]}": stretches[name].start} if name.startswith("crd") else {},
            )
            tags = bytes_at(
                home + part.offset + np.array(stretches[name], np.int64) * part.item, part.item
            ).copy()
            # A running count or sum is the final one only at the ends of the outermost loop.
            if name == "pos0" or not result.shape:
                tags[-1] = tags[-1] if last else NOTHING
                tags[0] = NOTHING if name == "pos0" and span.start else tags[0]
            first = event.fields[f"out_{name}"]
            need(
                not any(first < r.stop and r.start < first + tags.size for r in taken),
                "its arrays overlap",
            )
            taken.append(range(first, first + tags.size))
            bank.write(slice(first, first + tags.size), tags, event)
