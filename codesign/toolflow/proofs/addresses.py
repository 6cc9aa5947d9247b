"""Blocks, boxes and the fields of instructions address the elements that kernels mean."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import z3

from codesign.hardware import job as jobs
from codesign.hardware import tiling, window_fields
from codesign.hardware.job import Epilogue, Job, Operand, Slide, Swap, Window
from codesign.hardware.tiling import Block, Place
from codesign.rewrites import statements
from codesign.toolflow.proofs.integers import Path, Span, formula, length, on_every_path, within

_MODULES = jobs, tiling, window_fields
_STILL = Slide(1, 1, 1, 1, 1, 0)


def _job(view: str, m: Any, k: Any, n: Any, **more: Any) -> Job:
    return Job(
        "product", m, k, n, (Operand(0, "int8", 0, view),), None, Epilogue("int8"), (n,), **more
    )


def _block(*spans: tuple[Any, Any]) -> Any:
    own: Any = (Span(first, first + size) for first, size in spans)
    return Block(*own)


def _stretch(path: Path, name: str, whole: Any) -> tuple[Any, Any, Any]:
    """Any part of `whole`: its first, its length, and a place in it."""
    first, size = path.number(f"first_{name}", 0), path.number(f"{name}s")
    path.assume(first + size <= whole)
    return first, size, path.number(name, 0, size)


def _staged(job: Job, block: Any, channels: Any, packed: Any = 1) -> tuple[Any, Any]:
    """The box that is loaded, and the instruction's fields for it."""
    box = job.box(job.activations[0], block)
    return box, SimpleNamespace(
        **window_fields.window_fields(job, block, Place(0, 0, length(box.cols)), channels, packed)
    )


def _slide(path: Path, *, dilates: bool = True) -> Slide:
    size, outputs, taps, stride = map(path.number, ("size", "outputs", "taps", "stride"))
    own: Any = (
        size,
        outputs,
        taps,
        stride,
        path.number("dilation") if dilates else 1,
        path.number("padding", 0),
    )
    return Slide(*own)


def _meant(slide: Slide, output: Any, tap: Any) -> Any:
    return output * slide.stride - slide.padding + tap * slide.dilation


