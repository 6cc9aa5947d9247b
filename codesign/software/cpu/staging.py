"""Staging a product's activations: the rows of a matrix, or the lines of an image.

Each element is copied once, into the form that the multiplying instruction takes, and with the
padding around it. A convolution's windows are not laid out. The vector loops read them where they
lie in those lines, from the place that `places` gives for each row of the result. The copy reads
through any slices and concatenations of channels, so those are never made.
"""

from collections.abc import Iterator
from math import gcd

from codesign.ir.kernels.windows import Conv
from codesign.software.body import Body
from codesign.software.ccode.lines import block
from codesign.software.cpu.packing import FLOATS, Factors, less, x_offset


class StagedRows:
    """A matrix's rows, one after another in `xs`. A tile may read `spare` rows past the last."""

    def __init__(self, body: Body, factors: Factors, spare: int) -> None:
        self._body, self._factors, self._spare = body, factors, spare
        self._channels = self.row_step = body.statement.x.spec.cols
        self._offset = x_offset(body.statement, factors)
        self.runs, self.term_step = 1, 1

    def memories(self, rows: str) -> dict[str, tuple[str, str]]:
        """Return the C type and the count of each array that it needs for so many rows."""
        return {"xs": (self._factors.x_type, f"({rows} + {self._spare}) * {self._channels}LL")}

    def fill(self, first: str, count: str) -> Iterator[str]:
        """Yield C that stages what so many rows read, from the `first` on."""
        statement, channels = self._body.statement, self._channels
        if statement.x.fixed:  # all samples have the same rows
            copy = self._copied(f"xs + r * {channels}", f"({first} + r) % {statement.m}", "1")
            yield from block(f"for (wide r = 0; r < {count}; ++r)", copy)
        else:
            yield from self._copied("xs", first, count)
        if self._factors is FLOATS:  # what a tile reads past the end must not be a slow subnormal
            yield f"memset(xs + ({count}) * {channels}, 0, {4 * self._spare * channels}LL);"

    def place(self, row: str) -> str:
        """Return where a staged row's first term lies."""
        return f"({row}) * {self._channels}"

    def run_place(self, run: str) -> str:
        """Return how far from there a run of its terms begins."""
        return "0"

    def term_place(self, term: str) -> str:
        return term

    def are_evenly_spaced(self, height: int) -> bool:
        """Return whether so many rows, from a multiple of that on, are each `row_step` apart."""
        return True

    def _copied(self, to: str, first: str, count: str) -> Iterator[str]:
        """Return C that converts so many of the operand's pixels, from the `first` on."""
        parts, value = self._body.statement.x_parts, less("from[i]", self._offset, self._factors)

        def run(target: str, source: str, length: str) -> Iterator[str]:
            lines = [
                f"{self._factors.x_type}* restrict to = {target};",
                f"const {self._body.x_type}* restrict from = {source};",
                f"for (wide i = 0; i < {length}; ++i) to[i] = {value};",
            ]
            return block("", lines)

        if len(parts) == 1 and parts[0].count == parts[0].pitch:
            return run(to, self._body.pixel_of(parts[0], first), f"({count}) * {self._channels}")
        runs = (
            run(
                f"{to} + p * {self._channels} + {part.place}",
                self._body.pixel_of(part, f"{first} + p"),
                str(part.count),
            )
            for part in parts
        )
        return block(f"for (wide p = 0; p < {count}; ++p)", (line for own in runs for line in own))


