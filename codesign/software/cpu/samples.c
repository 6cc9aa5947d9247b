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
