/* The driver of design @DESIGN@. C99; it allocates nothing. Made by codesign. */
#ifndef ACCELERATOR_H
#define ACCELERATOR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The memory image, and the bytes in it of each tensor: row-major, in program.json's order. */
@DEFINES@

/* If `memory` is cached, and the accelerator does not see that cache, do one of two things.

   1. Define these two macros when you compile accelerator.c, as with -D or -include:
        ACCELERATOR_FLUSH(address, bytes)       write the cache's changes in that range to memory
        ACCELERATOR_INVALIDATE(address, bytes)  drop that range from the cache
      The driver applies them only to the tensors that it exchanges with the accelerator, each of
      which has whole lines of ACCELERATOR_CACHE_LINE bytes to itself. `memory` must start such a
      line. Call accelerator_preload once memory.bin is in place: it flushes the whole image.

   2. Or do it in the hooks: flush all of `memory` before a write of ACCELERATOR_COMMAND_START to
      the control register, and invalidate all of it after a read of the status. The driver reads
      the status only while it waits for a start, so nothing that the host wrote is dropped. */

typedef struct {
  /* The two hooks. A write that starts the accelerator must follow all earlier writes to `memory`,
     and later reads of `memory` must follow the read of the status. */
  uint32_t (*read_register)(void *context, uint32_t offset);
  void (*write_register)(void *context, uint32_t offset, uint32_t value);
  void *context;
  uint8_t *memory;      /* holds memory.bin */
  uint64_t bus_address; /* of `memory`, as the accelerator sees it */
  uint32_t most_polls;  /* of the status in one start, before it is aborted; 0 for no limit */
} accelerator_device;

typedef struct {
  uint64_t cycles, stalls, bus_stalls; /* summed over the starts; see registers.md */
} accelerator_counters;

typedef enum {
  ACCELERATOR_OK,
  ACCELERATOR_BAD_MEMORY,
  ACCELERATOR_WRONG_HARDWARE,
  ACCELERATOR_BUSY,
  ACCELERATOR_BUS_ERROR,
  ACCELERATOR_ILLEGAL_INSTRUCTION,
  ACCELERATOR_TIMED_OUT
} accelerator_result;

/* Flushes the image with ACCELERATOR_FLUSH, and fills the scratchpads if weights are resident.
   Call it before the first sample, and again after a reset or another program. */
accelerator_result accelerator_preload(const accelerator_device *device, accelerator_counters *counters);

/* Computes the outputs in `memory` from the inputs in it. `counters` may be NULL. */
accelerator_result accelerator_run(const accelerator_device *device, accelerator_counters *counters);

const char *accelerator_explain(accelerator_result result);

#ifdef __cplusplus
}
#endif
#endif