def _cuts(path: Path) -> dict[str, Any]:
    extent, size = path.number("extent"), path.number("size")
    point = path.number("point", 0, extent)
    [piece] = tiling.cut(extent, size)  # type: ignore[arg-type]
    own = formula(point // size) == z3.Int("trip")
    return {
        "a point lies in just the block of its own number": within(point, piece.start, piece.stop)
        == own,
        "a block is within the extent, and not empty": within(piece.start, 0, piece.stop),
        "no block passes the end": piece.stop <= extent,
    }


def _across(path: Path, *, packs: bool) -> dict[str, Any]:
    slide, channels = _slide(path, dilates=not packs), path.number("channels")
    first, width, pixel = _stretch(path, "pixel", slide.outputs)
    tap, channel = path.number("tap", 0, slide.taps), path.number("channel", 0, channels)
    window = Window(_STILL, slide, channels, 1)  # type: ignore[arg-type]
    job = _job("image", slide.outputs, slide.taps * channels, 1, window=window)
    box, own = _staged(
        job, _block((first, width), (0, job.k), (0, 1)), Span(channels), slide.taps if packs else 1
    )
    step, byte = (0, tap * channels + channel) if packs else (tap, channel)
    at, meant = (
        own.left + pixel * own.across + step * own.tap_across + byte,
        _meant(slide, first + pixel, tap),
    )
    real = within(meant, 0, slide.size)
    return {
        "its loops reach each tap": z3.And(
            within(step, 0, own.taps_across), within(byte, 0, own.run)
        ),
        "its line has the block's pixels": own.width == width,
        "it reads the element that is meant": box.cols.start + at == meant * channels + channel,
        "it pads just where the window is outside": within(at, 0, own.right_edge) == real,
    }


def _down(path: Path) -> dict[str, Any]:
    slide, pitch = _slide(path), path.number("pitch")
    first, lines, line = _stretch(path, "line", slide.outputs)
    tap = path.number("tap", 0, slide.taps)
    job = _job("image", slide.outputs, slide.taps, 1, window=Window(slide, _STILL, pitch, 1))  # type: ignore[arg-type]
    box, own = _staged(job, _block((first, lines), (0, job.k), (0, 1)), Span(pitch))
    at, meant = own.top + line * own.down + tap * own.tap_down, _meant(slide, first + line, tap)
    return {
        "its loops reach each tap": own.taps_down == slide.taps,
        "it reads the line that is meant": box.rows.start * pitch + at == meant * pitch,
        "it pads just where the window is outside": within(at, 0, own.bottom_edge)
        == within(meant, 0, slide.size),
    }


def _matrix(path: Path) -> dict[str, Any]:
    m, k, batches = path.number("m"), path.number("k"), path.number("batches")
    (top, rows, row), (left, terms, term) = _stretch(path, "row", m), _stretch(path, "term", k)
    batch = path.number("batch", 0, batches)
    job, block = (
        _job("mk", m * batches, k, 1, batches=batches),
        _block((batch * m + top, rows), (left, terms), (0, 1)),
    )
    (box, own), weights = (
        _staged(job, block, Span(terms)),
        job.box(Operand(1, "int8", 0, "kn"), block),
    )
    return {
        "a row is read where it was loaded": row * own.down == row * length(box.cols),
        "it pads nothing": z3.And(
            within(row * own.down, 0, own.bottom_edge), within(term, 0, own.right_edge)
        ),
        "its box is the block's": z3.And(
            formula(box.rows.start == block.m.start), formula(box.cols.start == left)
        ),
        "its weights are those of its batch": weights.rows.start == batch * k + left,
    }


def _swapped(path: Path, *, whole: bool) -> dict[str, Any]:
    """A block is whole groups, or part of one."""
    rows, groups, n = path.number("rows"), path.number("groups"), path.number("n")
    top, width, row = (
        (0, rows, path.number("row", 0, rows)) if whole else _stretch(path, "row", rows)
    )
    first, lines, line = (
        _stretch(path, "group", groups) if whole else (path.number("group", 0, groups), 1, 0)
    )
    job = _job("swapped", rows * groups, 1, n, swap=Swap(rows, groups))  # type: ignore[arg-type]
    box, own = _staged(job, _block((first * rows + top, lines * width), (0, 1), (0, n)), Span(1))
    return {
        "a pixel is a row of the operand": z3.And(
            formula(box.rows.start == top), formula(row * own.across == row * length(box.cols))
        ),
        "a line is a group of it": box.cols.start + line * own.down == (first + line) * n,
        "it pads nothing": z3.And(
            within(row * own.across, 0, own.right_edge), within(line * own.down, 0, own.bottom_edge)
        ),
    }


def _pointwise(path: Path) -> dict[str, Any]:
    slides = [Slide(*(path.number(f"{n}{axis}", 0) for n in Slide._fields)) for axis in range(2)]  # type: ignore[arg-type]
    padding = [
        each
        for slide in slides
        for each in (slide.padding, path.number(f"after{len(path.facts)}", 0))
    ]
    kernel: Any = SimpleNamespace(
        strides=tuple(s.stride for s in slides), groups=path.number("groups"), padding=padding
    )
    w: Any = SimpleNamespace(shape=(*(slide.taps for slide in slides), 1, 1))
    taken, output = statements._is_pointwise(kernel, w), path.number("output", 0)
    same = [_meant(slide, output, 0) == output for slide in slides]
    plain = [*same, *(s.taps == 1 for s in slides), kernel.groups == 1, sum(padding) == 0]
    return {
        "each pixel reads only itself": z3.Implies(formula(taken), z3.And(*map(formula, plain)))
    }


def _on_paths(*runs: Any) -> Any:
    def check() -> None:
        for run in runs:
            on_every_path(_MODULES, run)

    return check


BLOCKS = _on_paths(_cuts)
WINDOWS = _on_paths(partial(_across, packs=False), _down)
PACKED_TAPS = _on_paths(partial(_across, packs=True))
MATRICES = _on_paths(_matrix)
SWAPS = _on_paths(partial(_swapped, whole=True), partial(_swapped, whole=False))
POINTWISE = _on_paths(_pointwise)
