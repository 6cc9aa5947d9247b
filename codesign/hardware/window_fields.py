"""The loops that every atom's instruction holds: a padded, strided window over an image.

A matrix is an image one pixel wide, and a product is a convolution with one tap.
"""

from codesign.base.numbers import ceil_div
from codesign.hardware.isa import Fields, Layout, Widths, operand_bits
from codesign.hardware.job import Job
from codesign.hardware.tiling import Block, Place
from codesign.rewrites.hardware import MAX_TAPS


def window_layout(widths: Widths, bits: int) -> Layout:
    """Return the fields that walk an image at `x`. All positions and steps are in bytes.

    Each of the `m` output pixels, `width` to a line, has a window. The first is at (`left`,
    `top`), and neighbours are `across` and `down` apart. A window has `taps_across` by `taps_down`
    taps, each a `run` of bytes. Bytes before position 0, or from `right_edge` or `bottom_edge`
    on, are padding. An atom that multiplies counts all but `x` in its elements.

    With rolling buffers, the lines from the position `wrap` on lie `back` positions earlier.
    """
    count, position = widths.activations + 1, -(widths.activations + 2)
    return {
        **({"wrap": count, "back": count} if widths.rolling else {}),
        "x_bank": widths.bank,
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
    """Return the fields that take the pixels in `batches` of `batch`; none for a `depth` of 1."""
    size = depth.bit_length()
    fields = {"batches": widths.activations + 1, "batch": size, "short_batch": size}
    return fields if depth > 1 else {}


def batch_fields(m: int, batch: int, depth: int) -> Fields:
    full, rest = divmod(m - 1, batch)
    return {"batches": full + 1, "batch": batch, "short_batch": rest + 1} if depth > 1 else {}


def window_fields(
    job: Job, block: Block, at: Place, channels: range, packed: int = 1, unit: int = 1
) -> Fields:
    """Return the fields that read a block's part of the job's first operand, whose box is `at`.

    Each tap reads `channels` of its pixel, and `packed` neighbouring taps make one run. Positions
    count `unit` bytes.
    """
    x, starts, sizes = job.x, block.starts, block.sizes
    item, (down, across) = x.bits // 8 // unit, x.pixel_axes
    line, pixel = (x.staged_stride(axis, at.stride // unit, item) for axis in (down, across))
    pixel = at.pixel // unit or pixel
    lines, pixels, staged = (axis.reach(starts, sizes) for axis in (down, across, x.axes[-1]))
    width = across.positions(len(block.m))
    # A window's reduction is split only between its rows of taps.
    first_row = block.k.start * down.taps // job.k
    rows = ceil_div(len(block.k) * down.taps, job.k)
    # A step that is never taken may not fit its field, so it is left at zero.
    return {
        **({"wrap": at.wrap // unit, "back": at.ring // unit} if at.wrap else {}),
        "x_bank": at.bank,
        "x": at.address,
        "x_unsigned": x.dtype == "uint8",
        "x_zero_point": x.zero_point,
        "width": width,
        "left": pixels.lead * pixel + (channels.start - staged.first) * item,
        "top": (lines.lead + first_row * down.dilation) * line,
        "across": across.step * pixel * (width > 1),
        "down": down.step * line * (len(block.m) > width),
        "right_edge": (pixels.count - 1) * pixel + staged.count * item,
        "bottom_edge": (lines.count - 1) * line + 1,
        "taps_across": across.taps // packed,
        "taps_down": rows,
        "tap_across": across.dilation * pixel * (across.taps > 1),
        "tap_down": down.dilation * line * (rows > 1),
        "run": len(channels) * packed,
    }
