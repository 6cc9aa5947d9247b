"""Composing the stages for an expression. Its gateware, area and timing all follow these."""

from collections.abc import Sequence
from functools import cache, reduce
from itertools import takewhile
from typing import NamedTuple

from codesign.atoms.sparse.pipeline import LONG, Pipeline, inner_sum, level_kinds, read_pipeline
from codesign.atoms.sparse.stages import (
    ALWAYS,
    Compute,
    Field,
    Gather,
    Loop,
    Merge,
    Reduce,
    Scan,
    Stage,
    Test,
    Write,
    Written,
    arrays_of,
    combined,
    scans,
)
from codesign.base.numbers import ceil_div, ceil_log2
from codesign.hardware.isa import result_bits
from codesign.hardware.memory import SCALE_BYTES, SHIFT_BITS
from codesign.ir.dtypes import BYTES, item_bytes
from codesign.ir.kernels.base import require
from codesign.ir.sparse.tensor import DENSE, VALUES
from codesign.ir.sparse.terms import Access, Add, Contraction, Map, Number, Term, accesses, children

MAX_ARRAYS = 14  # a load can name no more, beside the memories of other atoms
SCALES = "scales"  # the operand that rescales a result
FOLDED = 4  # lanes that one stage adds up


class Table(NamedTuple):
    """One array of an operand, on chip. A read gives `span` neighbouring elements from each of
    `copies` addresses. One that is `streamed` follows the outermost loop; others are held whole."""

    operand: str
    part: str
    item: int
    bits: int  # of an element, that are kept
    streamed: bool
    span: int = 1
    copies: int = 1


class _Step(NamedTuple):
    """A term of a position: a field, times the instruction's `stride` if there is one."""

    field: str
    stride: str
    ramps: bool  # each lane is one further


