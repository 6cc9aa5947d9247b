"""The hardware loops that every atom runs, over the fields of `window_layout`."""

from amaranth.hdl import C, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from codesign.hardware.isa import Layout
from codesign.rtl.parts import Countdown, delay, wire
from codesign.rtl.ports import Component, Hdl, struct
from codesign.rtl.summary import Summary


def _register(like: Hdl, name: str) -> Hdl:
    return Signal(like.shape(), name=name, reset_less=True)


def line_offset(m: Hdl, job: Hdl, position: Hdl, registered: Hdl) -> Hdl:
    """Return how far from `x` a line lies, a cycle after its `position`.

    That is just the `registered` position, unless the line may have wrapped round a rolling buffer.
    """
    if "wrap" not in dict(job.shape()):
        return registered
    return registered - delay(m, Mux(position >= job.wrap, job.back, 0), name="back")


class Loops(Component):
    """One step a cycle, from the cycle after `start`. From the outside in: strips of `cols`
    columns, batches of pixels, taps, tiles of `rows` bytes of a tap's run, and the batch's pixels.

    In a tile's step `i`, pixel `i` reads at (`across`, `down`). If `loads` is true, the tile also
    lasts a step for each of its bytes, or with `whole_tiles` for each of `rows`; `pixel` is false
    on steps left over. With an `interval`, each pixel lasts so many steps, and reads in the first.
    `hold` keeps a batch's last tile from starting. Flags that place a step mean nothing unless
    `active`.
    """

    def __init__(
        self,
        layout: Layout,
        rows: int,
        cols: int,
        depth: int,
        *,
        loads: bool,
        whole_tiles: bool = False,
        interval: int = 1,
    ) -> None:
        self._whole_tiles, self._interval = whole_tiles, interval
        self._rows, self._cols, self._depth, self._loads = rows, cols, depth, loads
        instruction = struct(layout)
        flags = ["active", "pixel", "loading", "starts_tile", "first_tile", "last_tile", "ends_tap"]
        flags += ["ends_run", "ends_batch", "ends_strip", "last_batch", "last_strip", "final_pixel"]
        super().__init__(
            {
                "instruction": In(instruction),
                "start": In(1),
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

    def summary(self) -> Summary:
        return Summary(
            "The hardware loops of one instruction: strips of columns, batches of pixels, "
            "taps, tiles and pixels.",
            "the first step follows start by 1 cycle, and then there is one in each cycle.",
            {
                "rows": self._rows,
                "cols": self._cols,
                "depth": self._depth,
                "interval": self._interval,
            },
        )

    def elaborate(self, platform: Hdl) -> Hdl:
        """Every test that ends a loop is made a step ahead and kept in a register."""
        m = Module()
        job, rows = self.instruction, self._rows
        running = Signal()
        opening = Signal(reset_less=True)
        next_tile = Signal()
        renew = wire(m, self.start | next_tile, "renew")
        run = Countdown(m, job.run, "bytes", rows)
        batches = Countdown(m, job.batches if self._depth > 1 else job.m, "batches")
        strips = Countdown(m, job.n, "cols", self._cols)
        # What the next tile will be, if this one ends now.
        new_run = self.start | run.last
        new_strip = wire(m, self.start | self.last_tile & batches.last, "new_strip")

        has_pixel, last_pixel, has_load, last_load = C(1), C(1), opening, C(1)
        m.d.comb += self.batch.eq(1)
        pixel_begins, pixel_ends = self._phases(m, renew)
        if self._depth > 1:
            sizes = job.short_batch, job.batch
            short = wire(m, batches.last_after(new_strip, self.last_tile), "short")
            single = Mux(short, *(delay(m, size == 1, name="single") for size in sizes))
            has_pixel, last_pixel = self._steps(
                m, renew, Mux(short, *sizes), single, "pixels", pixel_ends
            )
            m.d.comb += self.batch.eq(Mux(batches.last, *sizes))
        if self._loads and rows > 1:
            rest = Mux(new_run, job.run, run.left - rows)
            count = Mux(run.last_after(new_run, 1), rest, rows)[: rows.bit_length()]
            single = Mux(new_run, delay(m, job.run == 1, name="single"), run.left == rows + 1)
            has_load, last_load = self._steps(m, renew, count, single, "loads")
        loaded = last_load
        if self._whole_tiles and rows > 1:
            _, loaded = self._steps(m, renew, C(rows), C(0), "rows")

        m.d.comb += [
            self.active.eq(running & ~(opening & self.last_tile & self.hold)),
            next_tile.eq(self.active & last_pixel & (pixel_ends | ~has_pixel) & loaded),
            self.starts_tile.eq(self.active & opening),
            self.pixel.eq(self.active & has_pixel & pixel_begins),
            self.loading.eq(self.active & has_load),
            self.ends_run.eq(self.loading & self.last_tile & last_load),
            self.ends_batch.eq(next_tile & self.last_tile),
            self.ends_strip.eq(self.ends_batch & batches.last),
            self.last_batch.eq(batches.last & strips.last),
            self.final_pixel.eq(self.pixel & last_pixel & self.last_tile & self.last_batch),
            self.ends_tap.eq(run.last),
            self.bytes_left.eq(run.left),
            self.last_strip.eq(strips.last),
            self.cols_left.eq(strips.left),
        ]
        m.d.sync += opening.eq(renew | opening & ~self.active)

        with m.If(self.start | self.ends_batch):
            with m.If(new_strip):
                m.d.sync += batches.restart()
            with m.Else():
                m.d.sync += batches.advance()

        with m.If(self.start):
            m.d.sync += [running.eq(1), self.column.eq(0), *strips.restart()]
        with m.Elif(self.ends_strip):
            m.d.sync += [running.eq(~strips.last), self.column.eq(self.column + self._cols)]
            m.d.sync += strips.advance()

        tap, pixel = self._taps(m, renew, run), self._pixels(m, renew, new_strip)
        m.d.comb += [self.across.eq(pixel[0] + tap[0]), self.down.eq(pixel[1] + tap[1])]
        return m

    def _phases(self, m: Hdl, renew: Hdl) -> tuple[Hdl, Hdl]:
        """Return whether this step begins a pixel's interval, and whether it ends it."""
        if self._interval == 1:
            return C(1), C(1)
        phase = Signal(range(self._interval), reset_less=True)
        begins, ends = (_register(C(0, 1), f"pixel_{flag}") for flag in ("begins", "ends"))
        with m.If(renew | self.active & ends):
            m.d.sync += [phase.eq(0), begins.eq(1), ends.eq(0)]
        with m.Elif(self.active):
            m.d.sync += [phase.eq(phase + 1), begins.eq(0), ends.eq(phase == self._interval - 2)]
        return begins, ends

    def _steps(
        self, m: Hdl, renew: Hdl, count: Hdl, single: Hdl, name: str, advances: Hdl = 1
    ) -> tuple[Hdl, Hdl]:
        """Count the steps of a tile in which `advances` holds. Return whether fewer than `count`
        have passed, and whether at most one is still to come."""
        left = _register(count, f"{name}_left")
        within, ending = (_register(C(0, 1), f"{name}_{flag}") for flag in ("within", "ending"))
        with m.If(renew):
            m.d.sync += [left.eq(count), within.eq(1), ending.eq(single)]
        with m.Elif(self.active & advances):
            m.d.sync += [left.eq(left - 1), within.eq(~ending), ending.eq(ending | (left == 2))]
        return within, ending

    def _taps(self, m: Hdl, renew: Hdl, run: Countdown) -> tuple[Hdl, Hdl]:
        """Return where the tile lies within a window, across and down."""
        job = self.instruction
        taps, lines = Countdown(m, job.taps_across, "taps"), Countdown(m, job.taps_down, "lines")
        tap_start, across, down = (
            _register(job.left, name) for name in ("tap", "tile", "tap_down")
        )
        new_window = self.start | self.last_tile
        new_tap = self.start | run.last
        new_line = self.start | run.last & taps.last
        with m.If(renew):
            m.d.sync += self.first_tile.eq(new_window)
            m.d.sync += self.last_tile.eq(
                run.last_after(new_tap, 1)
                & taps.last_after(new_line, new_tap)
                & lines.last_after(new_window, new_line)
            )
            with m.If(new_tap):
                m.d.sync += run.restart()
            with m.Else():
                m.d.sync += [*run.advance(), across.eq(across + self._rows)]
            with m.If(new_line):
                m.d.sync += [*taps.restart(), tap_start.eq(0), across.eq(0)]
            with m.Elif(new_tap):
                next_tap = tap_start + job.tap_across
                m.d.sync += [*taps.advance(), tap_start.eq(next_tap), across.eq(next_tap)]
            with m.If(new_window):
                m.d.sync += [*lines.restart(), down.eq(0)]
            with m.Elif(new_line):
                m.d.sync += [*lines.advance(), down.eq(down + job.tap_down)]
        return across, down

    def _pixels(self, m: Hdl, renew: Hdl, new_strip: Hdl) -> tuple[Hdl, Hdl]:
        """Return where the pixel's window lies. Each tile of a batch goes over its pixels again."""
        job = self.instruction
        narrow = delay(m, job.width == 1, name="one_wide")
        origin = {"wraps": narrow, "line_left": job.width, "across": job.left, "down": job.top}
        now = {name: _register(field, f"pixel_{name}") for name, field in origin.items()}
        stepped = {
            "wraps": Mux(now["wraps"], narrow, now["line_left"] == 2),
            "line_left": Mux(now["wraps"], job.width, now["line_left"] - 1),
            "across": Mux(now["wraps"], job.left, now["across"] + job.across),
            "down": Mux(now["wraps"], now["down"] + job.down, now["down"]),
        }
        new_batch = self.start | self.ends_batch
        for name, value in now.items():
            if self._depth == 1:  # a batch of one pixel has nothing to go back to
                with m.If(new_batch):
                    m.d.sync += value.eq(Mux(new_strip, origin[name], stepped[name]))
                continue
            saved = _register(value, f"batch_{name}")
            advanced = wire(m, Mux(self.pixel, stepped[name], value), "advanced")
            first = Mux(new_strip, origin[name], Mux(self.last_tile, advanced, saved))
            m.d.sync += value.eq(Mux(renew, first, advanced))
            with m.If(renew):
                m.d.sync += saved.eq(first)
        return now["across"], now["down"]
