/* Integer sums wrap, so they are done unsigned, where C defines that. */
#ifndef KERNEL_HELPER
#define KERNEL_HELPER static inline
#endif

typedef long long wide;
typedef enum { AWAY, EVEN, DOUBLE, UP } Rounding;

KERNEL_HELPER wide at_least(wide value, wide low) { return value < low ? low : value; }
KERNEL_HELPER wide at_most(wide value, wide high) { return value > high ? high : value; }

/* A NaN passes through both, as in NumPy. */
KERNEL_HELPER float float_at_least(float value, float low) { return value < low ? low : value; }
KERNEL_HELPER float float_at_most(float value, float high) { return value > high ? high : value; }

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

KERNEL_HELPER wide modulo(wide index, wide size) { return (index % size + size) % size; }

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

KERNEL_HELPER IntegerRow fixed_normalize_row(const unsigned char* row, int offset, int count,
                                             const int* epsilon) {
  wide mean = 0, squares = *epsilon;
  for (int i = 0; i < count; ++i) mean += 16 * (row[i] ^ offset);
  mean /= count;
  for (int i = 0; i < count; ++i) {
    const wide term = 16 * (row[i] ^ offset) - mean;
    squares += term * term;
  }
  const wide ratio = at_most(((wide)count << 40) / at_least(squares, 1), 131071LL * 131071);
  const IntegerRow whole = {(int)mean - 16 * offset, (int)sqrt((double)ratio)};
  return whole;
}

KERNEL_HELPER int fixed_normalize(int value, IntegerRow whole) {
  return (16 * value - whole.centre) * whole.factor;
}