class Netlist:
    """`settings` are the instruction's fields that the stages read. Positions have `position_bits`:
    an array lies in its RAM modulo that RAM's size, so no more matter."""

    def __init__(self, pipeline: Pipeline, along: str, lanes: int, position_bits: int) -> None:
        self.pipeline, self._along, self._lanes, self._bits = pipeline, along, lanes, position_bits
        self.fields: dict[str, Field] = {}
        self.settings: dict[str, Field] = {}
        self.tables: dict[str, Table] = {}
        self.stages: list[Stage] = []
        self._reads = {each.tensor: each for each in accesses(pipeline.statement.body)}
        self._found: dict[str, Test | str] = dict.fromkeys(self._reads, ALWAYS)
        self._scanned: dict[tuple[str, int], str] = {}  # positions, by operand and level
        self._coordinates: dict[str, str] = {}
        self._ramping: set[str] = set()
        self._loops: list[Loop] = []
        self._sums: dict[Contraction, str] = {}
        has_its_loop = (lanes > 1) == bool(along) and along in ("", *pipeline.loops)
        require(has_its_loop, "lanes must be 1, or lie along a loop")
        self.write = self._result()
        self._prune()
        require(len(self.tables) <= MAX_ARRAYS, f"it reads over {MAX_ARRAYS} arrays")

    @property
    def latency(self) -> int:
        return sum(stage.latency for stage in self.stages)

    @property
    def is_rescaled(self) -> bool:
        return self.pipeline.result.dtype != "int32"

    def field(self, name: str) -> Field:
        return self.fields.get(name) or self.settings[name]

    def _result(self) -> Write:
        statement, kinds = self.pipeline.statement, self.pipeline.result.levels
        for kind in kinds:
            self._loop(statement.body, whole=kind == DENSE, summed=False)
        value, loops = self._value(statement.body), self._loops[: len(kinds)]
        if self.is_rescaled:
            value = self._rescaled(value)
        levels = tuple(
            Written(loop.hit, loop.closes, self._coordinates[index] if kind != DENSE else "")
            for loop, index, kind in zip(loops, statement.result.indices, kinds, strict=True)
        )
        present = ALWAYS if kinds[-1:] in ("", DENSE) else self._present(statement.body)
        when = combined(True, *(loop.hit for loop in loops[-1:]), present)
        return Write(levels, value, when, loops[-1].filled if loops else "")

    def _field(self, stem: str, bits: int, lanes: int = 1, *, signed: bool = False) -> str:
        self.fields[name := f"{stem}{len(self.fields)}"] = Field(bits, lanes, signed)
        return name

    def _setting(self, name: str, bits: int, *, signed: bool = False) -> str:
        self.settings[name] = Field(bits, 1, signed)
        return name

    def _loop(self, scope: Term, *, whole: bool, summed: bool) -> Loop:
        """The next loop, over the entries of `scope`; or if `whole`, over every coordinate."""
        index = self.pipeline.loops[len(self._loops)]
        inside = self._loops[-1].hit if self._loops else ALWAYS
        kinds = level_kinds(self.pipeline, index) - {DENSE}
        bits = 32 if LONG in kinds else 16 if kinds else self._bits

        def counted(x: Merge | Scan | Test | str) -> Merge | Scan:
            if isinstance(x, Merge | Scan):
                return x
            first = None if self._loops else (self._setting(f"first_{index}", bits + 1), 0)
            return Scan(first, (self._setting(f"end_{index}", bits + 1), 0), x, bits + 1)

        def tree(term: Term) -> Merge | Scan | Test | str:
            """A test stands for every coordinate."""
            if isinstance(term, Access):
                return self._scan(term, index, bits) or self._found[term.tensor]
            parts = [tree(child) for child in children(term)]
            tests = [part for part in parts if not isinstance(part, Merge | Scan)]
            trees = [part for part in parts if isinstance(part, Merge | Scan)]
            test = combined(not isinstance(term, Add), *tests)
            if not trees:
                return test
            if isinstance(term, Add):
                return reduce(
                    lambda a, b: Merge(False, a, b), trees + [counted(test)] * bool(tests)
                )
            return _only_if(reduce(lambda a, b: Merge(True, a, b), trees), test)

        found = tree(scope)
        if whole:
            every = counted(ALWAYS)
            found = Merge(False, found, every) if isinstance(found, Merge | Scan) else every
        return self._add_loop(_only_if(counted(found), inside), index, bits, inside, summed)

    def _add_loop(
        self, tree: Merge | Scan, index: str, bits: int, inside: Test | str, summed: bool
    ) -> Loop:
        lanes = self._lanes if index == self._along else 1
        lone = isinstance(tree, Scan) and bool(tree.crd)
        if lanes > 1:
            kept = self.pipeline.statement.result.indices
            last = index == self.pipeline.loops[-1] if summed else index == kept[-1] and not lone
            dense = summed or self.pipeline.result.levels[-1] == DENSE
            require(isinstance(tree, Scan) and last and dense, f"no lanes can lie along {index}")
        hit, closes = self._field("hit", 1), self._field("closes", 1)
        coordinate = self._field(index, bits, lanes if lone else 1)
        filled = self._field("filled", lanes.bit_length()) if lanes > 1 else ""
        loop = Loop(tree, hit, closes, "" if lone else coordinate, inside, lanes, filled)
        self.stages.append(loop)
        self._loops.append(loop)
        self._coordinates[index] = coordinate
        for scan in (scan for scan in scans(tree) if scan.crd):
            self._found[self.tables[scan.crd].operand] = hit if lone else scan.found
            self.tables[scan.crd] = self.tables[scan.crd]._replace(span=lanes)
        if isinstance(tree, Scan) and lone:
            self.stages.append(Gather(tree.crd, tree.position, coordinate))
        if isinstance(tree, Scan) and lanes > 1:
            self._ramping.add(tree.position or coordinate)
        return loop

    def _scan(self, access: Access, index: str, bits: int) -> Scan | None:
        name, kinds = access.tensor, self.pipeline.operands[access.tensor].levels
        if index not in access.indices or kinds[depth := access.indices.index(index)] == DENSE:
            return None
        if depth:
            parent, contiguous = self._position(name, depth)
            require(not contiguous and self.fields[parent].lanes == 1, "lanes cannot part fibres")
            bounds = self._field("bounds", self._bits, 2)
            self.stages.append(
                Gather(self._table(name, f"pos{depth}", 4, self._bits, 2), parent, bounds)
            )
            first, end = (bounds, 0), (bounds, 1)
        else:
            first, end = (
                (self._setting(f"{name}_{word}", self._bits), 0) for word in ("first", "end")
            )
        crd = self._table(name, f"crd{depth}", bits // 8, bits)
        self._scanned[name, depth] = position = self._field(f"{name}_at", self._bits)
        found = self._field(f"{name}_found", 1)
        return Scan(first, end, self._found[name], self._bits, crd, position, found)

    def _table(
        self, operand: str, part: str, item: int, bits: int, span: int = 1, copies: int = 1
    ) -> str:
        streamed = self.pipeline.indices(operand)[:1] == (self.pipeline.loops[0],)
        self.tables[name := f"{operand}_{part}"] = Table(
            operand, part, item, bits, streamed, span, copies
        )
        return name

    def _position(self, operand: str, levels: int) -> tuple[str, bool]:
        """In the last of so many levels, and whether the lanes' positions follow on from it."""
        kinds, indices = self.pipeline.operands[operand].levels, self._reads[operand].indices
        run = len(list(takewhile(DENSE.__eq__, kinds[:levels][::-1])))
        steps = []
        for depth in range(max(levels - run - 1, 0), levels):
            field = self._scanned.get((operand, depth)) or self._coordinates[indices[depth]]
            stride = (
                self._setting(f"{operand}_stride{depth}", self._bits) if depth < levels - 1 else ""
            )
            steps.append(_Step(field, stride, field in self._ramping))
        wide = [step for step in steps if step.ramps or self.fields[step.field].lanes > 1]
        contiguous = len(wide) == 1 and wide[0].ramps and not wide[0].stride
        position = ""
        for field, stride, ramps in reversed(steps):
            if ramps and not contiguous:
                field = self._compute("ramp", [field], self._bits, self._lanes)
            position = (
                self._compute("locate", [field, stride, position], self._bits) if stride else field
            )
        return position, contiguous

    def _compute(self, operation: str, operands: Sequence[str], bits: int, lanes: int = 0) -> str:
        lanes = lanes or max(self.field(name).lanes for name in operands)
        signed = operation not in ("ramp", "locate")
        result = self._field(operation, min(bits, 32), lanes, signed=signed)
        self.stages.append(Compute(operation, tuple(operands), result))
        return result

    def _width(self, name: str) -> int:
        """As a signed number."""
        field = self.field(name)
        return field.bits + (not field.signed)

    def _value(self, term: Term) -> str:
        if isinstance(term, Number):
            count = sum(name.startswith("number") for name in self.settings)
            return self._setting(f"number{count}", int(term.value).bit_length() + 1, signed=True)
        if isinstance(term, Access):
            return self._gathered(term.tensor)
        if isinstance(term, Contraction):
            return self._summed(term)
        if isinstance(term, Map):
            of = self._value(term.of)
            return self._compute(term.function, [of], self._width(of) + (term.function != "relu"))

        def join(a: str, b: str) -> str:
            if isinstance(term, Add):
                return self._compute("add", [a, b], max(self._width(a), self._width(b)) + 1)
            return self._compute("multiply", [a, b], self._width(a) + self._width(b))

        return reduce(join, map(self._value, value_order(term.parts)))

    def _gathered(self, operand: str) -> str:
        dtype, kinds = self.pipeline.operands[operand]
        address, contiguous = self._position(operand, len(kinds))
        span = self._lanes if contiguous else 1
        copies = self.fields[address].lanes if address else 1
        bits = 8 * item_bytes(dtype)
        value = self._field(operand, bits, span * copies, signed=dtype != "uint8")
        table = self._table(operand, VALUES, bits // 8, bits, span, copies)
        self.stages.append(Gather(table, address, value, self._found[operand]))
        return value

    def _summed(self, term: Contraction) -> str:
        loop = self._loop(term.of, whole=False, summed=True)
        value = self._value(term.of)
        if loop.lanes > 1:
            value = self._compute("mask", [value, loop.filled], self._width(value), loop.lanes)
            while (lanes := self.field(value).lanes) > 1:
                value = self._compute(
                    "fold", [value], self._width(value) + 2, ceil_div(lanes, FOLDED)
                )
        lanes = self.field(value).lanes
        total = self._field("total", 32, lanes, signed=True)
        self._sums[term] = self._field("any", 1)
        outermost = loop is self._loops[0]
        if outermost:
            self._setting("finish", 1)
        when = combined(True, loop.hit, self._present(term.of))
        self.stages.append(Reduce(value, when, loop.closes, total, self._sums[term], outermost))
        return total

    def _present(self, term: Term) -> Test | str:
        if isinstance(term, Access | Contraction):
            return self._found[term.tensor] if isinstance(term, Access) else self._sums[term]
        return combined(not isinstance(term, Add), *map(self._present, children(term)))

    def _rescaled(self, value: str) -> str:
        last, bits = self.pipeline.statement.result.indices[-1], 32 + SHIFT_BITS
        require(self._along != last, "a rescaled result has no lanes")
        scale = self._field("scale", bits)
        self.stages.append(
            Gather(self._table(SCALES, VALUES, SCALE_BYTES, bits), self._coordinates[last], scale)
        )
        kept = result_bits(self.pipeline.result.dtype in BYTES)
        own = [self._setting(name, kept, signed=True) for name in ("zero_point", "low", "high")]
        return self._compute("rescale", [value, scale, self._setting("rounding", 2), *own], kept)

    def _prune(self) -> None:
        """Find what each stage must pass on, and drop those whose results nothing reads."""
        needed, kept = set(self.write.reads), []
        self.carried: list[list[str]] = []
        for stage in reversed(self.stages):
            if isinstance(stage, Loop | Reduce) or needed & {*stage.makes}:
                self.carried.insert(0, [name for name in self.fields if name in needed])
                kept.append(stage)
                needed = needed - {*stage.makes} | {*stage.reads}
        self.stages = kept[::-1]
        used = {name for stage in kept for name in arrays_of(stage)}
        self.tables = {name: table for name, table in self.tables.items() if name in used}


def value_order(parts: Sequence[Term]) -> list[Term]:
    """A sum goes first, so that nothing need be carried through its loop."""
    return sorted(parts, key=lambda part: inner_sum(part) is None)


def numbers(term: Term) -> list[int]:
    """In the order of the settings `number0` and so on."""
    if isinstance(term, Number):
        return [int(term.value)]
    return [number for child in value_order(children(term)) for number in numbers(child)]


def _only_if(tree: Merge | Scan, test: Test | str) -> Merge | Scan:
    if isinstance(tree, Scan):
        return tree._replace(when=combined(True, tree.when, test))
    return Merge(tree.intersects, _only_if(tree.left, test), _only_if(tree.right, test))


@cache
def netlist_of(expression: str, types: str, along: str, lanes: int, entries: int) -> Netlist:
    """For arrays of at most so many entries."""
    return Netlist(read_pipeline(expression, types), along, lanes, ceil_log2(entries) + 1)
