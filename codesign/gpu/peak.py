"""The most that a device's multipliers and memory can do, measured."""

from functools import partial
from timeit import repeat

from codesign.gpu.devices import Device, Signature
from codesign.software.launcher.cuda import KernelCall

_THREADS, _CHAINS, _TRIES = 256, 8, 3

SOURCE = """
#define EACH_STEP for (wide s = 0; s < steps; ++s) _Pragma("unroll") for (int i = 0; i < 8; ++i)
#define SCALAR(name, T, next)                                        \\
  extern "C" __global__ void name(T* given, wide steps) {            \\
    const T x = given[threadIdx.x];                                  \\
    T sums[8], total = 0;                                            \\
    _Pragma("unroll") for (int i = 0; i < 8; ++i) sums[i] = x + i;   \\
    EACH_STEP sums[i] = next;                                        \\
    _Pragma("unroll") for (int i = 0; i < 8; ++i) total += sums[i];  \\
    if (total == 1) given[0] = total;                                \\
  }
SCALAR(peak_float, float, fmaf(sums[i], x, x))
SCALAR(peak_unsigned, unsigned, sums[i] * x + x)
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
extern "C" __global__ void peak_short(unsigned* given, wide steps) {
  const unsigned v = given[threadIdx.x], x[4] = {v, v, v, v}, w[2] = {v, v};
  unsigned sums[8][4] = {}, total = 0;
  EACH_STEP mma<signed char, signed char>(sums[i], x, w);
  _Pragma("unroll") for (int i = 0; i < 32; ++i) total += sums[i / 4][i % 4];
  if (total == 1) given[0] = total;
}
#else
SCALAR(peak_short, unsigned, (dp4a<signed char, signed char>(x, x, sums[i])))
#endif
extern "C" __global__ void peak_bytes(Pack<unsigned, 4>* given, wide half) {
  const wide i = (wide)blockIdx.x * blockDim.x + threadIdx.x;
  given[half + i] = given[i];
}
"""
_KINDS = "float", "unsigned", "short", "bytes"
KERNELS = {f"peak_{kind}": Signature(2, kind == "short") for kind in _KINDS}


def peaks(device: Device, *, tensor_cores: bool, scale: int) -> dict[str, float]:
    """Return the same rates as for the CPU, where "short" stands for bytes, on `scale` blocks."""
    device.load(SOURCE, KERNELS)
    chunks, steps, found = 8 * scale * _THREADS, min(scale, 1024), {}
    given = device.empty((8 * chunks,), "int32")
    given[...] = 0

    def finish(call: KernelCall) -> None:
        device.run([call])
        device.wait()

    for kind, kernel in zip(_KINDS, KERNELS, strict=True):
        each = {"short": 128 if tensor_cores else 4}.get(kind, 1)
        call = KernelCall(kernel, scale, _THREADS, (given,), steps)
        work = scale * _THREADS * steps * _CHAINS * each
        if kind == "bytes":
            call, work = call._replace(blocks=chunks // _THREADS, number=chunks), 32 * chunks
        found[kind] = work / min(repeat(partial(finish, call), number=1, repeat=_TRIES))
    return found
