/* The driver as a program for the monitor, with its hooks and a stopwatch. Made by codesign. */
#include "monitor.h"

static const services *system_services;
static uint64_t converting; /* the cycles in conversions, which a design's latency leaves out */
static uint32_t reading;    /* the cycles that it takes to read the clock */

/* A kernel then takes as long in a large driver as in the small ones that its costs come from. */
#define KERNEL_HELPER static inline __attribute__((always_inline))

/* Writes go straight through the cache, so nothing needs to be flushed. */
#define ACCELERATOR_INVALIDATE(address, bytes) drop_data_cache()
#define ACCELERATOR_CONVERT(call)                      \
  do {                                                 \
    converting -= system_services->cycles();           \
    call;                                              \
    converting += system_services->cycles() + reading; \
  } while (0)

#include "accelerator.c"

enum { PRELOAD, RUN };

static uint32_t read_register(void *registers, uint32_t offset) {
  return *(volatile uint32_t *)((char *)registers + offset);
}

static void write_register(void *registers, uint32_t offset, uint32_t value) {
  *(volatile uint32_t *)((char *)registers + offset) = value;
}

__attribute__((section(".entry"))) void entry(const services *given, uint32_t task, report *answer) {
  /* The accelerator's addresses count from the start of the DRAM, where the image is. */
  const accelerator_device device = {
      read_register, write_register, (void *)given->registers, given->memory, 0, ACCELERATOR_AMPLE_POLLS};
  accelerator_counters counters;
  system_services = given, converting = 0;
  given->cycles(); /* this brings the clock's code into the cache */
  const uint64_t before = given->cycles();
  reading = given->cycles() - before;

  const uint64_t began = given->cycles();
  answer->result = (task == RUN ? accelerator_run : accelerator_preload)(&device, &counters);
  answer->system_cycles = given->cycles() - began - reading - converting;
  answer->convert_cycles = converting;
  answer->accelerator_cycles = counters.cycles;
  const char *text = accelerator_explain(answer->result);
  for (unsigned at = 0; text[at] && at < sizeof answer->explanation; ++at) answer->explanation[at] = text[at];
}
