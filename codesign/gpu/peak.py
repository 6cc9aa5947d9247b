"""The most that a device's multipliers and memory can do, measured."""

import time

from codesign.gpu.devices import Device, Entry, Launch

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
KERNELS = {
    f"peak_{kind}": Entry(2, kind == "short") for kind in ("float", "unsigned", "short", "bytes")
}


def peaks(device: Device, *, tensor_cores: bool, scale: int) -> dict[str, float]:
    """As for the CPU, where "short" stands for bytes. `scale` is how many blocks it takes."""
    device.load(SOURCE, KERNELS)
    chunks, steps, found = 8 * scale * _THREADS, min(scale, 1024), {}
    given = device.empty((8 * chunks,), "int32")
    given[...] = 0
    for kernel in KERNELS:
        kind = kernel.removeprefix("peak_")
        each = {"short": 128 if tensor_cores else 4}.get(kind, 1)
        launch = Launch(kernel, scale, _THREADS, (given,), steps)
        work = scale * _THREADS * steps * _CHAINS * each
        if kind == "bytes":
            launch, work = launch._replace(blocks=chunks // _THREADS, number=chunks), 32 * chunks
        times = []
        for _ in range(_TRIES):
            began = time.perf_counter()
            device.run([launch])
            device.wait()
            times.append(time.perf_counter() - began)
        found[kind] = work / min(times)
    return found
