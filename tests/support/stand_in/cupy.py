"""A stand-in for CuPy, with the emulator beneath it. It shows nothing about a real GPU.

As CuPy's do, its arrays refuse to become NumPy's unasked, and its kernels take only its own.
"""

import ctypes
import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from codesign.gpu.codegen import header
from codesign.gpu.devices import Emulator, Signature
from codesign.software.launcher.cuda import KernelCall

log = SimpleNamespace(uploads=0, downloads=0, captures=[])
_KERNEL = (
    r'extern "C" __global__ void (?:__launch_bounds__\([\d, ]+\) )?'
    r"(\w+)\((.*?)\) \{(.*?)(?=^extern|\Z)"
)


def _inner(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_inner, value))
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a NumPy array cannot be mixed with the device's")
    return value._host if isinstance(value, ndarray) else value


def _outer(value):
    if isinstance(value, tuple):
        return tuple(map(_outer, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    return lambda *given, **named: _outer(function(*_inner(given), **named))


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, host):
        self._host = host

    def __getattr__(self, name):
        if name.startswith("__") or name in ("ctypes", "item", "tolist"):
            raise AttributeError(name)
        found = getattr(self._host, name)
        return _on_device(found) if callable(found) else _outer(found)

    def __array__(self, *given, **named):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *given, **named):
        named = {key: _inner(value) for key, value in named.items()}
        return _on_device(getattr(ufunc, method))(*given, **named)

    def __array_function__(self, function, types, given, named):
        return _on_device(function)(*given, **named)

    def __getitem__(self, index):
        return _outer(self._host[_inner(index)])

    def __setitem__(self, index, value):
        self._host[_inner(index)] = _inner(value)

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def __dlpack_device__(self):
        return 2, 0

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data)

    def get(self):
        log.downloads += 1
        return self._host.copy()


def asarray(array, order="K"):
    if isinstance(array, ndarray):
        return ndarray(np.asarray(array._host, order=order))
    log.uploads += 1
    return ndarray(np.array(array, order=order))


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else array


def from_dlpack(array):
    return array


def __getattr__(name):
    """Any other function is NumPy's, on the device's arrays."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _on_device(getattr(np, name))


class RawModule:
    def __init__(self, code, options):
        assert code.startswith(header(emulated=False))
        self._source, self._emulator = code.removeprefix(header(emulated=False)), None

    def get_function(self, name):
        if self._emulator is None:  # CuPy too compiles only once a kernel is asked for
            kernels = {
                own: Signature(parameters.count(",") + bool(parameters), "__shared__" in body)
                for own, parameters, body in re.findall(_KERNEL, self._source, re.S | re.M)
            }
            self._emulator = Emulator()
            if name != "probe":  # it is never launched, and compiling takes a second
                self._emulator.load(self._source, kernels)

        def launch(grid, block, arguments):
            *arrays, number = arguments
            assert all(isinstance(each, ndarray) for each in arrays) and type(number) is np.int64
            call = KernelCall(name, *grid, *block, _inner(arrays), int(number))
            log.captures[-1].append((self._emulator, call))

        return launch


def _end_capture():
    launches = log.captures[-1]
    return SimpleNamespace(launch=lambda stream: [own.run([call]) for own, call in launches])


def _gemm(handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, *more):
    """cuBLAS's product of bytes, whose matrices are stored column by column."""

    def matrix(address, kind, rows, cols):
        return (
            np.ctypeslib.as_array((kind * (rows * cols)).from_address(address))
            .reshape(cols, rows)
            .T
        )

    assert (a_op, b_op, a_type, b_type, lda, ldb, *more[:2]) == ("T", "N", 3, 3, k, k, 10, m)
    left, right = matrix(a, ctypes.c_int8, k, m).T, matrix(b, ctypes.c_int8, k, n)
    matrix(c, ctypes.c_int32, m, n)[...] = left.astype(np.int32) @ right


_stream = SimpleNamespace(
    begin_capture=lambda: log.captures.append([]),
    end_capture=_end_capture,
    synchronize=lambda: None,
)
cuda = SimpleNamespace(
    Stream=lambda non_blocking: nullcontext(_stream),
    get_current_stream=lambda: _stream,
    Device=lambda: SimpleNamespace(id=0, cublas_handle=0, synchronize=lambda: None),
    runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": b"stand-in", "major": 8}),
    cublas=SimpleNamespace(
        gemmEx=_gemm,
        CUBLAS_OP_T="T",
        CUBLAS_OP_N="N",
        CUBLAS_COMPUTE_32I=72,
        CUBLAS_GEMM_DEFAULT=-1,
    ),
)
