"""Blocks, views and the fields of instructions address the elements that kernels mean.

Each proof runs the scheduler's own functions on unknown sizes, and on any one point of any block.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import z3

from codesign.hardware import tiling, view, window_fields
from codesign.hardware.describe import image_view, swapped_view, weight_view
from codesign.hardware.job import Epilogue, Job
from codesign.hardware.tiling import Block, Place
from codesign.hardware.view import Axis, K, M, View, matrix
from codesign.ir.kernels.arithmetic import Matmul
from codesign.rewrites.statements import is_pointwise
from codesign.toolflow.proofs.integers import Path, Span, formula, on_every_path, within

_MODULES = view, tiling, window_fields
_STILL = Axis.of(M, 1, 0)
_BYTES = View(0, "int8", (), 1)


def _block(*spans: tuple[Any, Any]) -> Any:
    own: Any = (Span(first, first + size) for first, size in spans)
    return Block(*own)


def _stretch(path: Path, name: str, whole: Any) -> tuple[Any, Any, Any]:
    """Return any part of `whole`: its first index, its length, and a place in it."""
    first, size = path.number(f"first_{name}", 0), path.number(f"{name}s")
    path.assume(first + size <= whole)
    return first, size, path.number(name, 0, size)


def _staged(x: View, k: Any, block: Any, channels: Any, packed: Any = 1) -> tuple[Any, Any]:
    """Return the box of `x` that a block loads, and the instruction's fields that read it."""
    job, box = Job(Matmul(), 1, k, 1, (x,), (), Epilogue("int8")), x.box(block.starts, block.sizes)
    fields = window_fields.window_fields(job, block, Place(0, 0, box.cols), channels, packed)
    return box, SimpleNamespace(**fields)


def _sliding(path: Path, name: str = "", *, dilates: bool = True, least: int = 1) -> Any:
    """Return an axis along which any window slides."""
    names = "size", "outputs", "step", "taps", *["dilation"] * dilates
    numbers: Any = {each: path.number(f"{each}{name}", least) for each in names}
    return _STILL._replace(**numbers, padding=path.number(f"padding{name}", 0))  # type: ignore[arg-type]


def _meant(axis: Axis, output: Any, tap: Any) -> Any:
    """Return the index that a kernel's tap reads for one of its outputs."""
    return output * axis.step - axis.padding + tap * axis.dilation


