"""`cd.Graph`: a workload written in Python."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from codesign.base.arrays import as_array
from codesign.base.errors import InputError, check_choice
from codesign.base.plugins import load_installed
from codesign.ir.draft import Draft
from codesign.ir.dtypes import DTYPES, MAX_RANK, Spec
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel, check_integers, require
from codesign.ir.kernels.layout import Reshape, Transpose
from codesign.ir.kernels.registry import known_kernels
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload


@dataclass(frozen=True)
class Symbol:
    """A tensor of a `Graph`. `@` and `+` stand for `matmul` and `add`."""

    shape: tuple[int, ...]
    dtype: str
    _graph: "Graph" = field(repr=False)
    _id: str = field(repr=False)

    def __matmul__(self, other: "Symbol") -> "Symbol":
        return self._graph.matmul(self, other)

    def __add__(self, other: "Symbol") -> "Symbol":
        return self._graph.add(self, other)


class Graph:
    """Builds a workload. Each method checks its operands at once, and returns the result."""

    def __init__(self, name: str = "graph") -> None:
        self._name = str(name)
        self._draft = Draft()
        self._operations = 0

    def input(self, name: str, shape: Sequence[int], dtype: npt.DTypeLike = "int8") -> Symbol:
        self._check_port(name, "input")
        return self._symbol(self._draft.input(name, _spec(_whole_numbers("shape", shape), dtype)))

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Symbol:
        """A copy of `values`, converted to `dtype` if that is given and loses no integer."""
        array = as_array(values)
        require(
            dtype is not None or array.dtype.name in DTYPES,
            f"{array.dtype} values need a dtype: one of {', '.join(DTYPES)}",
        )
        spec = _spec(array.shape, array.dtype if dtype is None else dtype)
        require(array.dtype.kind in "iuf", f"a constant must hold numbers, not {array.dtype}")
        converted = array.astype(spec.dtype)
        exact = converted.dtype.kind == "f" or np.array_equal(converted, array)
        require(exact, f"the constant has values that {spec.dtype} cannot hold")
        return self._symbol(self._draft.constant(converted))

    def matmul(
        self, x: Symbol, w: Symbol, *, x_zero_point: int = 0, w_zero_point: int = 0
    ) -> Symbol:
        """`x[..., K]` times `w[K, N]`. Integers give int32, which wraps."""
        return self._apply(Matmul(_plain(x_zero_point), _plain(w_zero_point)), x, w)

    def conv(
        self,
        x: Symbol,
        w: Symbol,
        *,
        strides: Sequence[int] = (1, 1),
        dilations: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0, 0, 0),
        groups: int = 1,
        x_zero_point: int = 0,
        w_zero_point: int = 0,
    ) -> Symbol:
        """`x[batch, height, width, channels]` with `w[height, width, channels / groups, filters]`.

        `padding` is (top, bottom, left, right). Integers give int32.
        """
        kernel = Conv(
            strides=_whole_numbers("strides", strides),
            dilations=_whole_numbers("dilations", dilations),
            padding=_whole_numbers("padding", padding),
            groups=_plain(groups),
            x_zero_point=_plain(x_zero_point),
            w_zero_point=_plain(w_zero_point),
        )
        return self._apply(kernel, x, w)

    def pool(
        self,
        x: Symbol,
        mode: str,
        size: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        padding: Sequence[int] = (0, 0, 0, 0),
    ) -> Symbol:
        """The "max", "average" or "sum" of each window. The strides are its size unless given."""
        kernel = Pool(
            mode=mode,
            size=_whole_numbers("size", size),
            strides=_whole_numbers("strides", size if strides is None else strides),
            padding=_whole_numbers("padding", padding),
        )
        return self._apply(kernel, x)

    def bias(self, x: Symbol, bias: Symbol) -> Symbol:
        return self._apply(Bias(), x, bias)

    def add(self, x: Symbol, y: Symbol) -> Symbol:
        return self._apply(Add(), x, y)

    def relu(self, x: Symbol) -> Symbol:
        return self._apply(Relu(), x)

    def clamp(self, x: Symbol, low: float | None = None, high: float | None = None) -> Symbol:
        return self._apply(Clamp(_plain(low), _plain(high)), x)

    def requantize(
        self,
        x: Symbol,
        scale: npt.ArrayLike,
        *,
        dtype: npt.DTypeLike = "int8",
        zero_point: int = 0,
        x_zero_point: int = 0,
        rounding: str = "away",
    ) -> Symbol:
        """`round((x - x_zero_point) * scale) + zero_point`, saturated to `dtype`.

        `scale` is one number, or one for each position of the last axis.
        """
        kernel = Requantize(
            _spec((), dtype).dtype, rounding, *map(_plain, (zero_point, x_zero_point))
        )
        scales = as_array(scale)
        require(scales.dtype.kind in "iuf", f"scale must hold numbers, not {scale!r}")
        fits = scales.shape in ((), self._own(x).shape[-1:])
        require(fits, f"scale must be one number, or one for each of {x.shape[-1:]} channels")
        return self._apply(kernel, x, *map(self.constant, scale_arrays(scales)))

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        """As in NumPy: one size may be -1."""
        sizes = _whole_numbers("shape", shape)
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
            missing = math.prod(self._own(x).shape) // known
            sizes = tuple(max(missing, 1) if size == -1 else size for size in sizes)
        return self._apply(Reshape(_spec(sizes, self._own(x).dtype).shape), x)

    def transpose(self, x: Symbol, axes: Sequence[int] | None = None) -> Symbol:
        """As in NumPy: the axes are reversed unless an order is given."""
        order = range(len(self._own(x).shape))[::-1] if axes is None else axes
        return self._apply(Transpose(_whole_numbers("axes", order)), x)

    def apply(self, kernel: str, /, *operands: Symbol, **params: Any) -> Any:
        """Any kernel by its name, a plugin's too. It gives a tuple if it has several results."""
        load_installed()
        check_choice("kernel", kernel, kinds := known_kernels())
        plain = {name: _plain(v) for name, v in params.items()}
        results = self._results(
            kinds[kernel].from_params(plain).positional(len(operands)), operands
        )
        return results[0] if len(results) == 1 else tuple(results)

    def output(self, name: str, x: Symbol) -> None:
        self._check_port(name, "output")
        self._draft.output(name, self._own(x)._id)

    def workload(self) -> Workload:
        """The graph so far."""
        require(bool(self._draft.ports["output"]), f"{self._name}: call output() on a result first")
        return self._draft.finish(self._name)

    def _check_port(self, name: str, direction: str) -> None:
        require(isinstance(name, str) and bool(name), f"an {direction}'s name must be text")
        require(
            name not in self._draft.ports[direction], f"there is an {direction} {name!r} already"
        )

    def _own(self, x: Symbol) -> Symbol:
        require(isinstance(x, Symbol), f"expected a tensor, not {type(x).__name__}; use constant()")
        require(x._graph is self, "the tensor belongs to another graph")
        return x

    def _symbol(self, tensor: str) -> Symbol:
        spec = self._draft.specs[tensor]
        return Symbol(spec.shape, spec.dtype, self, tensor)

    def _apply(self, kernel: Kernel, *operands: Symbol) -> Symbol:
        return self._results(kernel, operands)[0]

    def _results(self, kernel: Kernel, operands: Sequence[Symbol]) -> list[Symbol]:
        label = f"{kernel.NAME.removeprefix('cd:')}_{self._operations}"
        results = self._draft.apply(kernel, [self._own(x)._id for x in operands], label)
        self._operations += 1
        return list(map(self._symbol, results))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _whole_numbers(name: str, values: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"{name} must be a list of whole numbers, not {values!r}") from None


def _spec(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Spec:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    check_choice("dtype", name, DTYPES)
    check_integers("shape", shape, 1)
    require(len(shape) <= MAX_RANK, f"{len(shape)} axes is over the limit of {MAX_RANK}")
    return Spec(shape, name)
