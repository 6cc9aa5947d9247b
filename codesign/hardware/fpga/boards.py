"""The boards for which `build` writes a whole system: what about them no target can change."""

from typing import NamedTuple

LINE_BYTES = 32  # of the caches of a VexRiscv, and of a Cortex-A9


class Board(NamedTuple):
    name: str
    part: str
    port_bytes: int  # of the memory's port
    memory_bytes: int
    is_litex: bool  # or else it runs PYNQ
    row_bytes: int = 0  # of a LiteX board's DRAM, whose rows go to its banks in turn
    banks: int = 0


_MIB = 2**20
BOARDS = {
    board.name: board
    for board in (
        Board("ulx3s", "LFE5U-85F-6BG381C", 4, 32 * _MIB, is_litex=True, row_bytes=1024, banks=4),
        Board("arty", "xc7a100tcsg324-1", 16, 256 * _MIB, is_litex=True, row_bytes=2048, banks=8),
        Board("pynq", "xc7z020clg400-1", 8, 512 * _MIB, is_litex=False),
    )
}
