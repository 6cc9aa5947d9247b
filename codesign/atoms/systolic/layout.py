"""The array's instruction: a padded, strided convolution, of which a product is the plainest."""

from codesign.machine.isa import Layout, Widths, epilogue_layout

TAP_BITS = 6


def instruction_layout(widths: Widths, depth: int) -> Layout:
    """The input is an image of byte lines at `x`; all positions and steps are in bytes.

    Each of the `m` output pixels, `width` to a line, has a window. The first is at (`left`,
    `top`), and neighbours are `across` and `down` apart. A window has `taps_across` by `taps_down`
    taps, each a `run` of bytes. Bytes before position 0, or from `right_edge` or `bottom_edge`
    on, are padding. The weights at `w` have a row of `n` for each byte of a window, in order.
    """
    count, position = widths.activations + 1, -(widths.activations + 2)
    return {
        **epilogue_layout(widths),
        "accumulate": 1,  # onto the sums that the last instruction left
        "finish": 1,  # or else leave the sums: then m and n must fit the accumulators
        "batch": depth.bit_length(),  # the pixels that go through the accumulators together
        "x_bank": 1,
        "x": widths.activations,
        "x_unsigned": 1,
        "x_zero_point": -9,
        "width": count,
        "left": position,
        "top": position,
        "across": count,
        "down": count,
        "right_edge": count,
        "bottom_edge": count,
        "taps_across": TAP_BITS,
        "taps_down": TAP_BITS,
        "tap_across": count,
        "tap_down": count,
        "run": count,
        "w": widths.weights,
        "w_stride": widths.weights,
        "w_unsigned": 1,
        "w_zero_point": -9,
    }
