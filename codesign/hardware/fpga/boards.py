"""The boards for which `build` writes a whole system: what about them no target can change."""

from typing import NamedTuple

LINE_BYTES = 32  # of the caches of a VexRiscv, and of a Cortex-A9


class Board(NamedTuple):
    name: str
    family: str
    part: str
    port_bytes: int  # of the memory's port
    memory_bytes: int
    is_litex: bool = False  # or else it runs PYNQ, and has none of the following
    row_bytes: int = 0  # of its DRAM, whose rows go to the banks in turn
    banks: int = 0
    clocks_mhz: tuple[int, ...] = ()  # those that its PLL can make, and that suit its DRAM


_MIB = 2**20
# Above 50 MHz, the ULX3S's SDRAM would need a longer CAS latency than LiteDRAM gives it. Below 75,
# the Arty's DDR3 would be under the 300 MHz that its DLL needs.
BOARDS = {
    "ulx3s": Board(
        "ulx3s", "ecp5", "LFE5U-85F-6BG381C", port_bytes=4, memory_bytes=32 * _MIB,
        is_litex=True, row_bytes=1024, banks=4, clocks_mhz=(25, 30, 35, 40, 45, 50),
    ),
    "arty": Board(
        "arty", "xc7", "xc7a100tcsg324-1", port_bytes=16, memory_bytes=256 * _MIB,
        is_litex=True, row_bytes=2048, banks=8, clocks_mhz=(75, 80, 100),
    ),
    "pynq": Board("pynq", "xc7", "xc7z020clg400-1", port_bytes=8, memory_bytes=512 * _MIB),
}  # fmt: skip
