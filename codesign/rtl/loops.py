"""The hardware loops that every atom runs, over the fields of `window_layout`."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.machine.isa import Layout
from codesign.rtl.parts import smaller, wire
from codesign.rtl.ports import Component, Hdl, struct


def _register(like: Hdl, name: str) -> Hdl:
    return Signal(like.shape(), name=name, reset_less=True)


class Loops(Component):
    """One step a cycle, from the cycle after `start`. From the outside in: strips of `cols`
    columns, batches of pixels, taps, tiles of `rows` bytes of a tap's run, and the batch's pixels.

    In a tile's step `i`, pixel `i` reads at (`across`, `down`). If `loads` is true, the tile also
    lasts a step for each of its bytes, and `pixel` is false on steps left over. `hold` keeps a
    batch's last tile from starting. Flags that place a step mean nothing unless `active`.
    """

    def __init__(self, layout: Layout, rows: int, cols: int, depth: int, loads: bool) -> None:
        self._rows, self._cols, self._loads = rows, cols, loads
        instruction = struct(layout)
        flags = ["active", "pixel", "loading", "starts_tile", "first_tile", "last_tile"]
        flags += ["ends_run", "ends_batch", "ends_strip", "last_batch", "final_pixel"]
        super().__init__(
            {
                "instruction": In(instruction),
                "start": In(1),
                "most_pixels": In(range(depth + 1)),
                "hold": In(1),
                "across": Out(instruction["left"].shape),
                "down": Out(instruction["top"].shape),
                "column": Out(layout["n"]),
                "cols_left": Out(layout["n"]),
                "bytes_left": Out(layout["run"]),
                "batch": Out(range(depth + 1)),
                **{flag: Out(1) for flag in flags},
            }
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        m = Module()
        job, rows, cols = self.instruction, self._rows, self._cols
        running, pixels_after = Signal(), _register(job.m, "pixels_after")
        step = Signal(max(len(self.batch), rows.bit_length() * self._loads), reset_less=True)
        following = wire(m, step + 1, "following")
        last_load = (following >= rows) | (following >= self.bytes_left) if self._loads else 1
        next_tile = wire(m, self.active & (following >= self.batch) & last_load, "next_tile")
        m.d.comb += [
            self.active.eq(running & ~((step == 0) & self.last_tile & self.hold)),
            self.starts_tile.eq(self.active & (step == 0)),
            self.pixel.eq(self.active & (step < self.batch)),
            self.loading.eq(self.active & (step < rows) & (step < self.bytes_left)),
            self.ends_run.eq(self.loading & self.last_tile & last_load),
            self.ends_batch.eq(next_tile & self.last_tile),
            self.ends_strip.eq(self.ends_batch & (pixels_after == 0)),
            self.last_batch.eq((pixels_after == 0) & (self.cols_left <= cols)),
            self.final_pixel.eq(
                self.pixel & (following == self.batch) & self.last_tile & self.last_batch
            ),
        ]
        top = wire(m, self.start | self.ends_strip, "top")

        with m.If(self.start | next_tile):
            m.d.sync += step.eq(0)
        with m.Elif(self.active):
            m.d.sync += step.eq(following)

        with m.If(self.start | self.ends_batch):
            pixels = wire(m, Mux(top, job.m, pixels_after), "pixels")
            m.d.sync += [
                self.batch.eq(smaller(pixels, self.most_pixels)),
                pixels_after.eq(Mux(pixels < self.most_pixels, 0, pixels - self.most_pixels)),
            ]

        with m.If(self.start):
            m.d.sync += [running.eq(1), self.cols_left.eq(job.n), self.column.eq(0)]
        with m.Elif(self.ends_strip):
            m.d.sync += running.eq(~self.last_batch)
            m.d.sync += [
                self.cols_left.eq(self.cols_left - cols),
                self.column.eq(self.column + cols),
            ]

        tap, pixel = self._taps(m, next_tile), self._pixels(m, top, next_tile)
        m.d.comb += [self.across.eq(pixel[0] + tap[0]), self.down.eq(pixel[1] + tap[1])]
        return m

    def _taps(self, m: Hdl, next_tile: Hdl) -> tuple[Hdl, Hdl]:
        """Where the tile lies within a window."""
        job, rows = self.instruction, self._rows
        across_left, down_left = (
            _register(job[name], name) for name in ("taps_across", "taps_down")
        )
        tap_start, across, down = (
            _register(job.left, name) for name in ("tap", "tile", "tap_down")
        )
        ends_tap = wire(m, self.bytes_left <= rows, "ends_tap")
        m.d.comb += self.last_tile.eq(ends_tap & (across_left == 1) & (down_left == 1))

        new_line = [across_left.eq(job.taps_across), tap_start.eq(0), across.eq(0)]
        with m.If(self.start | next_tile):
            m.d.sync += [self.first_tile.eq(0), self.bytes_left.eq(job.run)]
            with m.If(self.start | self.last_tile):
                m.d.sync += [
                    self.first_tile.eq(1),
                    down_left.eq(job.taps_down),
                    down.eq(0),
                    *new_line,
                ]
            with m.Elif(~ends_tap):
                m.d.sync += [self.bytes_left.eq(self.bytes_left - rows), across.eq(across + rows)]
            with m.Elif(across_left != 1):
                next_tap = tap_start + job.tap_across
                m.d.sync += [
                    across_left.eq(across_left - 1),
                    tap_start.eq(next_tap),
                    across.eq(next_tap),
                ]
            with m.Else():
                m.d.sync += [down_left.eq(down_left - 1), down.eq(down + job.tap_down), *new_line]
        return across, down

    def _pixels(self, m: Hdl, top: Hdl, next_tile: Hdl) -> tuple[Hdl, Hdl]:
        """Where the pixel's window lies. Each tile of a batch goes over the same pixels again."""
        job = self.instruction
        origin = {"line_left": job.width, "across": job.left, "down": job.top}
        now = {name: _register(field, f"pixel_{name}") for name, field in origin.items()}
        wraps = now["line_left"] == 1
        stepped = {
            "line_left": Mux(wraps, job.width, now["line_left"] - 1),
            "across": Mux(wraps, job.left, now["across"] + job.across),
            "down": Mux(wraps, now["down"] + job.down, now["down"]),
        }
        for name, value in now.items():
            if len(self.batch) == 1:  # a batch of one pixel has nothing to go back to
                with m.If(self.start | self.ends_batch):
                    m.d.sync += value.eq(Mux(top, origin[name], stepped[name]))
                continue
            saved = _register(value, f"batch_{name}")
            advanced = Mux(self.pixel, stepped[name], value)
            following = Mux(top, origin[name], Mux(next_tile & ~self.last_tile, saved, advanced))
            m.d.sync += value.eq(following)
            with m.If(top | next_tile):
                m.d.sync += saved.eq(following)
        return now["across"], now["down"]
