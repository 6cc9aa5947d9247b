/* Integer sums wrap, so they are done unsigned, where C defines that. */
#ifndef KERNEL_HELPER
#define KERNEL_HELPER static inline
#endif

typedef long long wide;
typedef enum { AWAY, EVEN, DOUBLE } Rounding;

KERNEL_HELPER wide at_least(wide value, wide low) { return value < low ? low : value; }
KERNEL_HELPER wide at_most(wide value, wide high) { return value > high ? high : value; }

/* A NaN passes through both, as in NumPy. */
KERNEL_HELPER float float_at_least(float value, float low) { return value < low ? low : value; }
KERNEL_HELPER float float_at_most(float value, float high) { return value > high ? high : value; }

KERNEL_HELPER wide shift_away(wide value, int shift) {
  return shift ? (value + (1LL << (shift - 1)) - (value < 0)) >> shift : value;
}

KERNEL_HELPER wide rescale(wide value, int multiplier, int shift, Rounding rounding) {
  const wide product = value * multiplier;
  const int first = shift < 31 ? shift : 31;
  if (rounding == AWAY) return shift_away(product, shift);
  if (rounding == EVEN) return (product + (1LL << (shift - 1)) - 1 + ((product >> shift) & 1)) >> shift;
  return shift_away((product + (1LL << (first - 1))) >> first, shift - first);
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
