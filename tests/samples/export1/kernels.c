#define LANES 8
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
  return (Words)_mm512_permutexvar_epi32((Native)(Words){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, bytes);
#else
  return (Words)_mm256_permutevar8x32_epi32(bytes, (Native)(Words){0, 4, 1, 5, 2, 6, 3, 7});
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

/* The helpers of kernels on integers. Sums wrap, so they are done unsigned, where C defines that. */
#ifndef KERNEL_HELPER
#define KERNEL_HELPER static inline
#endif

typedef long long wide;
typedef enum { AWAY, EVEN, DOUBLE, UP } Rounding;

KERNEL_HELPER wide at_least(wide value, wide low) { return value < low ? low : value; }
KERNEL_HELPER wide at_most(wide value, wide high) { return value > high ? high : value; }

KERNEL_HELPER wide shift_away(wide value, int shift) {
  return shift ? (value + (1LL << (shift - 1)) - (value < 0)) >> shift : value;
}

/* Each rounding is one shift of the product plus a nudge, with no branch, so that it vectorises. */
KERNEL_HELPER wide rescale(int value, int multiplier, int shift, Rounding rounding) {
  const wide product = (wide)value * multiplier, negative = product >> 63, bits = shift;
  const wide nudge = rounding == AWAY   ? negative
                     : rounding == UP   ? 0
                     : rounding == EVEN ? ((product >> bits) & 1) - 1
                                        : ((31 - bits) >> 63) & ((1LL << 30) + negative * (1LL << 31));
  return (((product + nudge) >> (bits - 1)) + 1) >> 1;
}

KERNEL_HELPER wide high_product(wide a, wide b) { return (a * b + (1LL << 30)) >> 31; }

/* What the elements of a row of cd:fixed_softmax share. */
typedef struct { int top, bits; wide inverse; } FixedRow;

KERNEL_HELPER FixedRow fixed_softmax_row(const signed char* row, int count, const int* powers) {
  FixedRow whole = {row[0], 0, 0};
  wide total = 0;
  for (int i = 1; i < count; ++i) whole.top = at_least(whole.top, row[i]);
  for (int i = 0; i < count; ++i) total += shift_away(powers[whole.top - row[i]], 12);
  for (total = at_least(total, 1); total >> whole.bits;) ++whole.bits;
  const wide divisor = total << (31 - whole.bits);
  wide inverse = 1515870810 + high_product(divisor, -1010580540); /* 48/17 - 32/17 d */
  for (int i = 0; i < 3; ++i)
    inverse += 4 * high_product(inverse, (1 << 29) - high_product(divisor, inverse));
  whole.inverse = at_most(2 * inverse, 2147483647);
  return whole;
}

KERNEL_HELPER int fixed_softmax(int value, FixedRow whole, const int* powers) {
  const wide share = high_product(whole.inverse, powers[whole.top - value]);
  return at_most(at_least(shift_away(share, whole.bits + 3) - 128, -128), 127);
}

KERNEL_HELPER wide modulo(wide index, wide size) {
  return 0 <= index && index < size ? index : (index % size + size) % size;
}

/* A row's bytes less `offset`, 128 for signed ones, once their top bit is flipped by it. */
typedef struct { int centre, factor; } IntegerRow;

KERNEL_HELPER IntegerRow table_softmax_row(const unsigned char* row, int offset, int count,
                                           const short* powers) {
  int top = 0;
  wide total = 0;
  for (int i = 0; i < count; ++i) top = at_least(top, row[i] ^ offset);
  for (int i = 0; i < count; ++i) total += powers[top - (row[i] ^ offset)];
  const IntegerRow whole = {top - offset, (int)at_most(2147483647 / at_least(total, 1), 131071)};
  return whole;
}

KERNEL_HELPER int table_softmax(int value, IntegerRow whole, const short* powers) {
  return powers[whole.centre - value] * whole.factor;
}

KERNEL_HELPER int between_knots(const short* knots, int position) {
  const int first = knots[position >> 7], second = knots[(position >> 7) + 1];
  return first + (((second - first) * (position & 127) + 64) >> 7);
}

KERNEL_HELPER IntegerRow table_softmax_of_halves_row(const short* row, int count,
                                                     const short* powers) {
  int top = row[0];
  wide total = 0;
  for (int i = 1; i < count; ++i) top = at_least(top, row[i]);
  for (int i = 0; i < count; ++i) total += between_knots(powers, top - row[i]);
  const IntegerRow whole = {top, (int)at_most(2147483647 / at_least(total, 1), 131071)};
  return whole;
}

KERNEL_HELPER int table_softmax_of_halves(int value, IntegerRow whole, const short* powers) {
  return between_knots(powers, whole.centre - value) * whole.factor;
}

/* The greatest factor of 17 bits whose square, times `squares`, is at most `limit`. */
KERNEL_HELPER int normal_factor(wide limit, wide squares) {
  const wide ratio = at_most(limit / at_least(squares, 1), 131071LL * 131071);
  int root = 0;
  for (int bit = 1 << 16; bit; bit >>= 1) root += (wide)(root + bit) * (root + bit) <= ratio ? bit : 0;
  return root;
}

KERNEL_HELPER IntegerRow fixed_normalize_row(const unsigned char* row, int offset, int count,
                                             int epsilon, int shift) {
  wide mean = 0, squares = epsilon;
  for (int i = 0; i < count; ++i) mean += 16 * (row[i] ^ offset);
  mean /= count;
  for (int i = 0; i < count; ++i) {
    const wide term = 16 * (row[i] ^ offset) - mean;
    squares += term * (term >> shift);
  }
  const IntegerRow whole = {(int)mean - 16 * offset, normal_factor((wide)count << 40, squares)};
  return whole;
}

KERNEL_HELPER int fixed_normalize(int value, IntegerRow whole) {
  return (16 * value - whole.centre) * whole.factor;
}

KERNEL_HELPER IntegerRow fixed_normalize_of_halves_row(const short* row, int count, int epsilon,
                                                       int shift) {
  wide mean = 0, squares = epsilon;
  for (int i = 0; i < count; ++i) mean += row[i] + 32768; /* so that the quotient rounds down */
  mean = mean / count - 32768;
  for (int i = 0; i < count; ++i) squares += (row[i] - mean) * ((row[i] - mean) >> shift);
  const IntegerRow whole = {(int)mean, normal_factor((wide)count << 46, squares)};
  return whole;
}

KERNEL_HELPER int fixed_normalize_of_halves(int value, IntegerRow whole) {
  return (unsigned)(value - whole.centre) * whole.factor;
}

/* For each type, the function that counts how many of some rising thresholds a value reaches. */
#define DEFINE_REACHED(name, type)                                       \
  KERNEL_HELPER int name(type value, const type* thresholds, int count) { \
    int reached = 0;                                                     \
    while (reached < count) {                                            \
      const int middle = (reached + count) / 2;                          \
      if (value >= thresholds[middle]) reached = middle + 1;             \
      else count = middle;                                               \
    }                                                                    \
    return reached;                                                      \
  }
DEFINE_REACHED(reached_int8, signed char)
DEFINE_REACHED(reached_uint8, unsigned char)
DEFINE_REACHED(reached_int16, short)
DEFINE_REACHED(reached_int32, int)

/* The helpers of kernels on floats. They need the functions of math.h. */

/* A NaN passes through both, as in NumPy. */
KERNEL_HELPER float float_at_least(float value, float low) { return value < low ? low : value; }
KERNEL_HELPER float float_at_most(float value, float high) { return value > high ? high : value; }

typedef struct { float top, total; } FloatRow;

KERNEL_HELPER FloatRow softmax_row(const float* row, wide count, float beta) {
  FloatRow whole = {row[0], 0};
  for (wide i = 1; i < count; ++i) whole.top = float_at_least(whole.top, row[i]);
  for (wide i = 0; i < count; ++i) whole.total += expf((row[i] - whole.top) * beta);
  return whole;
}

KERNEL_HELPER float softmax(float value, FloatRow whole, float beta) {
  return expf((value - whole.top) * beta) / whole.total;
}

KERNEL_HELPER int quantize(float steps, int zero_point, int low, int high) {
  return fmin(fmax(round((double)steps) + zero_point, (double)low), (double)high);
}

KERNEL_HELPER wide encode(float steps, wide zero_point, wide low, wide high) {
  return fmin(fmax(rint((double)steps) + zero_point, (double)low), (double)high);
}

KERNEL_HELPER wide truncated(double value) {
  return value != value ? 0 : fmin(fmax(value, -2147483648.0), 2147483647.0);
}

KERNEL_HELPER float from_half(unsigned bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float huge = exponent == 31 ? expf(1000.0f * exponent) : 0, /* NVRTC has no INFINITY */
      size = exponent == 31 ? (fraction ? fabsf(huge - huge) : huge)
             : exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return bits >> 15 ? -size : size;
}

KERNEL_HELPER unsigned to_half(double value) {
  const unsigned sign = copysign(1.0, value) < 0 ? 32768 : 0;
  const double size = fabs(value);
  int exponent;
  if (!(size < 65520)) return sign | (size == size ? 31744 : 32256);
  frexp(size, &exponent);
  if (exponent < -13 || size == 0) exponent = -13;
  return sign | (((exponent + 13) << 10) + (unsigned)rint(ldexp(size, 11 - exponent)));
}

typedef struct { double mean, deviation; } NormalRow;

KERNEL_HELPER NormalRow normalize_row(const float* row, wide count, double epsilon) {
  NormalRow whole = {0, 0};
  double squares = 0;
  for (wide i = 0; i < count; ++i) whole.mean += row[i];
  whole.mean /= count;
  for (wide i = 0; i < count; ++i) squares += (row[i] - whole.mean) * (row[i] - whole.mean);
  whole.deviation = sqrt(squares / count + epsilon);
  return whole;
}

KERNEL_HELPER float normalize(float value, NormalRow whole) {
  return (value - whole.mean) / whole.deviation;
}

DEFINE_REACHED(reached_float32, float)
/* matmul */
static int nest0_task(const signed char* restrict in0, const signed char* restrict in1, int* restrict out, const short* restrict packed, wide rows, wide batch, wide first_m, wide first_n) {
  short* restrict xs = local_memory(((256 + 2) * 32LL) * sizeof(short));
  const int has_memory = 1 && xs;
  if (has_memory) {
    {
      const wide mo = first_m;
      for (wide mio = 0; mio < at_most(512, rows - mo); mio += 256) {
        {
          short* restrict to = xs;
          const signed char* restrict from = in0 + (mo + mio) * 32 + 0;
          for (wide i = 0; i < (at_most(at_most(256, rows - mo - mio), 512 - mio)) * 32; ++i) to[i] = from[i];
        }
        for (wide no = 0; no < 32; no += 32) {
          for (wide miio = 0; miio < at_most(256, rows - mo - mio); miio += 2) {
            unsigned sums[2][32] __attribute__((aligned(64)));
            if (at_most(2, rows - mo - mio - miio) == 1) {
              const wide col = no;
              const short* x0 = xs + (miio + 0) * 32;
              const short* w = packed + (no) / 32 * 1024LL + (no) % 32 * 2 + (0) / 2 * 64LL + (0) % 2;
              Words s0_0 = {0};
              Words s0_1 = {0};
              Words s0_2 = {0};
              Words s0_3 = {0};
              #pragma GCC unroll 1
              for (int run = 0; run < 1; ++run) {
                #pragma GCC unroll 1
                for (wide k = 0, at = 0; k < 16; ++k, at += 2, w += 64) {
                  const Words w0 = ((const Words*)w)[0];
                  const Words w1 = ((const Words*)w)[1];
                  const Words w2 = ((const Words*)w)[2];
                  const Words w3 = ((const Words*)w)[3];
                  s0_0 = add_pairs(s0_0, words_of(*(const Word*)(x0 + at + 0)), w0);
                  s0_1 = add_pairs(s0_1, words_of(*(const Word*)(x0 + at + 0)), w1);
                  s0_2 = add_pairs(s0_2, words_of(*(const Word*)(x0 + at + 0)), w2);
                  s0_3 = add_pairs(s0_3, words_of(*(const Word*)(x0 + at + 0)), w3);
                }
              }
              ((Words*)sums[0])[0] = s0_0;
              ((Words*)sums[0])[1] = s0_1;
              ((Words*)sums[0])[2] = s0_2;
              ((Words*)sums[0])[3] = s0_3;
            }
            else {
              const wide col = no;
              const short* x0 = xs + (miio + 0) * 32;
              const short* w = packed + (no) / 32 * 1024LL + (no) % 32 * 2 + (0) / 2 * 64LL + (0) % 2;
              Words s0_0 = {0}, s1_0 = s0_0;
              Words s0_1 = {0}, s1_1 = s0_1;
              Words s0_2 = {0}, s1_2 = s0_2;
              Words s0_3 = {0}, s1_3 = s0_3;
              #pragma GCC unroll 1
              for (int run = 0; run < 1; ++run) {
                #pragma GCC unroll 1
                for (wide k = 0, at = 0; k < 16; ++k, at += 2, w += 64) {
                  const Words w0 = ((const Words*)w)[0];
                  const Words w1 = ((const Words*)w)[1];
                  const Words w2 = ((const Words*)w)[2];
                  const Words w3 = ((const Words*)w)[3];
                  s0_0 = add_pairs(s0_0, words_of(*(const Word*)(x0 + at + 0)), w0);
                  s0_1 = add_pairs(s0_1, words_of(*(const Word*)(x0 + at + 0)), w1);
                  s0_2 = add_pairs(s0_2, words_of(*(const Word*)(x0 + at + 0)), w2);
                  s0_3 = add_pairs(s0_3, words_of(*(const Word*)(x0 + at + 0)), w3);
                  s1_0 = add_pairs(s1_0, words_of(*(const Word*)(x0 + at + 32)), w0);
                  s1_1 = add_pairs(s1_1, words_of(*(const Word*)(x0 + at + 32)), w1);
                  s1_2 = add_pairs(s1_2, words_of(*(const Word*)(x0 + at + 32)), w2);
                  s1_3 = add_pairs(s1_3, words_of(*(const Word*)(x0 + at + 32)), w3);
                }
              }
              ((Words*)sums[0])[0] = s0_0;
              ((Words*)sums[0])[1] = s0_1;
              ((Words*)sums[0])[2] = s0_2;
              ((Words*)sums[0])[3] = s0_3;
              ((Words*)sums[1])[0] = s1_0;
              ((Words*)sums[1])[1] = s1_1;
              ((Words*)sums[1])[2] = s1_2;
              ((Words*)sums[1])[3] = s1_3;
            }
            #pragma GCC unroll 1
            for (wide miii = 0; miii < at_most(2, rows - mo - mio - miio); miii += 1) {
              {
                const wide row = mo + mio + miio + miii, first = no;
                const wide count = 32;
                unsigned* own = sums[miii];
                #pragma GCC unroll 1
                #pragma GCC ivdep
                for (wide i = 0; i < count; ++i) {
                  const wide col = first + i;
                  const int value0 = own[i];
                  out[row * 32 + col] = value0;
                }
              }
            }
          }
        }
      }
    }
  }
  free(xs);
  return !has_memory;
}
int nest0(void* const* arrays, wide rows, wide batch, wide first_m, wide first_n) {
  return nest0_task(arrays[0], arrays[1], arrays[2], arrays[3], rows, batch, first_m, first_n);
}
void nest0_pack(const signed char* restrict in1, short* restrict packed) {
  {
    for (wide t = 0; t < 32; ++t) {
      const wide within = t % 32;
      const wide term = t / 32 * 32 + within;
      for (wide panel = 0; panel < 32; panel += 32) {
        short* restrict to = packed + panel * 32 + (0) / 32 * 1024LL + (0) % 32 * 2 + (t) / 2 * 64LL + (t) % 2;
        const wide filled = within < 32 ? at_most(32, 32 - panel) : 0;
        if (filled == 32) for (int i = 0; i < 32; ++i) to[i * 2] = in1[(0 * (wide)32 + term) * 32 + 0 + panel + i];
        else for (int i = 0; i < 32; ++i) to[i * 2] = i < filled ? in1[(0 * (wide)32 + term) * 32 + 0 + panel + i] : 0;
      }
    }
  }
}

typedef int (*Kernel)(void* const* arrays, wide rows, wide batch, wide first_m, wide first_n);

/* Takes the samples from `first` to `stop` through all kernels, so many `together`.
 *
 * For each kernel `table` has its address, its rows in a sample, its rows in a batch or 0, the count
 * of its arrays, and their positions in `arrays`. A 0 ends it. An array advances by its `steps`, in
 * bytes, from one sample to the next. Returns 0, or 1 if there is no memory. */
int run_samples(const wide* table, char* const* arrays, const wide* steps, wide first, wide stop,
                wide together) {
  for (; first < stop; first += together)
    for (const wide* kernel = table; kernel[0]; kernel += 4 + kernel[3]) {
      const wide rows = at_most(together, stop - first) * kernel[1], *positions = kernel + 4;
      void* own[kernel[3]];
      for (wide i = 0; i < kernel[3]; ++i) own[i] = arrays[positions[i]] + first * steps[positions[i]];
      for (wide batch = 0; batch < (kernel[2] ? rows / kernel[2] : 1); ++batch)
        if (((Kernel)kernel[0])(own, rows, batch, 0, 0)) return 1;
    }
  return 0;
}
