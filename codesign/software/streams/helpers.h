/* What streams call. Integer sums wrap, so they are done unsigned, where C defines that. */

/* `skip` is made from search.py. */
#define SKIP(crd, at, end, bound) skip(crd, sizeof *(crd), at, end, bound)

KERNEL_HELPER wide coordinate(const void* crd, int bytes, wide at) {
  return bytes == 2 ? ((const unsigned short*)crd)[at] : ((const int*)crd)[at];
}

/* Shell's sort, which needs no room. */
KERNEL_HELPER void sort_coordinates(int* list, wide count) {
  wide gap = 1;
  while (gap < count / 9) gap = 3 * gap + 1;
  for (; gap; gap /= 3)
    for (wide i = gap; i < count; ++i) {
      const int moved = list[i];
      wide j = i;
      for (; j >= gap && list[j - gap] > moved; j -= gap) list[j] = list[j - gap];
      list[j] = moved;
    }
}

KERNEL_HELPER unsigned wrapped_abs(unsigned x) { return (int)x < 0 ? 0u - x : x; }
KERNEL_HELPER unsigned wrapped_relu(unsigned x) { return (int)x < 0 ? 0 : x; }
KERNEL_HELPER float float_relu(float x) { return x < 0 ? 0 : x; }
