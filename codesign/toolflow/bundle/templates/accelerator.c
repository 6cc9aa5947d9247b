/* The driver of design @DESIGN@. Made by codesign.
   It needs a little-endian host, a 32-bit int, and `>>` that keeps the sign. */
#include "accelerator.h"

/* A range is safe to invalidate only if it starts a cache line. */
#if ACCELERATOR_STARTS && (defined(ACCELERATOR_FLUSH) || defined(ACCELERATOR_INVALIDATE))
#define HOST_ALIGNMENT ACCELERATOR_CACHE_LINE
#else
#define HOST_ALIGNMENT sizeof(int)
#endif
#ifndef ACCELERATOR_FLUSH
#define ACCELERATOR_FLUSH(address, bytes) ((void)0)
#endif
#ifndef ACCELERATOR_INVALIDATE
#define ACCELERATOR_INVALIDATE(address, bytes) ((void)0)
#endif
/* It wraps each conversion of an input or an output, so that a caller can time those apart. */
#ifndef ACCELERATOR_CONVERT
#define ACCELERATOR_CONVERT(call) call
#endif

@PRELUDE@@HOST_OPERATIONS@
#if ACCELERATOR_STARTS
static accelerator_result await_idle(const accelerator_device *device, uint32_t *status) {
  for (uint32_t polls = 0; !device->most_polls || polls < device->most_polls; ++polls) {
    *status = device->read_register(device->context, ACCELERATOR_REGISTER_STATUS);
    if (!(*status & ACCELERATOR_STATUS_BUSY)) return ACCELERATOR_OK;
  }
  return ACCELERATOR_TIMED_OUT;
}

static accelerator_result prepare(const accelerator_device *device) {
  void *const context = device->context;
  if (device->read_register(context, ACCELERATOR_REGISTER_IDENTITY) != ACCELERATOR_IDENTITY)
    return ACCELERATOR_WRONG_HARDWARE;
  /* A read of the status may invalidate inputs that are not flushed yet, so ask the cycle counter
     instead: it moves only while the accelerator is busy. */
  const uint32_t cycles = device->read_register(context, ACCELERATOR_REGISTER_CYCLES);
  if (device->read_register(context, ACCELERATOR_REGISTER_CYCLES) != cycles) return ACCELERATOR_BUSY;
  if (device->bus_address % ACCELERATOR_ALIGNMENT ||
      device->bus_address > ACCELERATOR_LAST_ADDRESS - (ACCELERATOR_MEMORY_BYTES - 1))
    return ACCELERATOR_BAD_MEMORY;
  device->write_register(context, ACCELERATOR_REGISTER_BASE_LOW, (uint32_t)device->bus_address);
  device->write_register(context, ACCELERATOR_REGISTER_BASE_HIGH, (uint32_t)(device->bus_address >> 32));
  return ACCELERATOR_OK;
}

static accelerator_result start(const accelerator_device *device, accelerator_counters *counters,
                                uint32_t entry, uint32_t entry_bytes) {
  void *const context = device->context;
  uint32_t status = 0;
  device->write_register(context, ACCELERATOR_REGISTER_ENTRY, entry);
  device->write_register(context, ACCELERATOR_REGISTER_ENTRY_BYTES, entry_bytes);
  device->write_register(context, ACCELERATOR_REGISTER_CONTROL, ACCELERATOR_COMMAND_START);
  const accelerator_result waited = await_idle(device, &status);
  if (waited != ACCELERATOR_OK) {
    device->write_register(context, ACCELERATOR_REGISTER_CONTROL, ACCELERATOR_COMMAND_ABORT);
    await_idle(device, &status);
  }
  device->write_register(context, ACCELERATOR_REGISTER_STATUS, ACCELERATOR_STATUS_DONE);
  if (counters) {
    counters->cycles += device->read_register(context, ACCELERATOR_REGISTER_CYCLES);
    counters->stalls += device->read_register(context, ACCELERATOR_REGISTER_STALLS);
    counters->bus_stalls += device->read_register(context, ACCELERATOR_REGISTER_BUS_STALLS);
  }
  if (status & ACCELERATOR_STATUS_BUS_ERROR) return ACCELERATOR_BUS_ERROR;
  if (status & ACCELERATOR_STATUS_ILLEGAL_INSTRUCTION) return ACCELERATOR_ILLEGAL_INSTRUCTION;
  return status & ACCELERATOR_STATUS_ABORTED ? ACCELERATOR_TIMED_OUT : waited;
}
#endif

accelerator_result accelerator_preload(const accelerator_device *device, accelerator_counters *counters) {
  if (counters) counters->cycles = counters->stalls = counters->bus_stalls = 0;
#if ACCELERATOR_STARTS
  if (device->memory) {
    ACCELERATOR_FLUSH(device->memory, ACCELERATOR_MEMORY_BYTES);
  }
#endif
#ifdef ACCELERATOR_PRELOAD
  const accelerator_result result = prepare(device);
  return result != ACCELERATOR_OK ? result : start(device, counters, ACCELERATOR_PRELOAD, ACCELERATOR_PRELOAD_BYTES);
#else
  (void)device;
  return ACCELERATOR_OK;
#endif
}

accelerator_result accelerator_run(const accelerator_device *device, accelerator_counters *counters) {
  uint8_t *const memory = device->memory;
  accelerator_result result = ACCELERATOR_OK;
  if (counters) counters->cycles = counters->stalls = counters->bus_stalls = 0;
  if (!memory || (uintptr_t)memory % HOST_ALIGNMENT) return ACCELERATOR_BAD_MEMORY;
#if ACCELERATOR_STARTS
  if ((result = prepare(device)) != ACCELERATOR_OK) return result;
#endif
@PHASES@
  return result;
}

const char *accelerator_explain(accelerator_result result) {
  switch (result) {
    case ACCELERATOR_OK: return "done";
    case ACCELERATOR_BAD_MEMORY: return "the memory is missing, misaligned or beyond the bus";
    case ACCELERATOR_WRONG_HARDWARE: return "the hardware is not the one that this program is for";
    case ACCELERATOR_BUSY: return "the accelerator is still running";
    case ACCELERATOR_BUS_ERROR: return "the memory bus answered with an error";
    case ACCELERATOR_ILLEGAL_INSTRUCTION: return "illegal instruction; is memory.bin in memory?";
    case ACCELERATOR_TIMED_OUT: return "the accelerator did not finish, and was aborted";
  }
  return "unknown result";
}
