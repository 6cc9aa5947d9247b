"""The loops that every atom's instruction holds: a padded, strided window over an image.

A matrix is an image one pixel wide, and a product is a convolution with one tap.
"""

from codesign.hardware.isa import MAX_TAPS, Fields, Layout, Widths, operand_bits
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Place
from codesign.ir.dtypes import item_bytes


def window_layout(widths: Widths, bits: int) -> Layout:
    """The input is an image of byte lines at `x`; all positions and steps are in bytes.

    Each of the `m` output pixels, `width` to a line, has a window. The first is at (`left`,
    `top`), and neighbours are `across` and `down` apart. A window has `taps_across` by `taps_down`
    taps, each a `run` of bytes. Bytes before position 0, or from `right_edge` or `bottom_edge`
    on, are padding. An atom that multiplies counts all but `x` in its elements.
    """
    count, position = widths.activations + 1, -(widths.activations + 2)
    return {
        "x_bank": 1,
        "x": widths.activations,
        "x_unsigned": 1,
        "x_zero_point": -operand_bits(bits),
        "width": count,
        "left": position,
        "top": position,
        "across": count,
        "down": count,
        "right_edge": count,
        "bottom_edge": count,
        "taps_across": MAX_TAPS.bit_length(),
        "taps_down": MAX_TAPS.bit_length(),
        "tap_across": count,
        "tap_down": count,
        "run": count,
    }


def batch_layout(widths: Widths, depth: int) -> Layout:
    """The pixels go in `batches` of `batch`, but for the last. With no depth they go one by one."""
    size = depth.bit_length()
    fields = {"batches": widths.activations + 1, "batch": size, "short_batch": size}
    return fields if depth > 1 else {}


def batch_fields(m: int, batch: int, depth: int) -> Fields:
    full, rest = divmod(m - 1, batch)
    return {"batches": full + 1, "batch": batch, "short_batch": rest + 1} if depth > 1 else {}


def window_fields(
    job: Job, block: Block, at: Place, channels: range, packed: int = 1, unit: int = 1
) -> Fields:
    """`at` is the block's box of the first operand. Each tap reads `channels` of its pixel, and
    `packed` neighbouring taps make one run. Positions count `unit` bytes."""
    x = job.activations[0]
    size, line = item_bytes(x.dtype) // unit, at.stride // unit
    common = {
        "x_bank": at.bank,
        "x": at.address,
        "x_unsigned": x.dtype == "uint8",
        "x_zero_point": x.zero_point,
        "run": len(channels) * packed,
    }
    if (window := job.window) is None:
        common |= {"taps_across": 1, "taps_down": 1}
        if job.swap:  # the pixels of a line go down the operand, and the lines go across it
            width, group = min(len(block.m), job.swap.rows), job.n * size
            lines = len(block.m) // width
            edges = {"right_edge": (width - 1) * line + 1, "bottom_edge": (lines - 1) * group + 1}
            steps = {"across": line * (width > 1), "down": group * (lines > 1)}
            return common | edges | steps | {"width": width}
        cols = len(block.k if x.view == "mk" else block.n)
        edges = {"right_edge": cols * size, "bottom_edge": len(block.m) * line}
        return common | edges | {"width": 1, "down": line}

    _, down, across = window.reaches(block.m)
    pixel, width = window.channels * size, min(len(block.m), window.across.outputs)
    # A split reduction is split between the window's rows.
    first_row, rows = (part * window.down.taps // job.k for part in (block.k.start, len(block.k)))
    # A step that is never taken may not fit its field.
    return common | {
        "width": width,
        "left": across.first * pixel + channels.start * size,
        "top": (down.first + first_row * window.down.dilation) * line,
        "across": window.across.stride * pixel * (width > 1),
        "down": window.down.stride * line * (len(block.m) > width),
        "right_edge": len(across.inputs) * pixel,
        "bottom_edge": len(down.inputs) * line,
        "taps_across": window.across.taps // packed,
        "taps_down": rows,
        "tap_across": window.across.dilation * pixel * (window.across.taps > 1),
        "tap_down": window.down.dilation * line * (rows > 1),
    }
