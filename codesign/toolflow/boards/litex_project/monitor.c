/* The program in the ROM. It starts the DRAM, and then serves the serial port. Made by codesign.

   A request is a letter, an address, a number and the Adler-32 checksum of those nine bytes. Words
   are little-endian. Each answer ends with a checksum of its own.
     H  Hello. The answer is GREETING.
     W  Write the `number` bytes that follow. The answer is only the checksum of what the memory
        then holds, so it shows a fault of the DRAM as well as one of the line.
     R  Read `number` bytes.
     C  Call the program at the address with `number`, and answer with its report.
   A request that is damaged, or that stops for a quarter of a second, is forgotten. */
#include <generated/csr.h>
#include <generated/mem.h>
#include <liblitedram/sdram.h>

#include "monitor.h"

#define GREETING "codesign monitor 1"
#ifndef ACCELERATOR_BASE
#define ACCELERATOR_BASE 0
#endif

extern uint8_t data_in_rom[], data_first[], data_end[], bss_end[];

/* After a trap it stays silent until a reset, so that the client sees a hang and no false answer. */
__asm__(".section .start, \"ax\"\n"
        ".globl start\n"
        "start: la sp, stack_end\n"
        "  la t0, trap\n"
        "  csrw mtvec, t0\n"
        "  j main\n"
        "trap: j trap\n"
        ".text");

/* LiteDRAM's code tells of its progress, which would get in the way of the requests. */
int printf(const char *format, ...) { return 0; }
int puts(const char *text) { return 0; }
int putchar(int letter) { return 0; }

static uint64_t cycles(void) {
  timer0_uptime_latch_write(1);
  return timer0_uptime_cycles_read();
}

static uint32_t checksum(const uint8_t *bytes, uint32_t count) {
  const uint32_t prime = 65521;
  uint32_t low = 1, high = 0;
  while (count--) {
    if ((low += *bytes++) >= prime) low -= prime;
    if ((high += low) >= prime) high -= prime;
  }
  return high << 16 | low;
}

static int receive(uint8_t *bytes, uint32_t count) {
  while (count--) {
    /* A poll takes about ten cycles. */
    for (uint32_t polls = 0; uart_rxempty_read(); ++polls)
      if (polls > CONFIG_CLOCK_FREQUENCY / 40) return 0;
    *bytes++ = uart_rxtx_read();
    uart_ev_pending_write(1 << CSR_UART_EV_PENDING_RX_OFFSET); /* this takes it from the queue */
  }
  return 1;
}

static void send(const void *bytes, uint32_t count) {
  for (const uint8_t *next = bytes; count--; ++next) {
    while (uart_txfull_read()) continue;
    uart_rxtx_write(*next);
  }
}

static void send_checksum(const void *bytes, uint32_t count) {
  const uint32_t sum = checksum(bytes, count);
  send(&sum, sizeof sum);
}

static void answer(const void *bytes, uint32_t count) {
  send(bytes, count);
  send_checksum(bytes, count);
}

static void call(program *entry, uint32_t argument) {
  const services given = {cycles, (uint32_t *)ACCELERATOR_BASE, (uint8_t *)MAIN_RAM_BASE};
  report outcome = {0};
  __asm__ volatile("fence.i" ::: "memory"); /* another program may have been there before */
  entry(&given, argument, &outcome);
  answer(&outcome, sizeof outcome);
}

int main(void) {
  for (uint8_t *at = data_first; at < bss_end; ++at) *at = at < data_end ? data_in_rom[at - data_first] : 0;
  sdram_init();
  for (;;) {
    struct __attribute__((packed)) { uint8_t letter; uint32_t address, number, sum; } request;
    uint8_t *const bytes = &request.letter;
    if (!receive(bytes, sizeof request) || checksum(bytes, sizeof request - 4) != request.sum) continue;
    uint8_t *const place = (uint8_t *)request.address;
    if (request.letter == 'W' && !receive(place, request.number)) continue;
    drop_data_cache();
    switch (request.letter) {
      case 'H': answer(GREETING, sizeof GREETING - 1); break;
      case 'W': send_checksum(place, request.number); break;
      case 'R': answer(place, request.number); break;
      case 'C': call((program *)place, request.number); break;
    }
  }
}
