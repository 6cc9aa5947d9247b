// A bundle's Verilated system as a server. A request is a letter and two numbers, and memory is sent as raw bytes.
#include <cstdio>

#include "Vtop.h"
#include "Vtop___024root.h"

int main() {
  Vtop chip;
  const auto tick = [&] { chip.aclk = 1, chip.eval(), chip.aclk = 0, chip.eval(); };
  chip.s_axi_wstrb = 15, chip.s_axi_bready = chip.s_axi_rready = 1;
  chip.aresetn = 0, tick(), tick(), chip.aresetn = 1;
  char *const memory = reinterpret_cast<char *>(&chip.rootp->system__DOT__ram[0]);
  char request;
  for (unsigned at, number; std::scanf("%c %u %u;", &request, &at, &number) == 3; std::fflush(stdout)) {
    if (request == 'r') {
      chip.s_axi_araddr = at, chip.s_axi_arvalid = 1;
      do tick(); while (!chip.s_axi_rvalid);
      std::fwrite(&chip.s_axi_rdata, 4, 1, stdout);
      chip.s_axi_arvalid = 0;
    } else if (request == 'w') {
      chip.s_axi_awaddr = at, chip.s_axi_wdata = number, chip.s_axi_awvalid = chip.s_axi_wvalid = 1;
      do tick(); while (!chip.s_axi_bvalid);
      chip.s_axi_awvalid = chip.s_axi_wvalid = 0;
    } else if (request == 'R') {
      std::fwrite(memory + at, 1, number, stdout);
    } else if (std::fread(memory + at, 1, number, stdin) != number) {
      return 1;
    }
    for (int cycle = 0; cycle < 50; ++cycle) tick();  // Python is slow beside the accelerator
  }
}
