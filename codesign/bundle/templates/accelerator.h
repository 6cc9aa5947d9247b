/* The driver of design @DESIGN@. C99; it allocates nothing. Made by codesign. */
#ifndef ACCELERATOR_H
#define ACCELERATOR_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The memory image, and the bytes in it of each tensor: row-major, in program.json's order. */
@DEFINES@

typedef struct {
  /* The two hooks. A write that starts the accelerator must follow all earlier writes to `memory`,
     and later reads of `memory` must follow the read of the status: if `memory` is cached, flush
     it in the one and invalidate it in the other. */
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

/* Fills the scratchpads of a design with resident weights; for any other it does nothing.
   Call it before the first sample, and again after a reset or another program. */
accelerator_result accelerator_preload(const accelerator_device *device, accelerator_counters *counters);

/* Computes the outputs in `memory` from the inputs in it. `counters` may be NULL. */
accelerator_result accelerator_run(const accelerator_device *device, accelerator_counters *counters);

const char *accelerator_explain(accelerator_result result);

#ifdef __cplusplus
}
#endif
#endif
