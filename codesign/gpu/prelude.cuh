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
