/* The widest vectors that the compiler may use. Each operation has a portable form. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#if defined(__AVX2__)
#include <immintrin.h>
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
