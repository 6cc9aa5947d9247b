/* Vectors of LANES words. Each operation has a portable form, and x86's own where that is quicker. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#if LANES == 16 && defined(__AVX512BW__)
#include <immintrin.h>
#define X86(name) _mm512_##name
typedef __m512i Native;
typedef __m256i Half;
#elif LANES == 8 && defined(__AVX2__)
#include <immintrin.h>
#define X86(name) _mm256_##name
typedef __m256i Native;
typedef __m128i Half;
#endif

#define VECTOR_HELPER static inline __attribute__((always_inline))

/* GCC is told not to vectorise conditions, but for functions that load nothing under one. */
#if defined(__clang__)
#define UNGUARDED
#else
#define UNGUARDED __attribute__((optimize("tree-loop-if-convert")))
#endif

/* The library's are calls, which would take most of the time of encoding a float. */
VECTOR_HELPER double greater_number(double a, double b) { return a > b || b != b ? a : b; }
VECTOR_HELPER double lesser_number(double a, double b) { return a < b || b != b ? a : b; }
#define fmax greater_number
#define fmin lesser_number

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef unsigned Words __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Signed __attribute__((vector_size(4 * LANES)));
typedef unsigned Word __attribute__((aligned(1), may_alias));

VECTOR_HELPER Words words_of(unsigned word) { return (Words){0} + word; }
VECTOR_HELPER Floats floats_of(float value) { return value - (Floats){0}; }

/* Products. Each adds to the sums those of its lanes, or of all the factors within each lane. */

VECTOR_HELPER Floats add_floats(Floats sums, Floats x, Floats w) {
#if defined(X86) && (LANES == 16 || defined(__FMA__))
  return X86(fmadd_ps)(x, w, sums);
#else
  return sums + x * w;
#endif
}

VECTOR_HELPER Words add_words(Words sums, Words x, Words w) { return sums + x * w; }

/* Two signed factors of 16 bits in each lane. */
VECTOR_HELPER Words add_pairs(Words sums, Words x, Words w) {
#if defined(X86) && LANES == 16 && defined(__AVX512VNNI__)
  return (Words)_mm512_dpwssd_epi32((Native)sums, (Native)x, (Native)w);
#elif defined(X86)
  return sums + (Words)X86(madd_epi16)((Native)x, (Native)w);
#else
  const Signed low = ((Signed)(x << 16) >> 16) * ((Signed)(w << 16) >> 16);
  return sums + (Words)low + (Words)(((Signed)x >> 16) * ((Signed)w >> 16));
#endif
}

/* Four bytes in each lane: those of `x` unsigned, and those of `w` signed. */
VECTOR_HELPER Words add_quads(Words sums, Words x, Words w) {
#if defined(X86) && LANES == 16 && defined(__AVX512VNNI__)
  return (Words)_mm512_dpbusd_epi32((Native)sums, (Native)x, (Native)w);
#elif defined(X86) && LANES == 8 && defined(__AVXVNNI__)
  return (Words)_mm256_dpbusd_avx_epi32((Native)sums, (Native)x, (Native)w);
#else
  sums = add_pairs(sums, x & 0xFF00FF, (w & 0xFF00FF) | (w & 0x800080) * 0x1FE);
  return add_pairs(sums, x >> 8 & 0xFF00FF, (w >> 8 & 0xFF00FF) | (w >> 8 & 0x800080) * 0x1FE);
#endif
}

/* Loads that put one element in each lane. */

#ifdef X86
#define DEFINE_WIDENED(name, type, instruction, Part) \
  VECTOR_HELPER Words name(const type* from) {        \
    Part part = {0};                                  \
    memcpy(&part, from, LANES * sizeof *from);        \
    return (Words)X86(instruction)(part);             \
  }
#else
#define DEFINE_WIDENED(name, type, instruction, Part)     \
  VECTOR_HELPER Words name(const type* from) {            \
    Words lanes;                                          \
    for (int i = 0; i < LANES; ++i) lanes[i] = from[i];   \
    return lanes;                                         \
  }
#endif
DEFINE_WIDENED(widened_int8, signed char, cvtepi8_epi32, __m128i)
DEFINE_WIDENED(widened_uint8, unsigned char, cvtepu8_epi32, __m128i)
DEFINE_WIDENED(widened_uint16, unsigned short, cvtepu16_epi32, Half)

/* Requantising. The lanes are signed. */

VECTOR_HELPER Words shifted_right(Words x, Words bits) { return (Words)((Signed)x >> (Signed)bits); }

VECTOR_HELPER Words lanes_at_least(Words x, int low) {
#ifdef X86
  return (Words)X86(max_epi32)((Native)x, (Native)words_of(low));
#else
  return x ^ ((x ^ (unsigned)low) & (Words)((Signed)x < low));
#endif
}

