"""From the nodes of a network to the layers of its pipeline.

A product, a pool or a sum of two tensors begins a layer. Elementwise functions join the layer
before them, unless something else reads its result too. Reshapes, pads, and slices and
concatenations of channels are only addressing, and so are kept as *views*.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codesign.atoms.dataflow.finisher import Finisher
from codesign.atoms.dataflow.layer import (
    CONSTANT,
    Bounds,
    Layer,
    Pick,
    Stream,
)
from codesign.atoms.dataflow.window import Slide, Window
from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.ir.dtypes import BYTES, INTEGERS, Spec, limits, narrow_limits
from codesign.ir.fixed_point import inverse_parts, rescale
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel, require
from codesign.ir.kernels.coding import Threshold, WeightedAdd
from codesign.ir.kernels.fused import kernel_name
from codesign.ir.kernels.layout import Concat, Pad, Slice, Transpose
from codesign.ir.kernels.network import Network, Node, specs_in
from codesign.ir.kernels.quantized import HEADROOM_BITS, Lookup, Multiply, ScaledAdd, ScaledSum
from codesign.ir.kernels.windows import Conv, Pool, Windowed
from codesign.ir.widths import precision_of

MOST_PIXELS = 2**18
_NO_PADDING = (0, 0, 0, 0)
_TRANSPOSED = (
    "a transposed stream can be read only by an operation that treats all its elements alike, "
    "or by a matrix product if each row stays whole"
)


class NoStage(InputError):
    """The node with that number has no place in a pipeline."""

    def __init__(self, message: str, number: int = 0) -> None:
        super().__init__(message)
        self.number = number


class _View(NamedTuple):
    """A tensor as the channels of streams. It `is_own` if it is all that reads the last layer's."""

    picks: list[Pick]
    pixels: int
    is_own: bool = False
    padding: tuple[int, ...] = _NO_PADDING  # that its reader's window is yet to add
    fill: int = 0
    order: Array | None = None  # if it was transposed: each element's place in the stream


def has_stage(kernel: Kernel, specs: Sequence[Spec], fixed: Sequence[bool]) -> bool:
    """Return whether some stage has a kernel on such operands, of which those `fixed` are constant.

    Whether it can read them in the order in which they stream is known only of a whole network.
    """
    if fixed[0] or not all(spec.dtype in INTEGERS for spec in (*specs, *kernel.infer(*specs))):
        return False
    if isinstance(kernel, Concat):
        return kernel.axis == len(specs[0].shape) - 1 and not any(fixed)
    streams = 2 if isinstance(kernel, Add | ScaledSum) else 1
    finishes = Bias | Requantize | Clamp | Relu | Lookup | Threshold
    kinds = Matmul | Conv | Multiply | Pool | Add | ScaledSum | Pad | Slice | finishes
    return isinstance(kernel, kinds) and all(fixed[streams:])


def layers_of(
    network: Network, specs: tuple[Spec, ...], constant: Callable[[int], Array]
) -> tuple[Stream, list[Layer]]:
    """Return the input's stream and the layers, or raise `NoStage`.

    The first operand is the input, and `constant` gives each of the others by its position.
    """
    reader = _Reader(network, specs, constant)
    for number, node in enumerate(network.nodes):
        try:
            reader.add(node)
        except InputError as error:
            raise NoStage(f"{node.name}: {error}", number) from None
    return reader.input, reader.layers


