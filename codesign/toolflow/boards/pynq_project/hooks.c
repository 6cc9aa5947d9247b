/* The driver as a shared library for overlay.py, which gives it all four hooks. Made by codesign. */
#include <stddef.h>
#include <stdint.h>

/* Each takes an offset in the memory image, and a number of bytes. */
typedef void cache_hook(size_t offset, size_t bytes);

static cache_hook *flush_range, *invalidate_range;
static uint8_t *image;

#define ACCELERATOR_FLUSH(address, bytes) flush_range((address) - image, bytes)
#define ACCELERATOR_INVALIDATE(address, bytes) invalidate_range((address) - image, bytes)

#include "accelerator.c"

static accelerator_device attached;

void attach(uint32_t (*read_register)(void *, uint32_t), void (*write_register)(void *, uint32_t, uint32_t),
            cache_hook *flush, cache_hook *invalidate, uint8_t *memory, uint64_t bus_address) {
  const accelerator_device device = {read_register, write_register, NULL, memory, bus_address, ACCELERATOR_AMPLE_POLLS};
  attached = device, image = memory, flush_range = flush, invalidate_range = invalidate;
}

/* Returns NULL and the accelerator's cycles, or else what went wrong. */
const char *perform(int is_preload, uint64_t *cycles) {
  accelerator_counters counters;
  const accelerator_result result = (is_preload ? accelerator_preload : accelerator_run)(&attached, &counters);
  *cycles = counters.cycles;
  return result == ACCELERATOR_OK ? NULL : accelerator_explain(result);
}
