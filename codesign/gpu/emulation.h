// Runs CUDA C on the CPU, one thread after another. That is right for kernels whose threads
// share nothing, which ours are: there is no __shared__ or __syncthreads to compile against.
#include <math.h>

#define __global__
#define __device__

struct dim3 { unsigned x, y, z; };
static thread_local dim3 gridDim, blockDim, blockIdx, threadIdx;

// Converts to whichever pointer a kernel takes.
struct Pointer {
  void* raw;
  template <class T> operator T*() const { return static_cast<T*>(raw); }
};

template <class Thread> static void launch(const unsigned* sizes, Thread thread) {
  gridDim = {sizes[0], sizes[1], sizes[2]};
  blockDim = {sizes[3], 1, 1};
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) thread();
}
