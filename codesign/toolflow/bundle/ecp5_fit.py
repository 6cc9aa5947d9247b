"""Whether a design fits the ECP5 part that its bundle's scripts place it on."""

from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.family import ECP5
from codesign.hardware.fpga.part_counts import Ram
from codesign.hardware.fpga.target import Target
from codesign.search.space import hardware_columns

_NAMES = {"luts": "LUTs", "ffs": "flip-flops", "dsps": "multipliers", "brams": "block RAMs"}


def image_blocks(hardware: Hardware, image_bytes: int) -> int:
    """Return the block RAMs that hold the memory image in the whole-chip top."""
    word = hardware.bus.bytes
    return int(ECP5.ram(Ram(8 * word, image_bytes // word, lane=8))[0].brams)


def misfit(hardware: Hardware, target: Target, more_blocks: int = 0) -> str:
    """Return a sentence on what an ECP5 target's part lacks, or "" if the hardware should fit.

    `more_blocks` are block RAMs that are needed beside the accelerator's own.
    """
    needed = hardware_columns(hardware, target)
    needed["brams"] += more_blocks
    short = [
        f"about {needed[resource]:,.0f} {_NAMES[resource]} of its {available:,.0f}"
        for resource, available in target.capacity.items()
        if needed[resource] > available
    ]
    what = "With its memory on chip, the design" if more_blocks else "The design"
    return f"{what} does not fit the {target.part}: it needs {' and '.join(short)}." * bool(short)