VECTOR_HELPER Words lanes_at_most(Words x, int high) {
#ifdef X86
  return (Words)X86(min_epi32)((Native)x, (Native)words_of(high));
#else
  return x ^ ((x ^ (unsigned)high) & (Words)((Signed)x > high));
#endif
}

/* The high word of each lane's product plus `nudge`. It reads one multiplier past the last. */
VECTOR_HELPER Words high_words(Words x, const int* multipliers, long long nudge) {
#ifdef X86
  /* The instruction multiplies only the even lanes, so the odd ones move down for a second one. */
  Native even = X86(mul_epi32)((Native)x, (Native)*(const Words*)multipliers);
  Native odd = X86(mul_epi32)(X86(shuffle_epi32)((Native)x, 0xF5), (Native)*(const Words*)(multipliers + 1));
#if LANES == 16
  even = _mm512_add_epi64(even, _mm512_set1_epi64(nudge));
  odd = _mm512_add_epi64(odd, _mm512_set1_epi64(nudge));
  return (Words)_mm512_mask_shuffle_epi32(odd, 0x5555, even, 0xF5);
#else
  even = _mm256_add_epi64(even, _mm256_set1_epi64x(nudge));
  odd = _mm256_add_epi64(odd, _mm256_set1_epi64x(nudge));
  return (Words)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA);
#endif
#else
  for (int i = 0; i < LANES; ++i) x[i] = ((long long)(int)x[i] * multipliers[i] + nudge) >> 32;
  return x;
#endif
}

/* The entry of a table for the low byte of each lane. */
VECTOR_HELPER Words looked_up(Words x, const int* table) {
#if defined(X86) && LANES == 16
  return (Words)_mm512_i32gather_epi32((Native)(x & 255), table, 4);
#elif defined(X86)
  return (Words)_mm256_i32gather_epi32(table, (Native)(x & 255), 4);
#else
  for (int i = 0; i < LANES; ++i) x[i] = table[x[i] & 255];
  return x;
#endif
}

/* The lanes of four vectors in turn, each saturated to a byte. */
VECTOR_HELPER Words narrowed(Words a, Words b, Words c, Words d, int is_signed) {
#ifdef X86
  const Native low = X86(packs_epi32)((Native)a, (Native)b), high = X86(packs_epi32)((Native)c, (Native)d);
  const Native bytes = is_signed ? X86(packs_epi16)(low, high) : X86(packus_epi16)(low, high);
  /* Packing works within each 16 bytes, which leaves the words of the four interleaved. */
#if LANES == 16
  const Words order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (Words)_mm512_permutexvar_epi32((Native)order, bytes);
#else
  const Words order = {0, 4, 1, 5, 2, 6, 3, 7};
  return (Words)_mm256_permutevar8x32_epi32(bytes, (Native)order);
#endif
#else
  const Words four[] = {a, b, c, d};
  unsigned char bytes[4 * LANES];
  for (int j = 0; j < 4; ++j) {
    const Words held = lanes_at_most(lanes_at_least(four[j], -128 * is_signed), 255 - 128 * is_signed);
    for (int i = 0; i < LANES; ++i) bytes[j * LANES + i] = held[i];
  }
  memcpy(&a, bytes, sizeof a);
  return a;
#endif
}

/* Memory. */

/* A copy of a constant length needs no call, so the two lengths that are likely have their own. */
VECTOR_HELPER void copy_run(void* to, const void* from, long long bytes, int usual, int last) {
  if (bytes == usual) memcpy(to, from, usual);
  else if (bytes == last) memcpy(to, from, last);
  else memcpy(to, from, bytes);
}

/* It has spare bytes, since vectors may be read and written past the end of what matters. */
static inline void* local_memory(long long bytes) { return aligned_alloc(64, (bytes / 64 + 2) * 64); }

/* Whole lines of 64 bytes, past the caches, and so with no need to read what they overwrite. */
static inline void stream_lines(void* to, const void* from, long long bytes) {
#if defined(X86) && LANES == 16
  for (long long i = 0; i < bytes / 64; ++i)
    _mm512_stream_si512((__m512i*)to + i, _mm512_loadu_si512((const __m512i*)from + i));
#elif defined(X86)
  for (long long i = 0; i < bytes / 32; ++i)
    _mm256_stream_si256((__m256i*)to + i, _mm256_loadu_si256((const __m256i*)from + i));
#else
  memcpy(to, from, bytes);
#endif
}

static inline void finish_streams(void) {
#ifdef X86
  _mm_sfence();
#endif
}

/* The hardware's own prefetching stops at each page. */
static inline void fetch_ahead(const void* first, long long bytes) {
  for (long long i = 0; i < bytes; i += 64) __builtin_prefetch((void*)((size_t)first + 4096 + i), 0, 2);
}
