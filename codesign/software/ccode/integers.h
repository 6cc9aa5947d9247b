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
