// Runs CUDA C on the CPU, block by block. Threads that wait for each other are fibers. A copy to
// shared memory lands only when it is awaited, and spoils its place until then.
#if defined(__APPLE__)
#define _XOPEN_SOURCE 700
#endif
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct dim3 { unsigned x; };
static dim3 gridDim, blockDim, blockIdx, threadIdx;

// Converts to whichever pointer or number a kernel takes.
struct Argument {
  long long raw;
  template <class T> operator T*() const { return reinterpret_cast<T*>(raw); }
  operator long long() const { return raw; }
};

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 17 };
struct Copy { void* to; const void* from; };
struct Barrier { unsigned arrived, round; };
struct Fiber {
  ucontext_t context;
  void* registers[5];
  bool started, finished;
  Copy* copies;
  unsigned pending, room;
  const void* offered[2];  // to the others of its warp
};
static Fiber fibers[MOST_THREADS + 1], *const launcher = fibers + MOST_THREADS;
static Barrier block_barrier, warp_barriers[MOST_THREADS / 32];
static void (*run_thread)(const Argument*);
static const Argument* thread_arguments;

// swapcontext makes a system call, so it is used only where the quicker way cannot be.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang__) && !defined(__CET__)
__attribute__((noinline)) static void resume(Fiber* fiber) { __builtin_longjmp(fiber->registers, 1); }
__attribute__((noinline)) static void transfer(Fiber* from, Fiber* to) {
  if (__builtin_setjmp(from->registers)) return;
  if (to->started) resume(to);
  to->started = true;
  setcontext(&to->context);
}
#else
static void transfer(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }
#endif

// To the next thread of those from `first` on that has not finished; at last, to the launcher.
static void pass_on(unsigned first, unsigned count) {
  const unsigned own = threadIdx.x;
  for (unsigned ahead = 1; ahead < count; ++ahead) {
    threadIdx.x = first + (own - first + ahead) % count;
    if (!fibers[threadIdx.x].finished) return transfer(fibers + own, fibers + threadIdx.x);
  }
  if (!fibers[own].finished) abort();  // it waits at a barrier that the others have left by
  transfer(fibers + own, launcher);
}

// The last to arrive also passes on, so that threads leave in the order that they came.
static void wait_at(Barrier* barrier, unsigned first, unsigned count) {
  const unsigned round = barrier->round;
  if (++barrier->arrived == count) *barrier = {0, round + 1};
  if (count > 1) do pass_on(first, count); while (barrier->round == round);
}

static void __syncthreads() { wait_at(&block_barrier, 0, blockDim.x); }
static void sync_warp() { wait_at(warp_barriers + threadIdx.x / 32, threadIdx.x & ~31u, 32); }

static void fiber_main() {
  run_thread(thread_arguments);
  fibers[threadIdx.x].finished = true;
  pass_on(0, blockDim.x);
}

// CuPy always compiles with -ftz=true, so a GPU takes and gives zero for every subnormal float.
struct FlushingToZero {
#if defined(__x86_64__)
  const unsigned before = __builtin_ia32_stmxcsr();
  FlushingToZero() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~FlushingToZero() { __builtin_ia32_ldmxcsr(before); }
#elif defined(__aarch64__)
  uint64_t before;
  FlushingToZero() {
    asm volatile("mrs %0, fpcr" : "=r"(before));
    asm volatile("msr fpcr, %0" ::"r"(before | 1 << 24));
  }
  ~FlushingToZero() { asm volatile("msr fpcr, %0" ::"r"(before)); }
#endif
};

static void launch(void (*thread)(const Argument*), bool waits, unsigned blocks, unsigned threads,
                   const Argument* arguments) {
  const FlushingToZero flushing;
  char* stacks = waits ? (char*)malloc((size_t)threads * STACK_BYTES) : nullptr;
  if (waits && !stacks) abort();
  gridDim = {blocks}, blockDim = {threads}, run_thread = thread, thread_arguments = arguments;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
      if (!waits) { thread(arguments); continue; }
      Fiber& fiber = fibers[threadIdx.x];
      fiber.started = fiber.finished = false;
      getcontext(&fiber.context);
      fiber.context.uc_stack.ss_sp = stacks + (size_t)threadIdx.x * STACK_BYTES;
      fiber.context.uc_stack.ss_size = STACK_BYTES;
      makecontext(&fiber.context, fiber_main, 0);
    }
    threadIdx.x = 0, launcher->started = true;
    if (waits) transfer(launcher, fibers);
  }
  free(stacks);
}

static void check_aligned(const void* at) { if ((uintptr_t)at % 16) abort(); }

static void copy_async(void* to, const void* from) {
  Fiber& own = fibers[threadIdx.x];
  check_aligned(to), check_aligned(from);
  if (own.pending == own.room) own.copies = (Copy*)realloc(own.copies, (own.room += 64) * sizeof(Copy));
  own.copies[own.pending++] = {memset(to, 0xA5, 16), from};
}

static void store_chunk(void* to, const void* from) { check_aligned(to), memcpy(to, from, 16); }

static void await_copies() {
  for (Fiber& own = fibers[threadIdx.x]; own.pending; --own.pending)
    memcpy(own.copies[own.pending - 1].to, own.copies[own.pending - 1].from, 16);
}

// Every lane offers its own, and may read the others' until the next `sync_warp`.
static const Fiber* exchange(const void* first, const void* second) {
  fibers[threadIdx.x].offered[0] = first, fibers[threadIdx.x].offered[1] = second;
  sync_warp();
  return fibers + (threadIdx.x & ~31u);
}

template <int COUNT> static void load_matrices(unsigned (&to)[COUNT], const void* row) {
  const unsigned lane = threadIdx.x % 32;
  check_aligned(row);
  const Fiber* warp = exchange(row, nullptr);
  for (int i = 0; i < COUNT; ++i) to[i] = ((const unsigned*)warp[8 * i + lane / 4].offered[0])[lane % 4];
  sync_warp();
}

template <class X, class W> static unsigned dp4a(unsigned x, unsigned w, unsigned sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += X(x >> bit) * W(w >> bit);
  return sum;
}

// With g = lane / 4 and t = lane % 4, a lane holds terms 4t to 4t + 3, and those 16 later: of rows
// g and g + 8 of x, and of column g of w. Its sums are of those rows, in columns 2t and 2t + 1.
template <class X, class W>
static void mma(unsigned (&sums)[4], const unsigned (&x)[4], const unsigned (&w)[2]) {
  const unsigned g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const Fiber* warp = exchange(x, w);
  for (int i = 0; i < 4; ++i)
    for (int part = 0; part < 8; ++part) {
      const unsigned* rows = (const unsigned*)warp[4 * g + part % 4].offered[0];
      const unsigned* cols = (const unsigned*)warp[4 * (2 * t + i % 2) + part % 4].offered[1];
      sums[i] = dp4a<X, W>(rows[i / 2 + part / 4 * 2], cols[part / 4], sums[i]);
    }
  sync_warp();
}