class _Reader:
    def __init__(
        self, network: Network, specs: tuple[Spec, ...], constant: Callable[[int], Array]
    ) -> None:
        self._specs, self._constant = specs_in(network, specs), constant
        self._readers = Counter(each for node in network.nodes for each in node.operands)
        self._value = len(specs)  # the number of the next node's result
        self.input = _input_stream(network, self._specs, len(specs))
        self.layers: list[Layer] = []
        self._finishers: dict[Layer, Finisher] = {}
        self._views = {0: _View([(0, c) for c in range(self.input.channels)], self.input.pixels)}

    def add(self, node: Node) -> None:
        self._node, self._result = node, self._specs[self._value]
        self._own = [self._specs[each] for each in node.operands]
        is_whole = all(spec.dtype in INTEGERS for spec in (*self._own, self._result))
        require(is_whole, "a stage takes only integers")
        require(self.input.pixels <= MOST_PIXELS, f"a stream has at most {MOST_PIXELS:,} pixels")
        require(node.operands[0] in self._views, "its first operand is a constant")
        for position in node.kernel.CONSTANTS:
            node.kernel.check_constant(position, self._known(position))
        view = self._translated(node.kernel)
        if self._value == len(self._specs) - 1:
            self._open(view)  # the output port reads the last layer's stream, and all of it
        self._views[self._value] = view._replace(
            is_own=view.is_own and self._readers[self._value] == 1
        )
        self._value += 1

    def _translated(self, kernel: Kernel) -> _View:
        x = self._views[self._node.operands[0]]
        if kernel.is_view(*self._own):
            return self._unpadded(x._replace(order=None))._replace(order=x.order)
        if isinstance(kernel, Transpose):
            places = np.arange(self._result.size) if x.order is None else x.order
            places = kernel.evaluate(places.reshape(self._own[0].shape))[0].ravel()
            x = self._unpadded(x._replace(order=None))
            return x if np.all(np.diff(places) == 1) else x._replace(order=places)
        if isinstance(kernel, Concat):
            require(kernel.axis == len(self._result.shape) - 1, "a stream can join only channels")
            parts = map(self._pixelwise, range(len(self._own)))
            return _View([pick for part in parts for pick in part.picks], x.pixels)
        if isinstance(kernel, Pad | Slice):
            return self._padded(kernel) if isinstance(kernel, Pad) else self._sliced(kernel)
        order = None
        if isinstance(kernel, Matmul | Conv | Multiply):
            layer = self._product(kernel, x)
        elif isinstance(kernel, Pool):
            layer = self._pool(kernel)
        elif isinstance(kernel, Add | ScaledSum) and self._node.operands[1] in self._views:
            layer = self._sum(kernel)
        else:
            # What is the same for every element can be done in any order.
            if isinstance(kernel, Lookup) or all(spec.size == 1 for spec in self._own[1:]):
                order, x = x.order, x._replace(order=None)
            self._finish(kernel, layer := self._open(x))
        layer.kernels.append(kernel_name(kernel))
        return self._result_of(layer)._replace(order=order)

    # Operands.

    def _known(self, position: int) -> Array:
        operand = self._node.operands[position]
        require(operand not in self._views, "a stage needs its weights and tables to be constants")
        return self._constant(operand).reshape(self._own[position].shape).astype(np.int64)

    def _by_channel(self, position: int, channels: int) -> Array:
        values = self._known(position)
        fits = values.size == self._own[position].cols and channels % values.size == 0
        require(fits, "its constant is not the same for every pixel")
        return np.tile(values.ravel(), channels // values.size)

    def _unpadded(self, view: _View) -> _View:
        require(view.padding == _NO_PADDING, "only a window can read a padded image")
        require(view.order is None, _TRANSPOSED)
        return view

    def _pixelwise(self, position: int, *, padded: bool = False) -> _View:
        """Return an operand whose last axis must be the channels of its stream."""
        require(self._node.operands[position] in self._views, "it joins a stream and a constant")
        view, cols = self._views[self._node.operands[position]], self._own[position].cols
        require(
            len(view.picks) == cols, f"it reads {cols} channels, from pixels of {len(view.picks)}"
        )
        require(view.order is None, _TRANSPOSED)
        return view if padded else self._unpadded(view)

    def _bounds(self, picks: Sequence[Pick]) -> Bounds:
        streams = [self.input, *(layer.output for layer in self.layers)]
        ends = {(at, at) if own == CONSTANT else streams[own].bounds for own, at in picks}
        return Bounds.of(np.array(list(ends)))

    def _result_of(self, layer: Layer) -> _View:
        stream = self.layers.index(layer) + 1
        return _View([(stream, c) for c in range(layer.channels)], layer.output.pixels, True)

    # Addressing.

    def _padded(self, pad: Pad) -> _View:
        x, fill = self._pixelwise(0), int(pad.fill)
        before, after = ([(CONSTANT, fill)] * ends[-1] for ends in (pad.before, pad.after))
        view = _View([*before, *x.picks, *after], x.pixels)
        if not any((*pad.before[:-1], *pad.after[:-1])):
            return view
        is_image = len(pad.before) == 4 and not pad.before[0] and not pad.after[0]
        require(is_image, "a stream can pad only channels, and the edges of images")
        padding = pad.before[1], pad.after[1], pad.before[2], pad.after[2]
        return view._replace(padding=padding, fill=fill)

    def _sliced(self, cut: Slice) -> _View:
        x, shape, kept = self._pixelwise(0), self._own[0].shape, self._result.shape
        steps = cut.steps or (1,) * len(shape)
        view = _View(x.picks[cut.start[-1] : cut.end[-1]][:: steps[-1]], x.pixels)
        require(min(steps[:-1], default=1) > 0, "a stream cannot reverse its pixels")
        if kept[:-1] == shape[:-1]:
            return view
        is_image = len(shape) == 4 and kept[0] == shape[0]
        require(is_image, "a stream can slice only channels, and the rows and columns of images")
        slides = (Slide(shape[a], kept[a], stride=steps[a], before=-cut.start[a]) for a in (1, 2))
        layer = self._copy(view, Window(shape[0], next(slides), next(slides)))
        layer.kernels.append(kernel_name(cut))
        return self._result_of(layer)

    def _window(self, kernel: Windowed, fill: int) -> tuple[_View, Window]:
        x, (images, *sizes, _) = self._pixelwise(0, padded=True), self._own[0].shape
        if x.padding != _NO_PADDING:
            require(x.fill == fill or not any(kernel.padding), "it is padded with two values")
            fill = x.fill
        slides = (
            Slide(
                sizes[axis] - sum(x.padding[2 * axis :][:2]),
                self._result.shape[1 + axis],
                kernel.taps(*self._own)[axis],
                kernel.strides[axis],
                kernel.dilations[axis],
                kernel.padding[2 * axis] + x.padding[2 * axis],
            )
            for axis in range(2)
        )
        window = Window(images, next(slides), next(slides), fill)
        require(window.is_orderly, "its padding makes more pixels in a line than it is given")
        return x, window

    # The beginnings of layers.

    def _begin(self, picks: list[Pick], window: Window, channels: int) -> Layer:
        require(any(own != CONSTANT for own, _ in picks), "it reads nothing but padding")
        x = self._bounds(picks).including(0, window.fill * window.is_padded)
        layer = Layer(self._node.name, picks, x, window, channels, np.zeros(channels, np.int64), x)
        layer.precision = precision_of(self._node.kernel, self._own)
        self.layers.append(layer)
        self._finishers[layer] = Finisher(layer)
        return layer

    def _copy(self, view: _View, window: Window | None = None) -> Layer:
        return self._begin(
            self._unpadded(view).picks, window or Window(view.pixels), len(view.picks)
        )

    def _open(self, view: _View) -> Layer:
        """Return a layer whose result is the view, and may still be changed."""
        require(view.order is None, _TRANSPOSED)
        return self.layers[view.picks[0][0] - 1] if view.is_own else self._copy(view)

    def _product(self, kernel: Matmul | Conv | Multiply, x: _View) -> Layer:
        require(self._own[0].dtype != "int32" != self._own[1].dtype, "a stage multiplies no int32")
        cols, width, is_dense = self._result.cols, len(x.picks), True
        if isinstance(kernel, Multiply):
            require(self._result.size == self._own[0].size, "it broadcasts a stream")
            weights = self._by_channel(1, cols := width) - kernel.y_zero_point
            window, is_dense = Window(self._unpadded(x).pixels), False
        elif isinstance(kernel, Matmul):
            weights = self._known(1) - kernel.w_zero_point
            pixels, rest = divmod(self._own[0].cols, width)
            require(weights.ndim == 2, "a stage takes one matrix of weights, and no batch of them")
            require(not rest, f"it reads rows of {self._own[0].cols}, from pixels of {width}")
            if x.order is not None:  # the weights are put in the stream's order instead
                rows = x.order.reshape(-1, len(weights))
                within = rows - len(weights) * np.arange(len(rows))[:, None]
                require(bool(np.all((within == rows[0]) & (within < len(weights)))), _TRANSPOSED)
                weights, x = weights[np.argsort(rows[0])], x._replace(order=None)
            window = Window(self._unpadded(x).pixels // pixels, across=Slide(pixels, 1, pixels))
        else:
            x, window = self._window(kernel, kernel.x_zero_point)
            is_dense = kernel.groups == 1 or not kernel.groups == width == cols
            weights = self._known(1) - kernel.w_zero_point
            weights = _ungrouped(weights, kernel.groups) if is_dense else weights
        layer, weights = self._begin(x.picks, window, cols), weights.reshape(-1, cols)
        layer.is_dense, layer.weights = is_dense, weights.reshape(window.rounds, -1, cols)
        layer.start = -kernel.x_zero_point * weights.sum(axis=0)
        layer.macs = kernel.macs(*self._own)
        products = np.sort([weights * layer.x.low, weights * layer.x.high], axis=0)
        layer.sums = self._finishers[layer].reaching(products.sum(axis=1) + layer.start, "int32")
        return layer

    def _pool(self, pool: Pool) -> Layer:
        least = self._bounds(self._pixelwise(0, padded=True).picks).low
        least = min(least, self._views[self._node.operands[0]].fill)
        x, window = self._window(pool, least if pool.mode == "max" else pool.x_zero_point)
        layer, taps = self._begin(x.picks, window, len(x.picks)), math.prod(pool.size)
        if pool.mode == "max":
            layer.is_maximum = True
            return layer
        layer.start -= pool.x_zero_point * taps
        layer.sums = self._finishers[layer].reaching(
            self._finishers[layer].ends * taps + layer.start, "int32"
        )
        if pool.mode == "average":
            require(self._own[0].dtype != "int32", "a stage takes no mean of int32")
            if any(pool.padding) and window.is_padded:
                require(x.padding == _NO_PADDING, "its mean counts only some of its padding")
                self._finishers[layer].mean_of_inside()
            else:
                self._finishers[layer].scale(inverse_parts(taps), "away", 0, layer.x)
        return layer

    def _sum(self, kernel: Add | ScaledSum) -> Layer:
        x, y = (self._unpadded(self._views[each]) for each in self._node.operands[:2])
        is_alike = (x.pixels, len(x.picks)) == (y.pixels, len(y.picks))
        require(is_alike and self._result.size == self._own[0].size, "its streams differ in shape")
        layer = self._begin([*x.picks, *y.picks], Window(x.pixels), len(x.picks))
        if isinstance(kernel, Add):
            layer.sums = self._finishers[layer].reaching(
                self._finishers[layer].ends * 2, self._result.dtype
            )
            return layer
        own = kernel.given(self._known(2)) if isinstance(kernel, WeightedAdd) else kernel
        assert isinstance(own, ScaledAdd)
        sides = (own.x_zero_point, own.x_scale), (own.y_zero_point, own.y_scale)
        given = self._finishers[layer].ends
        ends = [
            rescale(given - zero << HEADROOM_BITS, np.array(multiplier), np.array(shift), "double")
            for zero, (multiplier, shift) in sides
        ]
        layer.scaled, layer.sums = own, self._finishers[layer].reaching(ends[0] + ends[1], "int32")
        self._finishers[layer].scale(own.scale, "double", own.zero_point, (own.low, own.high))
        return layer

    # Finishes.

    def _finish(self, kernel: Kernel, layer: Layer) -> None:
        channels, own = layer.channels, self._finishers[layer]
        require(self._result.size == self._own[0].size, "no kind of stage has this kernel")
        if isinstance(kernel, Bias | Add):
            is_fine = isinstance(kernel, FineBias)
            own.offset(self._by_channel(1, channels), self._result.dtype, is_fine=is_fine)
        elif isinstance(kernel, Requantize):
            if kernel.x_zero_point:
                own.offset(np.full(channels, -kernel.x_zero_point), "int32")
            scale = self._by_channel(1, channels), self._by_channel(2, channels)
            own.scale(scale, kernel.rounding, kernel.zero_point, limits(kernel.dtype))
        elif isinstance(kernel, Clamp | Relu):
            own.clamp(kernel)
        elif type(kernel) is Lookup and self._own[0].dtype in BYTES:
            own.look_up(self._known(1))
        elif isinstance(kernel, Threshold):
            own.count_levels(kernel, self._known(1))
        else:
            raise InputError("no kind of stage has this kernel")


def _input_stream(network: Network, specs: Sequence[Spec], operands: int) -> Stream:
    """Its pixels are the rows of its first reader. It has the bits that all its readers claim."""
    x, same, readers = specs[0], {0}, list[tuple[Kernel, Spec]]()
    for number, (_, kernel, reads) in enumerate(network.nodes, operands):
        if kernel.is_view(*map(specs.__getitem__, reads)) and reads[0] in same:
            same.add(number)
        else:
            readers += ((kernel, specs[each]) for each in reads if each in same)
    channels = readers[0][1].cols if readers else x.cols
    claimed = [getattr(kernel, "x_bits", 0) for kernel, _ in readers]
    bits = max(claimed) if claimed and all(claimed) else 0
    bounds = narrow_limits(x.dtype, bits) if x.dtype in INTEGERS else (0, 0)
    return Stream(x.size // channels, channels, Bounds(*bounds))


def _ungrouped(weights: Array, groups: int) -> Array:
    """Return a grouped convolution's weights as a dense one's, with zeros between the groups."""
    depth, filters = weights.shape[2:]
    is_own = np.arange(depth * groups)[:, None] // depth == np.arange(filters) // (
        filters // groups
    )
    return np.asarray(np.tile(weights, (1, 1, groups, 1)) * is_own)
