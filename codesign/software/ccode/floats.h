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
