/* What the monitor gives to a program that it calls. Made by codesign. */
#include <stdint.h>

typedef struct {
  uint64_t (*cycles)(void); /* since the reset */
  volatile uint32_t *registers;
  uint8_t *memory;
} services;

/* The answer to a call, as client.py reads it. */
typedef struct {
  uint64_t result, system_cycles, convert_cycles, accelerator_cycles;
  char explanation[64];
} report;

typedef void program(const services *given, uint32_t argument, report *answer);

/* VexRiscv's own instruction. Its data cache is write-through, so dropping it loses nothing. */
static inline void drop_data_cache(void) { __asm__ volatile(".word 0x500F" ::: "memory"); }
