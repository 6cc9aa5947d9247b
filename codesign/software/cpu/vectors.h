/* The widest vectors that the compiler may use. Each operation has a portable form. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

/* GCC is told not to vectorise conditions, but for functions that load nothing under one. */
#if defined(__clang__)
#define UNGUARDED
#else
#define UNGUARDED __attribute__((optimize("tree-loop-if-convert")))
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef unsigned Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Signed __attribute__((vector_size(4 * LANES)));
typedef unsigned Pair __attribute__((aligned(2), may_alias));

static inline Floats add_floats(Floats sums, float x, Floats w) {
#if LANES == 16
  return _mm512_fmadd_ps(_mm512_set1_ps(x), w, sums);
#elif LANES == 8 && defined(__FMA__)
  return _mm256_fmadd_ps(_mm256_set1_ps(x), w, sums);
#else
  return sums + x * w;
#endif
}

static inline Words add_words(Words sums, unsigned x, Words w) { return sums + x * w; }

/* `x`, and each lane of `w`, holds two 16-bit factors. */
static inline Words add_pairs(Words sums, unsigned x, Words w) {
#if LANES == 16 && defined(__AVX512VNNI__)
  return (Words)_mm512_dpwssd_epi32((__m512i)sums, _mm512_set1_epi32(x), (__m512i)w);
#elif LANES == 16
  return sums + (Words)_mm512_madd_epi16(_mm512_set1_epi32(x), (__m512i)w);
#elif LANES == 8
  return sums + (Words)_mm256_madd_epi16(_mm256_set1_epi32(x), (__m256i)w);
#else
  const Words low = (Words)((Signed)(w << 16) >> 16), high = (Words)((Signed)w >> 16);
  return sums + low * (unsigned)(short)x + high * (unsigned)((int)x >> 16);
#endif
}

static inline void* local_memory(long long bytes) { return aligned_alloc(64, (bytes / 64 + 2) * 64); }

/* Whole lines of 64 bytes, past the caches, and so with no need to read what they overwrite. */
static inline void stream_lines(void* to, const void* from, long long bytes) {
#if LANES == 16
  for (long long i = 0; i < bytes / 64; ++i)
    _mm512_stream_si512((__m512i*)to + i, _mm512_loadu_si512((const __m512i*)from + i));
#elif LANES == 8
  for (long long i = 0; i < bytes / 32; ++i)
    _mm256_stream_si256((__m256i*)to + i, _mm256_loadu_si256((const __m256i*)from + i));
#else
  memcpy(to, from, bytes);
#endif
}

static inline void finish_streams(void) {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

/* The hardware's own prefetching stops at each page. */
static inline void fetch_ahead(const void* first, long long bytes) {
  for (long long i = 0; i < bytes; i += 64) __builtin_prefetch((void*)((size_t)first + 4096 + i), 0, 2);
}
