// The simulated SoC, with its serial port on standard input and output.
// Usage: simulation MOST_CYCLES
// It ends with its input, or with status 1 once the port has been silent for MOST_CYCLES.
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "Vtop.h"

int main(int, char **words) {
  const unsigned long long most_cycles = std::strtoull(words[1], nullptr, 10);
  const auto soc = std::make_unique<Vtop>();
  const auto tick = [&] { soc->clock = 1, soc->eval(), soc->clock = 0, soc->eval(); };
  soc->reset = 1, soc->serial_source_ready = 1;
  for (int cycle = 0; cycle < 8; ++cycle) tick();
  soc->reset = 0;

  // A byte takes a few cycles to show in the port's status, and until then none is missing.
  const unsigned long long in_transit = 8;
  for (unsigned long long silent = 0; silent < most_cycles; ++silent) {
    soc->serial_sink_valid = soc->starved && silent > in_transit;
    if (soc->serial_sink_valid) {
      std::fflush(stdout);
      const int next = std::getchar();
      if (next == EOF) return 0;
      soc->serial_sink_data = next, silent = 0;
    }
    if (soc->serial_source_valid) std::putchar(soc->serial_source_data), silent = 0;
    tick();
  }
  return 1;
}
