"""One compiled C kernel, and the memory in which the CPU's kernels work."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from .bands import Access, Bands

Array: TypeAlias = npt.NDArray[Any]
# Parts of tensors, by key. Each is flat, and comes with the position of its first element.
Parts: TypeAlias = Mapping[str, tuple[Array, int]]

_LINE, _PAGE, _MANY_BYTES = 64, 4096, 2**20


class Kernel(NamedTuple):
    """A row of the CPU's table. The `function` takes the addresses of its `arrays`.

    Its `result` has `rows` by `cols` elements for each sample. Where each `batch` of rows has
    weights of its own, one call stays within such a batch. A call computes one tile of `height` by
    `width`, in which 0 stands for all. `reads` has the `Access`es to each tensor that varies.
    """

    function: str
    arrays: Sequence[str]
    result: str
    dtype: str
    rows: int
    cols: int
    batch: int
    height: int
    width: int
    reads: Mapping[str, Sequence[Sequence[int]]]
    # If it packs constant weights: their key, the key of their packed form, and the bytes of that.
    packs: tuple[str, str, int] | None

    @property
    def shares(self) -> int:
        """The tiles across one band of rows."""
        return -(-self.cols // (self.width or self.cols))

    @property
    def sample_bytes(self) -> int:
        return self.rows * self.cols * np.dtype(self.dtype).itemsize

    def bands(self, samples: int) -> Bands:
        period = self.batch or samples * self.rows
        return Bands(samples * self.rows, self.cols, period, min(self.height or period, period))

    def accesses(self, tensor: str) -> list[Access]:
        return [Access(*each) for each in self.reads[tensor]]


# It computes one tile of a kernel, given its bands, the band, the share, and the tensors' parts.
Call: TypeAlias = Callable[[Bands, int, int, Parts], None]


def tile_call(kernel: Kernel, library: ctypes.CDLL, constants: Mapping[str, Array]) -> Call:
    """Return the function that computes one tile of a compiled kernel."""
    function = library[kernel.function]
    function.argtypes = [ctypes.c_void_p, *[ctypes.c_longlong] * 4]
    fixed = {key: address_of(constants[key]) for key in kernel.arrays if key in constants}
    pointers = ctypes.c_void_p * len(kernel.arrays)

    def call(bands: Bands, band: int, share: int, parts: Parts) -> None:
        batch, within = divmod(band, bands.per_period)
        arrays = pointers(*(fixed.get(key) or _origin(*parts[key]) for key in kernel.arrays))
        if function(arrays, bands.rows, batch, within * bands.height, share * kernel.width):
            raise MemoryError

    return call


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def _origin(array: Array, first: int) -> int:
    """Return the address at which the tensor would begin, if `array` holds it from `first` on."""
    return (address_of(array) - first * array.itemsize) % 2**64


def aligned(size: int) -> Array:
    """Return bytes that start a line of the cache. Many start a page, so that stores to them trail
    the loads from a NumPy array, and are not taken for the same address."""
    unit = _PAGE if size > _MANY_BYTES else _LINE
    spare = np.empty(size + unit, np.uint8)
    return spare[-address_of(spare) % unit :][:size]


class HostMemory:
    """Arrays in the CPU's own memory, behind the methods that a GPU has for its own."""

    def upload(self, array: Array) -> Array:
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return np.empty(shape, dtype) if size < _PAGE else aligned(size).view(dtype).reshape(shape)

    def wait(self) -> None:
        return

    def download(self, array: Array) -> Array:
        return array
