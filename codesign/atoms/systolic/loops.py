"""The array's hardware loops."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.base.numbers import ceil_log2
from codesign.machine.isa import Layout
from codesign.rtl.parts import smaller, wire
from codesign.rtl.ports import Component, Hdl, struct


class Loops(Component):
    """One step a cycle, from the cycle after `start`: strips, batches, taps, tiles, then pixels.

    In a tile's step `i`, `weights` addresses its row `i` and (`across`, `down`) is where pixel `i`
    reads. The tile ends when both have run out; `pixel` is false on the steps left over.
    """

    def __init__(self, layout: Layout, rows: int, cols: int, lanes: int) -> None:
        self._rows, self._cols, self._lanes = rows, cols, lanes
        instruction = struct(layout)
        flags = ("active", "pixel", "starts_tile", "first_tile", "last_tile", "final_pixel")
        super().__init__(
            {
                "instruction": In(instruction),
                "start": In(1),
                "across": Out(instruction["left"].shape),
                "down": Out(instruction["top"].shape),
                "bytes_left": Out(layout["run"]),
                "weights": Out(layout["w"]),
                **{flag: Out(1) for flag in flags},
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, rows, cols = self.instruction, self._rows, self._cols

        def like(field: Hdl, name: str) -> Hdl:
            return Signal(field.shape(), name=name, reset_less=True)

        running = Signal()
        step = Signal(max(len(job.batch), rows.bit_length()), reset_less=True)
        cols_left, strip = like(job.n, "cols_left"), like(job.w, "strip")
        pixels_after, batch = like(job.m, "pixels_after"), like(job.batch, "batch")
        taps_across, taps_down = (
            like(job.taps_across, "across_left"),
            like(job.taps_down, "down_left"),
        )
        tap_start, tile_across = like(job.left, "tap_start"), like(job.left, "tile_across")
        tap_down = like(job.top, "tap_down")

        ends_tap = wire(m, self.bytes_left <= rows, "ends_tap")
        loading = wire(m, (step < rows) & (step < self.bytes_left), "loading")
        following = wire(m, step + 1, "following")
        ends_tile = (following >= batch) & ((following >= rows) | (following >= self.bytes_left))
        ends_strip, last_strip = pixels_after == 0, cols_left <= cols
        m.d.comb += [
            self.last_tile.eq(ends_tap & (taps_across == 1) & (taps_down == 1)),
            self.active.eq(
                running & ~((step == 0) & self.last_tile & self._draining(m, cols_left))
            ),
            self.starts_tile.eq(self.active & (step == 0)),
            self.pixel.eq(self.active & (step < batch)),
            self.final_pixel.eq(
                self.pixel & (following == batch) & self.last_tile & ends_strip & last_strip
            ),
        ]
        next_tile = wire(m, self.active & ends_tile, "next_tile")
        next_batch = wire(m, next_tile & self.last_tile, "next_batch")
        top = wire(m, self.start | next_batch & ends_strip, "top")

        with m.If(self.start | next_tile):
            m.d.sync += step.eq(0)
        with m.Elif(self.active):
            m.d.sync += step.eq(following)

        next_strip = wire(
            m, Mux(self.start, job.w, Mux(ends_strip, strip + cols, strip)), "next_strip"
        )
        with m.If(self.start | next_batch):
            pixels = wire(m, Mux(top, job.m, pixels_after), "pixels")
            m.d.sync += [
                batch.eq(smaller(pixels, job.batch)),
                pixels_after.eq(Mux(pixels < job.batch, 0, pixels - job.batch)),
                strip.eq(next_strip),
                self.weights.eq(next_strip),
            ]
        with m.Elif(self.active & loading):
            m.d.sync += self.weights.eq(self.weights + job.w_stride)

        with m.If(self.start):
            m.d.sync += [running.eq(1), cols_left.eq(job.n)]
        with m.Elif(top):
            m.d.sync += [running.eq(~last_strip), cols_left.eq(cols_left - cols)]

        new_line = [taps_across.eq(job.taps_across), tap_start.eq(0), tile_across.eq(0)]
        with m.If(self.start | next_tile):
            m.d.sync += [self.first_tile.eq(0), self.bytes_left.eq(job.run)]
            with m.If(self.start | self.last_tile):
                m.d.sync += [self.first_tile.eq(1), taps_down.eq(job.taps_down), tap_down.eq(0)]
                m.d.sync += new_line
            with m.Elif(~ends_tap):
                m.d.sync += self.bytes_left.eq(self.bytes_left - rows)
                m.d.sync += tile_across.eq(tile_across + rows)
            with m.Elif(taps_across != 1):
                next_tap = tap_start + job.tap_across
                m.d.sync += taps_across.eq(taps_across - 1)
                m.d.sync += [tap_start.eq(next_tap), tile_across.eq(next_tap)]
            with m.Else():
                m.d.sync += [taps_down.eq(taps_down - 1), tap_down.eq(tap_down + job.tap_down)]
                m.d.sync += new_line

        across, down = self._pixels(m, top, next_tile)
        m.d.comb += [self.across.eq(across + tile_across), self.down.eq(down + tap_down)]
        return m

    def _pixels(self, m: Hdl, top: Hdl, next_tile: Hdl) -> tuple[Hdl, Hdl]:
        """The pixel's window. Each tile of a batch goes over the same pixels again."""
        job = self.instruction
        origin = {"line_left": job.width, "across": job.left, "down": job.top}
        now = {k: Signal(v.shape(), name=k, reset_less=True) for k, v in origin.items()}
        wraps = now["line_left"] == 1
        stepped = {
            "line_left": Mux(wraps, job.width, now["line_left"] - 1),
            "across": Mux(wraps, job.left, now["across"] + job.across),
            "down": Mux(wraps, now["down"] + job.down, now["down"]),
        }
        for name, value in now.items():
            saved = Signal(value.shape(), name=f"batch_{name}", reset_less=True)
            advanced = Mux(self.pixel, stepped[name], value)
            following = Mux(top, origin[name], Mux(next_tile & ~self.last_tile, saved, advanced))
            m.d.sync += value.eq(following)
            with m.If(top | next_tile):
                m.d.sync += saved.eq(following)
        return now["across"], now["down"]

    def _draining(self, m: Hdl, cols_left: Hdl) -> Hdl:
        """Whether the epilogue will still be busy with the last batch when this one's sums come."""
        if self._lanes == self._cols:
            return 0
        width = smaller(cols_left, self._cols)[: self._cols.bit_length()]
        steps = (width + (self._lanes - 1)).shift_right(ceil_log2(self._lanes))
        owed = Signal(len(self.instruction.batch) + len(steps))
        with m.If(self.pixel & self.last_tile & self.instruction.finish):
            m.d.sync += owed.eq(owed + steps - 1)
        with m.Elif(owed != 0):
            m.d.sync += owed.eq(owed - 1)
        return owed != 0
