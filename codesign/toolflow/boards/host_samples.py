"""Seeded workloads of one kernel each, which cover every kind of work that the driver does.

No sample comes from a real model, so real models can check the costs that are fitted to these.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from codesign.ir.builder import Graph, Symbol
from codesign.ir.fixed_point import scale_arrays
from codesign.ir.kernels.arithmetic import Bias, Clamp, Matmul, Relu, Requantize
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import fuse
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload

_MOST_TERMS = 60_000  # of a product or a window: enough to go past the cache, and quick to simulate
_CHANNELS = 1, 3, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256


class _Sampler:
    """Each public method adds one kernel to the graph, and returns its result."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.graph, self._rng, self._inputs = Graph("sample"), rng, 0

    def matmul(self, dtype: str = "int8") -> Symbol:
        m, k, n = self._sizes(
            dtype, (1, 1, 4, 16), (8, 20, 64, 128, 300, 640), (2, 10, 32, 100, 128)
        )
        kernel = Matmul(*self._zero_points(dtype))
        return self._product(kernel, self._input((m, k), dtype), self._constant((k, n), dtype))

    def conv(self, dtype: str = "int8") -> Symbol:
        sides = 2, 4, 7, 12
        height, width, taps, depth, filters = self._sizes(
            dtype, sides, sides, (1, 1, 9, 9, 25), _CHANNELS, _CHANNELS[1:]
        )
        image, window = self._window(height, width, taps, depth, dtype)
        x_zero, w_zero = self._zero_points(dtype)
        weights = self._constant((*window.pop("size"), depth, filters), dtype)
        return self._product(
            Conv(**window, x_zero_point=x_zero, w_zero_point=w_zero), image, weights
        )

    def depthwise(self, dtype: str = "int8") -> Symbol:
        height, width, taps, depth = self._sizes(
            dtype, (3, 6, 12), (5, 12, 30), (9, 9, 25), _CHANNELS[2:]
        )
        image, window = self._window(height, width, taps, depth, dtype)
        x_zero, w_zero = self._zero_points(dtype)
        size = window.pop("size")
        kernel = Conv(**window, groups=depth, x_zero_point=x_zero, w_zero_point=w_zero)
        return self._product(kernel, image, self._constant((*size, 1, depth), dtype))

    def pool(self, mode: str, dtype: str = "int8") -> Symbol:
        side, taps, depth = self._sizes(dtype, (1, 1, 16, 64), (4, 9, 49, 100), _CHANNELS[2:])
        image, window = self._window(round(side**0.5), round(side**0.5), taps, depth, dtype)
        return self._apply(Pool(mode=mode, **window), image)

    def requantize(self) -> Symbol:
        x = self._tensor("int32")
        return self._apply(self._requantizer(), x, *self._scales(x.shape[-1]))

    def by_name(self, name: str, dtype: str, operands: int, /, **params: Any) -> Symbol:
        """Add a kernel whose operands have one shape and type."""
        x = self._tensor(dtype)
        others = (self._input(x.shape, dtype) for _ in range(operands - 1))
        result: Symbol = self.graph.apply(f"cd:{name}", x, *others, **params)
        return result

    def with_constant(self, name: str, dtype: str, values: Any, /, **params: Any) -> Symbol:
        x, constant = self._tensor(dtype), self.graph.constant(values)
        result: Symbol = self.graph.apply(f"cd:{name}", x, constant, **params)
        return result

    def bias(self, dtype: str) -> Symbol:
        x = self._tensor(dtype)
        return self.graph.bias(x, self._constant(x.shape[-1:], dtype))

    def rearranged(self, name: str, dtype: str) -> Symbol:
        x = self._tensor(dtype)
        rows, cols = x.shape
        indices = self._rng.integers(rows, size=rows, dtype=np.int32)
        forms: dict[str, tuple[list[Symbol], dict[str, Any]]] = {
            "transpose": ([x], {"axes": (1, 0)}),
            "slice": ([x], {"start": (0, 1), "end": (rows, cols)}),
            "pad": ([x], {"before": (1, 1), "after": (1, 1)}),
            "concat": ([x, x], {"axis": int(self._rng.integers(2))}),
            "broadcast": ([x], {"shape": (2, rows, cols)}),
            "gather": ([x, self.graph.constant(indices)], {"axis": 0}),
        }
        operands, params = forms[name]
        result: Symbol = self.graph.apply(f"cd:{name}", *operands, **params)
        return result

    def reduce(self, dtype: str) -> Symbol:
        x = self._input((2, self._pick((10, 100)), self._pick((1, 8))), dtype)
        result: Symbol = self.graph.apply("cd:reduce", x, mode=self._pick(("argmax", "min")))
        return result

    def _pick(self, choices: tuple[Any, ...]) -> Any:
        return choices[self._rng.integers(len(choices))]

    def _sizes(self, dtype: str, *choices: tuple[int, ...]) -> list[int]:
        """Return one of each of the choices, whose product is neither tiny nor slow to run."""
        most = _MOST_TERMS // (30 if dtype == "float32" else 1)
        while not most / 20 < np.prod(sizes := list(map(self._pick, choices))) <= most:
            continue
        return sizes

    def _window(
        self, height: int, width: int, taps: int, depth: int, dtype: str
    ) -> tuple[Symbol, dict[str, Any]]:
        """Return an image that gives so many windows, and the parameters of those."""
        side, stride = round(taps**0.5), self._pick((1, 1, 2))
        pad = side // 2 * self._pick((0, 1, 1)) * (side % 2)
        spans = ((count - 1) * stride + side - 2 * pad for count in (height, width))
        window = {"size": (side, side), "strides": (stride, stride), "padding": (pad,) * 4}
        return self._input((1, *spans, depth), dtype), window

    def _zero_points(self, dtype: str) -> tuple[int, int]:
        return {"int8": (self._pick((-128, -128, 5, 0)), 0), "uint8": (128, 120)}.get(dtype, (0, 0))

    def _product(self, kernel: Kernel, x: Symbol, w: Symbol) -> Symbol:
        """Add the product, mostly with the stages that follow one in a quantised model."""
        stages, operands, columns = [kernel], [x, w], w.shape[-1]
        if x.dtype != "float32" and self._rng.random() < 0.7:
            stages += [Bias(), self._requantizer(), *self._pick(([], [Relu()], [Clamp(-100, 100)]))]
            operands += [self._constant((columns,), "int32"), *self._scales(columns)]
        return self._apply(fuse(stages), *operands)

    def _requantizer(self) -> Kernel:
        return Requantize("int8", self._pick(("double", "double", "away")), self._pick((-128, 3)))

    def _scales(self, columns: int) -> list[Symbol]:
        scales = self._rng.uniform(0.0005, 0.01, self._pick(((), (columns,), (columns,))))
        return list(map(self.graph.constant, scale_arrays(scales)))

    def _apply(self, kernel: Kernel, *operands: Symbol) -> Symbol:
        return self.graph._apply(kernel, *operands)  # a fused kernel has no public name

    def _tensor(self, dtype: str) -> Symbol:
        rows, cols = self._pick(((1, 12), (8, 10), (4, 64), (40, 32), (3, 500)))
        return self._input((1 + rows // 4 if dtype == "float32" else rows, cols), dtype)

    def _input(self, shape: tuple[int, ...], dtype: str) -> Symbol:
        self._inputs += 1
        return self.graph.input(f"x{self._inputs}", shape, dtype)

    def _constant(self, shape: tuple[int, ...], dtype: str) -> Symbol:
        if dtype == "float32":
            return self.graph.constant(self._rng.normal(size=shape), dtype)
        return self.graph.constant(
            self._rng.integers(-99, 99, shape) + 128 * (dtype == "uint8"), dtype
        )


def _recipes() -> Iterator[tuple[int, Callable[..., Symbol], tuple[Any, ...], dict[str, Any]]]:
    """Yield how many samples to make with each method of `_Sampler`, and its arguments."""
    params: dict[str, Any]
    for method, count in ((_Sampler.matmul, 16), (_Sampler.conv, 48), (_Sampler.depthwise, 20)):
        for dtype, share in (("int8", count), ("uint8", 3), ("float32", 2)):
            yield share, method, (dtype,), {}
    yield 4, _Sampler.requantize, (), {}
    for dtype, count in (("int8", 3), ("float32", 1)):
        for mode in ("max", "average", "sum"):
            yield 2 * count, _Sampler.pool, (mode, dtype), {}
        for name in ("transpose", "slice", "pad", "concat", "broadcast", "gather"):
            yield count, _Sampler.rearranged, (name, dtype), {}
        yield count, _Sampler.reduce, (dtype,), {}
        yield count, _Sampler.bias, ("int32" if dtype == "int8" else dtype,), {}
        for name, operands, params in (
            ("relu", 1, {}),
            ("clamp", 1, {"low": -1, "high": 6}),
            ("add", 2, {}),
            ("multiply", 2, {}),
            ("unary", 1, {"function": "abs"}),
            ("binary", 2, {"function": "maximum"}),
        ):
            yield count, _Sampler.by_name, (name, dtype, operands), params

    scales = {"x_scale": (2**30, 31), "y_scale": (1_500_000_000, 32), "scale": (1_300_000_000, 50)}
    for name, dtype, operands, params in (
        ("scaled_add", "int8", 2, scales | {"x_zero_point": -128, "low": -128, "high": 127}),
        ("quantize", "float32", 1, {"dtype": "int8", "scale": 0.02}),
        ("dequantize", "int8", 1, {"scale": 0.02, "zero_point": 3}),
        ("softmax", "float32", 1, {}),
        ("normalize", "float32", 1, {"epsilon": 1e-5}),
        ("unary", "float32", 1, {"function": "sigmoid"}),
    ):
        yield 3, _Sampler.by_name, (name, dtype, operands), params
    falling, step = np.exp(-np.arange(256) / 16), np.float32(0.02)
    for name, dtype, values, params in (
        ("lookup", "int8", np.arange(256).astype(np.int8), {}),
        ("fixed_softmax", "int8", (falling * (2**31 - 1)).astype(np.int32), {}),
        ("table_softmax", "int8", (falling * 16383).astype(np.int16), {}),
        ("fixed_normalize", "int8", np.int32(1), {}),
        ("encode", "float32", step, {"dtype": "int8"}),
        ("encode_input", "float32", step, {"dtype": "int8", "axes": (1, 0)}),
        ("decode", "int8", step, {}),
        ("decode_output", "int8", step, {}),
    ):
        yield 4, _Sampler.with_constant, (name, dtype, values), params


def host_samples() -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    for count, method, arguments, params in _recipes():
        for _ in range(count):
            sampler = _Sampler(rng)
            sampler.graph.output("y", method(sampler, *arguments, **params))
            yield sampler.graph.workload()
