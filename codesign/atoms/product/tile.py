"""What passes between an array of multipliers and the loops that we build around it."""

from typing import Any, NamedTuple

from codesign.atoms.product.packing import PackedReads

# The orders in which an array can take its weights.
PRELOADED = "preloaded"  # a row a cycle, in the cycles before the tile's first vector
SKEWED = "skewed"  # a row a cycle, from the cycle of the tile's first vector
STREAMED = "streamed"  # one column, whole, with every vector
WEIGHT_ORDERS = PRELOADED, SKEWED, STREAMED


class TileInputs(NamedTuple):
    """The Amaranth values that an array is given. Elements are signed, less their zero points."""

    x: list[Any]  # a vector of activations, one for each row
    valid: Any  # `x` holds a vector in this cycle
    first: Any  # that vector is the first for a new tile of weights
    w: list[Any]  # a row of weights; or, if they are streamed, the column
    load: Any  # `w` holds weights in this cycle
    row: Any  # the number of that row


class Operands(NamedTuple):
    """The widths in bits of an array's operands. The numbers may be NumPy arrays."""

    x_factor: Any  # of an activation less its zero point, as a multiplier takes it
    w_factor: Any
    least_x: Any  # of an activation in memory
    most_x: Any
    least_w: Any  # of a weight in memory. Below 8, weights are packed, in any width up to the most
    most_w: Any


class Grid(NamedTuple):
    """An array as its loops and its timing see it. The numbers may be NumPy arrays."""

    rows: Any  # the terms that one tile takes
    cols: Any
    lanes: Any  # of its epilogue
    depth: Any  # the pixels whose sums it holds
    latency: Any  # from a step's operands to its sums
    interval: Any  # from one pixel to the next
    residual: Any
    table: Any
    strided: Any  # the channels of a pixel, if its vectors can leave out every other pixel
    weight_port: Any  # its bytes
    operands: Operands
    weights: str
    channelwise: bool
    keeps_sums: bool

    @property
    def queues(self) -> Any:
        """Whether finished rows wait for the epilogue in a queue, and not in one register."""
        return (self.lanes < self.cols) & (self.depth > 1)

    @property
    def activations_read(self) -> Any:
        """The activations in one vector."""
        return self.cols if self.channelwise else self.rows

    @property
    def weights_read(self) -> Any:
        """The weights that arrive in one cycle."""
        return self.rows if self.weights == STREAMED else self.cols

    @property
    def packed_reads(self) -> PackedReads | None:
        """How one array reads its weights, if it takes packed ones."""
        widths = range(self.operands.least_w, self.operands.most_w + 1)
        is_streamed = self.weights == STREAMED
        return PackedReads(self.weights_read, widths, is_streamed) if widths[0] < 8 else None
