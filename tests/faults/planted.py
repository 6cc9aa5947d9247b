"""Faults to plant: a module, a piece of its source, what replaces that, and who must notice."""

from typing import NamedTuple

CHECKER, VERIFY, STREAM = "checker", "verify", "verify at a pipeline's streams"
BRANCHING, NETWORK = "checker on branching graphs", "verify with groups, tables and a softmax"


class Fault(NamedTuple):
    module: str
    right: str
    wrong: str
    judge: str  # or the name of an obligation


_RULES, _STREAMS, _SCALE = "rewrites.software", "software.streams.operators", "rtl.requantize"
_TOKENS, _MOVES, _WINDOWS = "schedule.sequence", "schedule.traffic", "hardware.window_fields"
_PRODUCTS, _MERGES = "atoms.product.products", "atoms.sparse.coordinates"
_COLUMNS, _STAGE = "atoms.systolic.columns", "atoms.dataflow.stage_gateware"

_FAULTS = {
    # Rules
    "a tile too many": (_RULES, "(/ (- {axis} 1) size)", "(/ {axis} size)", "rule/split-rows"),
    "a tail off by one": (
        _RULES,
        "(- {axis} (* {heads} size))",
        "(- {axis} (+ 1 (* {heads} size)))",
        "rule/split-columns",
    ),
    "a pad of the wrong length": (
        _RULES,
        '(Pad "{axis}" {axis} ',
        '(Pad "{axis}" size ',
        "rule/pad-reduction",
    ),
    "a whole box turned": (
        _RULES,
        "(Single (Exact family m k n))",
        "(Single (Exact family m n k))",
        "rule/keep-whole",
    ),
    "zero points not swapped": (
        _RULES,
        "(Multiply wt wz xt xz 0 0)",
        "(Multiply wt xz xt wz 0 0)",
        "rule/swap-operands",
    ),
    "floats swapped": (_RULES, '(!= xt "float32")', '(!= xt "int8")', "rule/swap-operands"),
    "floats regrouped": (_RULES, '(!= bt "float32") ', "", "rule/reassociate-right"),
    "a zero point lost in regrouping": (
        _RULES,
        '"(Multiply at az bt bz 0 0)", "a"',
        '"(Multiply at 0 bt bz 0 0)", "a"',
        "rule/reassociate-left",
    ),
    "stages fused in any order": (_RULES, "(< rank next-rank) ", "", "rule/fuse-epilogue"),
    "merged columns misplaced": (
        _RULES,
        "(holds whole second left-n n)",
        "(holds whole second n n)",
        "rule/merge-pair",
    ),
    "a window's sign swapped": (
        _WINDOWS,
        "pixels.lead * pixel +",
        "-pixels.lead * pixel +",
        "rule/im2col",
    ),
    "a dilation forgotten": (
        _WINDOWS,
        "down.dilation * line * (rows > 1)",
        "line * (rows > 1)",
        "rule/im2col",
    ),
    "a factor taken twice": (
        "ir.sparse.nests",
        "product(inside)",
        "product([*inside, inside[-1]])",
        "rule/reorder-loops",
    ),
    "a dense product not turned back": (
        "rewrites.indexed",
        "[*map(each.indices.index, order)]",
        "sorted(map(each.indices.index, order))",
        "rule/densify",
    ),
    "a format that gains entries": (
        "rewrites.indexed",
        "format.levels if fills_alike else",
        "format.levels if True else",
        "rule/reformat",
    ),
    "a sum that captures an index": (
        "ir.sparse.nests",
        "clashes = not {*own}.isdisjoint(mentioned(others))",
        "clashes = False",
        "rule/reorder-loops",
    ),
    "a temporary without an index": (
        "rewrites.indexed",
        "Access(name, tuple(free(part)))",
        "Access(name, tuple(free(part))[1:])",
        "rule/precompute",
    ),
    "a remainder taken for whole": (
        "software.nest",
        "sum(lasts) < limit",
        "sum(lasts) <= limit",
        "loops/split",
    ),
    # Stream operators
    "a search that stops short": (
        "software.streams.search",
        "STEP > ONE",
        "STEP > ONE + ONE",
        "stream/skip",
    ),
    "a search past its fibre": (
        "software.streams.search",
        "(ahead < END)",
        "(AT < END)",
        "stream/skip",
    ),
    "a scan past its end": (_STREAMS, "live=at < end,", "live=at < end + ONE,", "stream/scan"),
    "a scan that strides": (
        _STREAMS,
        "step=[Set(at, at + ONE)],\n            seek=lambda bound: skipped",
        "step=[Set(at, at + ONE + ONE)],\n            seek=lambda bound: skipped",
        "stream/scan",
    ),
    "a seek that goes back": (
        _STREAMS,
        "[If(at < bound, [Set(at, bound)])]",
        "[Set(at, bound)]",
        "stream/expand",
    ),
    "an intersection that never ends": (
        _STREAMS,
        ".choose(b.index, a.index)",
        ".choose(a.index, b.index)",
        "stream/intersect",
    ),
    "an intersection of unequal indices": (
        _STREAMS,
        "b.ready & a.index.equals(b.index)",
        "b.ready",
        "stream/intersect",
    ),
    "a union that drops a side": (
        _STREAMS,
        "[If(at_a, a.step), If(at_b, b.step)]",
        "[If(at_a, a.step), If(b.live, b.step)]",
        "stream/union",
    ),
    "a union that ends early": (
        _STREAMS,
        "live=at_a | at_b",
        "live=a.live & b.live",
        "stream/union",
    ),
    "a sum with a swapped sign": (
        _STREAMS,
        "ZERO) + b.present.choose",
        "ZERO) - b.present.choose",
        "stream/add-dense",
    ),
    "a contraction that keeps the last": (
        _STREAMS,
        "Set(total, total + term.value)",
        "Set(total, term.value)",
        "stream/contract",
    ),
    "a thread that takes one more": (
        _STREAMS,
        "x.index < span[1]",
        "x.index < span[1] + ONE",
        "stream/stretch",
    ),
    # The scheduler
    "a dropped token": (
        "schedule.encode",
        "np.bitwise_or.at(signal, givers, 1 << engine[takers])",
        "signal[givers] = 1 << engine[takers]",
        CHECKER,
    ),
    "a wait for the wrong instruction": (
        _TOKENS,
        "np.append(takers[1:] != takers[:-1], True)",
        "np.append(True, takers[1:] != takers[:-1])",
        CHECKER,
    ),
    "a halt before the end": (
        "schedule.encode",
        "halt[program.ends] =",
        "halt[program.ends - 1] =",
        CHECKER,
    ),
    "a queue overfilled": (_TOKENS, "(rank > size))", "(rank < 0))", CHECKER),
    "a read before its write": (
        _MOVES,
        "(row, flow, is_load[row])",
        "(row, flow, is_load[row] & False)",
        CHECKER,
    ),
    "a buffer reused too soon": (
        "schedule.hazards",
        "wraps = np.flatnonzero(end > limit)",
        "wraps = np.flatnonzero(end < 0)",
        CHECKER,
    ),
    "two engines on one port": (
        "schedule.hazards",
        "len(m.writers)) > 1",
        "len(m.writers)) > 9",
        CHECKER,
    ),
    "a last tile left out": (
        "schedule.loops",
        "0 <= {a} < {extent[a]} and",
        "0 <= {a} < {max(extent[a] - 1, 1)} and",
        CHECKER,
    ),
    "a tile's columns forgotten": (
        _MOVES,
        "view.bytes(box.first)",
        "view.bytes(box.first - box.first % view.pitch)",
        CHECKER,
    ),
    "a stride of elements": (
        _MOVES,
        "box.rows, 1), view.bytes(view.pitch)",
        "box.rows, 1), view.pitch",
        CHECKER,
    ),
    "a constant cut short": (
        "schedule.emit",
        "image.reserve(*constant), constant.size)",
        "image.reserve(*constant), max(constant.size - 4, 1))",
        CHECKER,
    ),
    "a zero point's sign swapped": (
        _WINDOWS,
        '"x_zero_point": x.zero_point',
        '"x_zero_point": -x.zero_point',
        CHECKER,
    ),
    "an edge off by one": (
        _WINDOWS,
        "staged.count * item,",
        "staged.count * item + 1,",
        CHECKER,
    ),
    "unsigned taken for signed": (_WINDOWS, 'x.dtype == "uint8"', "False", CHECKER),
    # Gateware
    "the wrong rounding mode": (
        _SCALE,
        'negative & self._rounds("away")',
        'negative & self._rounds("even")',
        "gateware/round-away",
    ),
    "ties to odd": (_SCALE, "~inexact & ~value[1]", "~inexact & value[1]", "gateware/round-even"),
    "a nudge's sign swapped": (
        _SCALE,
        "-_FIRST_HALF, _FIRST_HALF), once",
        "_FIRST_HALF, -_FIRST_HALF), once",
        "gateware/round-double",
    ),
    "an overflow ignored": (_SCALE, "sign ^ overflow, sign", "sign, sign", "gateware/round-even"),
    "no upper clamp": (
        _SCALE,
        "Mux(moved > self.high, self.high, moved)",
        "moved",
        "gateware/saturate",
    ),
    "a limb misplaced": (
        _SCALE,
        "inner.shift_left(LIMB_BITS)",
        "inner.shift_left(LIMB_BITS - 1)",
        "gateware/scale-product",
    ),
    "a borrow forgotten": (
        _PRODUCTS,
        "result[upper] - result[upper - 1][-1]",
        "result[upper] - 0",
        "gateware/paired-products",
    ),
    "a negative digit without its carry": (
        "atoms.product.recoding",
        "first.carry, len(first.bits))",
        "C(0), len(first.bits))",
        "gateware/product-in-logic",
    ),
    "a digit's sum a bit short": (
        _COLUMNS,
        "len(own.bits) + ceil_log2(self._rows)",
        "len(own.bits) - 1",
        "gateware/column-in-logic",
    ),
    "a spill that never falls": (
        _COLUMNS,
        "flips &= bit ^ falls",
        "flips &= bit",
        "gateware/paired-sums",
    ),
    "a large sum that wraps": (
        _SCALE,
        "above.any() & ~above.all()",
        "C(0)",
        "gateware/scale-25-bits",
    ),
    "a mean that rounds up": (
        "rtl.divide",
        "self.count - self.total[-1]",
        "self.count + 0",
        "gateware/mean",
    ),
    "pixels that share their taps": (
        "rewrites.windows",
        "Pad((0, left, 0, 0), (0, more - left, 0, 0)",
        "Pad((0, 0, 0, 0), (0, more, 0, 0)",
        "rule/two-pixels-at-once",
    ),
    "planes left apart": (
        "rewrites.windows",
        "byte * planes + number",
        "number * _TOGETHER + byte",
        "rule/planes-as-filter",
    ),
    "a cross product lost": (_PRODUCTS, "+ left + right)", "+ left)", "gateware/word-product"),
    "an element that subtracts": (
        _COLUMNS,
        "self._sum + total",
        "self._sum - total",
        "gateware/element",
    ),
    "a weight swapped early": (
        "atoms.systolic.array",
        "with m.If(swap):",
        "with m.If(load):",
        "gateware/array",
    ),
    "a lone digit that cannot be -2": (
        "atoms.product.recoding",
        "max(count - 1, 1)",
        "count - 1",
        "gateware/narrow-product-in-logic",
    ),
    "a narrow weight not widened by its sign": (
        _PRODUCTS,
        "w[-1].replicate(OPERAND_BITS - len(w))",
        "w[0].replicate(OPERAND_BITS - len(w))",
        "gateware/narrow-pairs",
    ),
    "weights packed from the top bit": (
        "atoms.product.packing",
        'axis=-1, bitorder="little").tobytes()',
        'axis=-1, bitorder="big").tobytes()',
        "gateware/unpack",
    ),
    "a sign read as 0 or -1": ("atoms.product.unpack", "C(1, 1)", "own", "gateware/unpack"),
    "a fine sum that wraps": (
        _SCALE,
        "Mux(fits, total[:kept]",
        "Mux(1, total[:kept]",
        "gateware/fine-bias",
    ),
    "a segment rounded down": (
        "atoms.vector.knots",
        "C(1 << SEGMENT_BITS - 1,",
        "C(0,",
        "gateware/interpolate",
    ),
    "a queue that forgets": (
        "rtl.parts",
        "read.en | self.valid & ~self.pop",
        "read.en",
        "gateware/queue",
    ),
    "a token dropped by its counter": (
        "rtl.sequencer",
        "m.If(given ^ taken)",
        "m.If(given | taken)",
        "gateware/tokens",
    ),
    "a merge that takes both sides": (_MERGES, "o.ready & at_b)", "o.ready)", "gateware/intersect"),
    "a merge that repeats": (
        _MERGES,
        "(b.p.coordinate <= a.p.coordinate)",
        "(b.p.coordinate < a.p.coordinate)",
        "gateware/union",
    ),
    "a response that does not wait": (
        "rtl.control",
        "accept | bus.bvalid & ~bus.bready",
        "accept",
        "gateware/axi-lite",
    ),
    "an address that does not wait": (
        "rtl.dma",
        "with m.If(channel_free):",
        "with m.If(1):",
        "gateware/axi-handshakes",
    ),
    "a burst across a page": (
        "rtl.walker",
        "self._bus.burst_boundary",
        "2 * self._bus.burst_boundary",
        "gateware/axi-handshakes",
    ),
    "a burst a word short": (
        "rtl.walker",
        "beats_after == 1",
        "beats_after == 2",
        "gateware/axi-bursts",
    ),
    "a residual rounded down": (
        _SCALE,
        "(value + 1).shift_right(1)",
        "value.shift_right(1)",
        "gateware/round-operand",
    ),
    "an abort that drops an address": (
        "rtl.control",
        "self.stop & self.quiet & ~self.clear",
        "self.stop & ~self.clear",
        "verilog/axi-dot",
    ),
    "two channels on one ready": (
        "rtl.accelerator",
        'getattr(bus, f"{channel}ready")',
        "bus.arready",
        "verilog/axi-dot",
    ),
    "a mask that ignores the start": (
        "rtl.walker",
        "~first_lanes(skip, width) & ends",
        "ends",
        VERIFY,
    ),
    "a byte never signed": ("rtl.parts", "value[-1] & ~is_unsigned", "C(0, 1)", VERIFY),
    "a response a cycle late": (
        "rtl.dma",
        "self.done.eq(walked & answered)",
        "self.done.eq(walked & answered & delay(m, answered & walked))",
        VERIFY,
    ),
    # Layout
    "any pad joins a window": (
        "rewrites.windows",
        " or pad.value != _nothing(window, image.spec.dtype)",
        "",
        "rule/pad-joins-window",
    ),
    "weights padded with zeros": (
        "rewrites.windows",
        "more, conv.w_zero_point)",
        "more, 0)",
        "rule/space-to-depth",
    ),
    "a slice from the first column": (
        "rewrites.moves",
        "range(left, left + length)",
        "range(length)",
        "rule/slice-of-product",
    ),
    "scales moved across columns": (
        "rewrites.moves",
        "keeps_rows = not moves_columns and ",
        "keeps_rows = ",
        "rule/elementwise-before-layout",
    ),
    "a rolling buffer a band short": (
        "schedule.groups",
        "(written - oldest).max()",
        "(written - oldest).max() - 2 * band",
        "rule/depth-first",
    ),
    "a run entered at its start": (
        "ir.runs",
        "runs.first[met] + skipped",
        "runs.first[met]",
        BRANCHING,
    ),
    "a piece without its column": ("schedule.strips", " + begin - left[own]", "", BRANCHING),
    "a slice read from its buffer's start": (
        "schedule.homes",
        "Home(sources[0].buffer, int(row_start[first]))",
        "Home(sources[0].buffer)",
        BRANCHING,
    ),
    "a source that is never stored": (
        "schedule.residency",
        "exported.update(() if home else step.sources(view))",
        "pass",
        BRANCHING,
    ),
    "a last line that never wraps": ("schedule.emit", "stride >= room", "stride > room", BRANCHING),
    "always the first table": ("hardware.isa", "staging.table // TABLE_ENTRIES", "0", BRANCHING),
    "a wrap a line late": ("rtl.loops", "position >= job.wrap", "position > job.wrap", NETWORK),
    "a table's slot ignored": ("rtl.epilogue", "Cat(result[:8], job.table)", "result[:8]", NETWORK),
    # Layer pipelines
    "a tap a pixel behind": (_STAGE, "init=steps - 2", "init=0", STREAM),
    "padding a row too short": (
        _STAGE,
        "output.value < own.stop",
        "output.value <= own.stop",
        STREAM,
    ),
    "a result that takes no place": (
        "atoms.dataflow.core",
        "Mux(frees, free + 1, free - 1)",
        "Mux(frees, free + 1, free)",
        STREAM,
    ),
    "a queue a place short": ("atoms.dataflow.timing", "- gone)) + 1", "- gone)) or 1", STREAM),
    "a shared sum with the wrong sign": (
        "atoms.dataflow.unrolled",
        "(a.is_negative != first.is_negative)",
        "False",
        STREAM,
    ),
    "a stage's ties always up": (
        "atoms.dataflow.finishes",
        "Cat(value[: dropped - 1], value[dropped]).any()",
        "1",
        "stage/shift",
    ),
    "a threshold met too late": (
        "atoms.dataflow.finishes",
        "value >= threshold",
        "value > threshold",
        "stage/levels",
    ),
    "a difference with no carry": (_STAGE, "C(subtracts), bits", "C(0), bits", "stage/adders"),
    "a top kept from the last row": (
        "atoms.vector.classes",
        "[top.eq(0), total.eq(0)]",
        "total.eq(0)",
        NETWORK,
    ),
}
FAULTS = {name: Fault(*parts) for name, parts in _FAULTS.items()}
