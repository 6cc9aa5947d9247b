// The GPU's instructions that C has no spelling for. emulation.h has the same, for the CPU.
#pragma nv_diag_suppress 177, 550  // a generated variable may go unused

__device__ inline unsigned shared_address(const void* at) { return __cvta_generic_to_shared(at); }

// Starts to copy 16 bytes into shared memory.
__device__ inline void copy_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *(uint4*)to = *(const uint4*)from;
#endif
}

// To global memory. Left to itself, the compiler stores floats one by one.
__device__ inline void store_chunk(void* to, const void* from) {
  const uint4 words = *(const uint4*)from;
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
               ::"l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
}

// Waits for this thread's copies.
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Matrices of 8 rows by 16 bytes. Lane i names row i % 8 of matrix i / 8, and gets of each matrix
// word i % 4 of row i / 4.
__device__ inline void load_matrices(unsigned (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
}
__device__ inline void load_matrices(unsigned (&to)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(to[0]), "=r"(to[1]) : "r"(shared_address(row)) : "memory");
}

// A warp adds the product of 16 x 32 bytes and 32 x 8 to its sums, which wrap.
#define MMA(types)                                                                       \
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 {%0, %1, %2, %3}, "  \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                    \
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                       \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(w[0]), "r"(w[1]))
template <class X, class W>
__device__ inline void mma(unsigned (&sums)[4], const unsigned (&x)[4], const unsigned (&w)[2]) {
  constexpr bool x_signed = X(-1) < 1, w_signed = W(-1) < 1;
  if constexpr (x_signed && w_signed) MMA("s8.s8");
  else if constexpr (x_signed) MMA("s8.u8");
  else if constexpr (w_signed) MMA("u8.s8");
  else MMA("u8.u8");
}

#define DP4A(types) asm("dp4a." types " %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w))
template <class X, class W> __device__ inline unsigned dp4a(unsigned x, unsigned w, unsigned sum) {
  constexpr bool x_signed = X(-1) < 1, w_signed = W(-1) < 1;
  if constexpr (x_signed && w_signed) DP4A("s32.s32");
  else if constexpr (x_signed) DP4A("s32.u32");
  else if constexpr (w_signed) DP4A("u32.s32");
  else DP4A("u32.u32");
  return sum;
}