class StagedLines(StagedRows):
    """The padded lines of the images that some rows' windows cover, one after another in `xs`.

    For a depthwise layer that multiplies several factors `together`, each element of `words` has
    that element of `xs` and those that the next taps across read.
    """

    def __init__(self, body: Body, factors: Factors, spare: int, together: int, reach: int) -> None:
        """A tile may read `reach` channels past the last."""
        super().__init__(body, factors, spare)
        statement, kernel = body.statement, body.statement.product
        assert isinstance(kernel, Conv)
        self._kernel, self._taps, channels = kernel, statement.w.spec.shape[:2], self._channels
        self._outputs = statement.ops[0].result.spec.shape[1:3]
        self._spans = [(n - 1) * d + 1 for n, d in zip(self._taps, kernel.dilations, strict=True)]
        self._height, self._width = (
            (count - 1) * stride + span
            for count, stride, span in zip(self._outputs, kernel.strides, self._spans, strict=True)
        )
        self._pitch, self._tap_step = self._width * channels, kernel.dilations[1] * channels
        self._together = together if statement.is_depthwise else 1
        self._slack = reach + 2 * together * self._tap_step
        self.row_step = kernel.strides[1] * channels
        self.term_step = self._tap_step if statement.is_depthwise else 1
        self._are_lines_runs = statement.is_depthwise or kernel.dilations[1] == 1
        self.runs = self._taps[0] * (1 if self._are_lines_runs else self._taps[1])

    def memories(self, rows: str) -> dict[str, tuple[str, str]]:
        # From one line of results to the next is a stride; or a whole window, into another image.
        step, width = max(self._kernel.strides[0], self._spans[0]), self._outputs[1]
        lines = f"(({rows} + {width - 2}) / {width} * {step}LL + {self._spans[0]})"
        elements = f"{lines} * {self._pitch} + {self._slack}"
        found = {
            "xs": (self._factors.x_type, elements),
            "places": ("wide", f"{rows} + {self._spare}"),
        }
        return found | ({"words": ("unsigned", elements)} if self._together > 1 else {})

    def fill(self, first: str, count: str) -> Iterator[str]:
        lines = [
            f"const wide first = {first}, count = {count}, top = {self._top('first')};",
            f"const wide lines = {self._top('first + count - 1')} + {self._spans[0]} - top;",
            *block("for (wide l = 0; l < lines; ++l)", self._line()),
            *self._places(),
        ]
        if self._factors is FLOATS:
            lines.append(f"memset(xs + lines * {self._pitch}, 0, {4 * self._slack}LL);")
        return block("", [*lines, *(self._interleaved() if self._together > 1 else ())])

    def place(self, row: str) -> str:
        return f"places[{row}]"

    def run_place(self, run: str) -> str:
        down, across = self._kernel.dilations[0] * self._pitch, self._taps[1]
        if self._are_lines_runs:
            return f"{run} * {down}LL"
        return f"{run} / {across} * {down}LL + {run} % {across} * {self._tap_step}LL"

    def term_place(self, term: str) -> str:
        statement = self._body.statement
        run = statement.k // self.runs
        within = f"({term}) % {run} * {self.term_step}" + " + col" * statement.is_depthwise
        return f"{self.run_place(f'(({term}) / {run})')} + {within}"

    def are_evenly_spaced(self, height: int) -> bool:
        return self._outputs[1] % height == 0

    def _top(self, row: str) -> str:
        """Return the first line of a row's window, counted through the padded images."""
        (height, width), stride = self._outputs, self._kernel.strides[0]
        return (
            f"({row}) / {height * width} * {self._height} + ({row}) / {width} % {height} * {stride}"
        )

    def _line(self) -> Iterator[str]:
        statement, kernel, channels = self._body.statement, self._kernel, self._channels
        images, height, width, _ = statement.x.spec.shape
        left = min(kernel.padding[2], self._width)
        pixels = min(width, self._width - left)
        image = f"(top + l) / {self._height}" + f" % {images}" * statement.x.fixed

        def padded(first: int, stop: int) -> str:
            nothing = kernel.x_zero_point - self._offset
            return f"for (wide i = {first}; i < {stop}; ++i) staged[i] = {nothing};"

        yield f"const wide image = {image}, padded_line = (top + l) % {self._height};"
        yield f"const wide line = padded_line - {kernel.padding[0]};"
        yield f"{self._factors.x_type}* restrict staged = xs + l * {self._pitch};"
        if kernel.strides[0] > self._spans[0]:  # no window reads some lines
            yield f"if (padded_line % {kernel.strides[0]} >= {self._spans[0]}) continue;"
        yield from block(
            f"if (line < 0 || line >= {height})", [padded(0, self._pitch), "continue;"]
        )
        yield padded(0, left * channels)
        first = f"(image * {height} + line) * {width}"
        yield from self._copied(f"staged + {left * channels}", first, str(pixels))
        yield padded((left + pixels) * channels, self._pitch)

    def _places(self) -> Iterator[str]:
        width, step = self._outputs[1], self.row_step
        line = [
            f"const wide across = (first + r) % {width};",
            f"const wide line = {self._top('first + r')} - top;",
            f"const wide place = line * {self._pitch} + across * {step};",
            f"n = at_most({width} - across, count - r);",
            f"for (wide i = 0; i < n; ++i) places[r + i] = place + i * {step};",
        ]
        yield from block("for (wide r = 0, n; r < count; r += n)", line)
        yield f"for (int i = 0; i < {self._spare}; ++i) places[count + i] = 0;"

    def _interleaved(self) -> Iterator[str]:
        together, bits = self._together, 8 * self._factors.size
        kind = "unsigned char" if bits == 8 else "unsigned short"
        parts = (
            f"widened_uint{bits}((const {kind}*)xs + at + {tap * self._tap_step}) << {bits * tap}"
            for tap in range(min(together, self._taps[1]))
        )
        word = f"*(Words*)(words + at) = {' | '.join(parts)};"
        # With a stride, only some pixels begin a window, or a later word of its taps.
        later = together * self._kernel.dilations[1] * (self._taps[1] > together)
        step = gcd(self._kernel.strides[1], later) * self._channels
        if step == self._channels:
            yield f"for (wide at = 0; at < lines * {self._pitch}; at += LANES) {word}"
            return
        pixel = [
            f"const wide start = l * {self._pitch} + pixel;",
            f"for (wide at = start; at < start + {self._channels}; at += LANES) {word}",
        ]
        line = block(f"for (wide pixel = 0; pixel < {self._pitch}; pixel += {step})", pixel)
        yield from block("for (wide l = 0; l < lines; ++l)", line)