def _cuts(path: Path) -> dict[str, Any]:
    extent, size, number = path.number("extent"), path.number("size"), path.number("number", 0)
    path.assume(number * size < extent)
    point, (start, length) = path.number("point", 0, extent), tiling.cut(number, size, extent)
    inside = within(point, start, start + length)
    return {
        "a point lies in just the block of its own number": inside
        == formula(point // size == number),
        "a block is within the extent, and not empty": within(start, 0, start + length),
        "no block passes the end": start + length <= extent,
    }


def _across(path: Path, *, packs: bool) -> dict[str, Any]:
    axis, channels = _sliding(path, dilates=not packs), path.number("channels")
    first, width, pixel = _stretch(path, "pixel", axis.outputs)
    tap, channel = path.number("tap", 0, axis.taps), path.number("channel", 0, channels)
    x, k = image_view(_BYTES, 1, _STILL, axis, channels), axis.taps * channels  # type: ignore[arg-type]
    block = _block((first, width), (0, k), (0, 1))
    box, own = _staged(x, k, block, Span(channels), axis.taps if packs else 1)
    step, byte = (0, tap * channels + channel) if packs else (tap, channel)
    at = own.left + pixel * own.across + step * own.tap_across + byte
    meant = _meant(axis, first + pixel, tap)
    return {
        "its loops reach each tap": z3.And(
            within(step, 0, own.taps_across), within(byte, 0, own.run)
        ),
        "its line has the block's pixels": own.width == width,
        "it reads the element that is meant": box.first + at == meant * channels + channel,
        "it pads just where the window is outside": within(at, 0, own.right_edge)
        == within(meant, 0, axis.size),
    }


def _down(path: Path) -> dict[str, Any]:
    axis, pitch = _sliding(path), path.number("pitch")
    first, lines, line = _stretch(path, "line", axis.outputs)
    tap, x = path.number("tap", 0, axis.taps), image_view(_BYTES, 1, axis, _STILL, pitch)  # type: ignore[arg-type]
    box, own = _staged(x, axis.taps, _block((first, lines), (0, axis.taps), (0, 1)), Span(pitch))
    at, meant = own.top + line * own.down + tap * own.tap_down, _meant(axis, first + line, tap)
    return {
        "its loops reach each tap": own.taps_down == axis.taps,
        "it reads the line that is meant": box.first + at == meant * pitch,
        "it pads just where the window is outside": within(at, 0, own.bottom_edge)
        == within(meant, 0, axis.size),
    }


def _matrix(path: Path) -> dict[str, Any]:
    m: Any = path.number("m")
    k: Any = path.number("k")
    (top, rows, row), (left, terms, term) = _stretch(path, "row", m), _stretch(path, "term", k)
    x = matrix(0, "int8", Axis.of(M, m, k), Axis.of(K, k, 1))
    box, own = _staged(x, k, _block((top, rows), (left, terms), (0, 1)), Span(left, left + terms))
    return {
        "a row is read where it was loaded": own.top + row * own.down + own.left == row * box.cols,
        "it pads nothing": z3.And(
            within(row * own.down, 0, own.bottom_edge), within(term, 0, own.right_edge)
        ),
        "its box is the block's": box.first == top * k + left,
    }


def _batched(path: Path) -> dict[str, Any]:
    m, k, n, batches = (path.number(name) for name in ("m", "k", "n", "batches"))
    (top, rows, _), (left, terms, _) = _stretch(path, "row", m), _stretch(path, "term", k)
    batch = path.number("batch", 0, batches)
    weights = weight_view("int8", 0, (m * batches, k, n), batches)  # type: ignore[arg-type]
    box = weights.box((batch * m + top, left, 0), (rows, terms, n))
    return {"its weights are those of its batch": box.first == (batch * k + left) * n}


def _swapped(path: Path, *, whole: bool) -> dict[str, Any]:
    """A block is `whole` groups, or else part of one."""
    rows, groups, n = path.number("rows"), path.number("groups", 2), path.number("n")
    if whole:
        top, width, row = (0, rows, path.number("row", 0, rows))
        first, lines, line = _stretch(path, "group", groups)
    else:
        top, width, row = _stretch(path, "row", rows)
        first, lines, line = (path.number("group", 0, groups), 1, 0)
    x = swapped_view("int8", 1, rows, groups, n)  # type: ignore[arg-type]
    box, own = _staged(x, 1, _block((first * rows + top, lines * width), (0, 1), (0, n)), Span(n))
    return {
        "a pixel is a row of the operand": own.left + row * own.across == row * box.cols,
        "a line is a group of it": box.first + own.top + line * own.down
        == (top * groups + first + line) * n,
        "it pads nothing": z3.And(
            within(row * own.across, 0, own.right_edge), within(line * own.down, 0, own.bottom_edge)
        ),
    }


def _pointwise(path: Path) -> dict[str, Any]:
    slides = [_sliding(path, name, least=0) for name in ("_down", "_across")]
    padding = [
        each
        for slide in slides
        for each in (slide.padding, path.number(f"after{len(path.facts)}", 0))
    ]
    kernel: Any = SimpleNamespace(
        strides=tuple(s.step for s in slides), groups=path.number("groups"), padding=padding
    )
    w: Any = SimpleNamespace(shape=(*(slide.taps for slide in slides), 1, 1))
    taken, output = is_pointwise(kernel, w), path.number("output", 0)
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
MATRICES = _on_paths(_matrix, _batched)
SWAPS = _on_paths(partial(_swapped, whole=True), partial(_swapped, whole=False))
POINTWISE = _on_paths(_pointwise)
