// The driver on the Verilated design, and an example of its two hooks. Made by codesign.
// Usage: simulate MEMORY INPUTS OUTPUTS [BUS_ADDRESS]
// INPUTS holds raw samples one after another, each its input tensors in order; OUTPUTS likewise.
#include <cstdio>
#include <cstdlib>

#include "Vsystem.h"
#include "Vsystem___024root.h"
#include "accelerator.h"

static void tick(Vsystem &chip) {
  chip.aclk = 1, chip.eval();
  chip.aclk = 0, chip.eval();
}

static uint32_t read_register(void *context, uint32_t offset) {
  Vsystem &chip = *static_cast<Vsystem *>(context);
  chip.s_axi_araddr = offset, chip.s_axi_arvalid = 1;
  do tick(chip); while (!chip.s_axi_rvalid);
  const uint32_t value = chip.s_axi_rdata;
  chip.s_axi_arvalid = 0;
  tick(chip);
  return value;
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
  Vsystem &chip = *static_cast<Vsystem *>(context);
  chip.s_axi_awaddr = offset, chip.s_axi_wdata = value, chip.s_axi_awvalid = chip.s_axi_wvalid = 1;
  do tick(chip); while (!chip.s_axi_bvalid);
  chip.s_axi_awvalid = chip.s_axi_wvalid = 0;
  tick(chip);
}

[[noreturn]] static void fail(const char *what, const char *why) {
  std::fprintf(stderr, "%s: %s\n", what, why);
  std::exit(1);
}

static FILE *open_file(const char *path, const char *mode) {
  FILE *file = std::fopen(path, mode);
  if (!file) fail(path, "cannot open it");
  return file;
}

int main(int count, char **words) {
  if (count < 4) fail("usage", "simulate MEMORY INPUTS OUTPUTS [BUS_ADDRESS]");
  Vsystem chip;
  chip.s_axi_wstrb = 15, chip.s_axi_bready = chip.s_axi_rready = 1;
  chip.aresetn = 0, tick(chip), tick(chip), chip.aresetn = 1;

  uint8_t *memory = reinterpret_cast<uint8_t *>(&chip.rootp->system__DOT__ram[0]);
  if (std::fread(memory, 1, ACCELERATOR_MEMORY_BYTES, open_file(words[1], "rb")) != ACCELERATOR_MEMORY_BYTES)
    fail(words[1], "it is too short");
  const uint64_t bus_address = count > 4 ? std::strtoull(words[4], nullptr, 0) : 0;
  const accelerator_device device = {read_register, write_register, &chip, memory, bus_address, ACCELERATOR_AMPLE_POLLS};

  if (const accelerator_result result = accelerator_preload(&device, nullptr))
    fail("accelerator", accelerator_explain(result));

  const struct { size_t offset, bytes; } inputs[] = {@INPUTS@}, outputs[] = {@OUTPUTS@};
  FILE *source = open_file(words[2], "rb"), *results = open_file(words[3], "wb");
  for (int next; (next = std::fgetc(source)) != EOF;) {
    std::ungetc(next, source);
    for (auto input : inputs)
      if (std::fread(memory + input.offset, 1, input.bytes, source) != input.bytes)
        fail(words[2], "it ends within a sample");
    accelerator_counters counters;
    if (const accelerator_result result = accelerator_run(&device, &counters))
      fail("accelerator", accelerator_explain(result));
    for (auto output : outputs) std::fwrite(memory + output.offset, 1, output.bytes, results);
    std::printf("%llu cycles, %llu stalls, %llu bus stalls\n", (unsigned long long)counters.cycles,
                (unsigned long long)counters.stalls, (unsigned long long)counters.bus_stalls);
  }
  if (std::fclose(results)) fail(words[3], "cannot write it");
}
