/* Makes a machine that has only AVX2 look as if it had more, by way of SIMDe's intrinsics. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#ifdef WITH_AVX512BW
#define __AVX512BW__ 1
/* SIMDe 0.7 lacks these. Each follows the operation in Intel's guide. */
#define EACH_LANE(value) ({ int lanes_[16]; for (int i = 0; i < 16; ++i) lanes_[i] = (value); \
                            simde_mm512_loadu_si512(lanes_); })
#define LANE(type, vector, index) ({ type parts_[64 / sizeof(type)]; __typeof__(vector) held_ = (vector); \
                                     __builtin_memcpy(parts_, &held_, sizeof held_); parts_[index]; })
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_shuffle_epi32
#undef _mm512_mask_shuffle_epi32
#undef _mm512_i32gather_epi32
#define _mm512_cvtepi8_epi32(a) EACH_LANE(LANE(signed char, a, i))
#define _mm512_cvtepu8_epi32(a) EACH_LANE(LANE(unsigned char, a, i))
#define _mm512_cvtepu16_epi32(a) EACH_LANE(LANE(unsigned short, a, i))
#define SHUFFLED(a, order) LANE(int, a, i / 4 * 4 + ((order) >> i % 4 * 2 & 3))
#define _mm512_shuffle_epi32(a, order) EACH_LANE(SHUFFLED(a, order))
#define _mm512_mask_shuffle_epi32(kept, mask, a, order) \
  EACH_LANE((mask) >> i & 1 ? SHUFFLED(a, order) : LANE(int, kept, i))
#define _mm512_i32gather_epi32(index, base, scale) \
  EACH_LANE(*(const int*)((const char*)(base) + LANE(int, index, i) * (scale)))
#define _mm512_stream_si512 simde_mm512_storeu_si512
#endif

#ifdef WITH_AVX512VNNI
#define __AVX512VNNI__ 1
#endif

#ifdef WITH_AVXVNNI
#define __AVXVNNI__ 1
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#endif
