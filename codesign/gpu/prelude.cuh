// Integer sums wrap, so they are done unsigned, where C defines that.
typedef long long wide;

enum Rounding { AWAY, EVEN, DOUBLE };

__device__ inline wide shift_away(wide value, int shift) {
  return shift ? (value + (1LL << (shift - 1)) - (value < 0)) >> shift : value;
}

__device__ inline wide rescale(wide value, int multiplier, int shift, Rounding rounding) {
  const wide product = value * multiplier;
  if (rounding == AWAY) return shift_away(product, shift);
  if (rounding == EVEN) return (product + (1LL << (shift - 1)) - 1 + ((product >> shift) & 1)) >> shift;
  const int first = shift < 31 ? shift : 31;
  return shift_away((product + (1LL << (first - 1))) >> first, shift - first);
}

// A NaN passes through both, as in NumPy.
template <class T> __device__ inline T at_least(T value, T low) { return value < low ? low : value; }
template <class T> __device__ inline T at_most(T value, T high) { return value > high ? high : value; }
#define min(a, b) at_most<wide>(a, b)

__device__ inline wide high_product(wide a, wide b) { return (a * b + (1LL << 30)) >> 31; }

// One element of cd:fixed_softmax. Each thread sums its own row: there are few classes.
__device__ inline int fixed_softmax(const signed char* row, int count, int at, const int* powers) {
  int top = row[0], bits = 0;
  for (int i = 1; i < count; ++i) top = at_least<int>(top, row[i]);
  wide total = 0;
  for (int i = 0; i < count; ++i) total += shift_away(powers[top - row[i]], 12);
  for (total = at_least(total, 1LL); total >> bits;) ++bits;
  const wide divisor = total << (31 - bits);
  wide inverse = 1515870810 + high_product(divisor, -1010580540);  // 48/17 - 32/17 d
  for (int i = 0; i < 3; ++i)
    inverse += 4 * high_product(inverse, (1 << 29) - high_product(divisor, inverse));
  const wide share = high_product(min(2 * inverse, 2147483647), powers[top - row[at]]);
  return at_most(at_least(shift_away(share, bits + 3) - 128, -128LL), 127LL);
}

__device__ inline float softmax(const float* row, wide count, wide at, float beta) {
  float top = row[0], total = 0;
  for (wide i = 1; i < count; ++i) top = at_least(top, row[i]);
  for (wide i = 0; i < count; ++i) total += expf((row[i] - top) * beta);
  return expf((row[at] - top) * beta) / total;
}

__device__ inline int quantize(float steps, int zero_point, int low, int high) {
  return fmin(fmax(round((double)steps) + zero_point, (double)low), (double)high);
}
