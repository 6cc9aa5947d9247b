"""Compiles the two programs of the SoC's processor, into build/.

Usage: python3 firmware.py monitor|driver

The monitor is in the ROM, and so in the bitstream; run soc.py first. It starts the DRAM and serves
the serial port. The driver is sent over that port with the memory image, so one bitstream runs any
workload that was mapped onto its accelerator.
"""

import argparse
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILER = "riscv64-unknown-elf-gcc"
REMEDY = (
    "run `apt install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf`, "
    "or name a GCC that has picolibc in RISCV_CC"
)

# Without the older specification, this GCC would link its 64-bit libraries.
FLAGS = [
    *("-march=rv32im", "-mabi=ilp32", "-misa-spec=2.2", "--specs=picolibc.specs", "-nostartfiles"),
    *("-ffunction-sections", "-Wl,--gc-sections,--no-warn-rwx-segments"),
]
# A target's host costs are fitted to the code that these give.
DRIVER_FLAGS = [
    *("-O2", "-ffp-contract=off"),
    *("-fno-schedule-insns", "-fno-tree-ter"),  # these would undo the kernels' own order
    "-fno-tree-loop-distribute-patterns",  # picolibc's memcpy goes a byte at a time
    "-fno-inline-functions-called-once",  # each kernel has all the registers to itself
    "-Werror=stack-usage=3072",  # the whole stack has 8 KiB
]


def find_compiler() -> str | None:
    return shutil.which(os.environ.get("RISCV_CC") or COMPILER)


def compiled(name: str, *arguments: str) -> bytes:
    """Compile and link build/NAME.elf, and return the bytes of build/NAME.bin."""
    if (compiler := find_compiler()) is None:
        sys.exit(f"no RISC-V compiler was found: {REMEDY}")
    (HERE / "build").mkdir(exist_ok=True)
    program, binary = f"build/{name}.elf", f"build/{name}.bin"
    link = [compiler, *FLAGS, f"-T{name}.ld", *arguments, "-o", program]
    subprocess.run(link, cwd=HERE, check=True)
    objcopy = subprocess.check_output([compiler, "-print-prog-name=objcopy"], text=True).strip()
    subprocess.run([objcopy, "-O", "binary", program, binary], cwd=HERE, check=True)
    return (HERE / binary).read_bytes()


def monitor() -> None:
    dram = (f"build/include/liblitedram/{name}.c" for name in ("sdram", "accessors"))
    options = "-Os", "-Ibuild/include", "-Lbuild/include", "-DSDRAM_TEST_DISABLE"
    rom = compiled("monitor", *options, "monitor.c", *dram)
    words = struct.iter_unpack("<I", rom + bytes(-len(rom) % 4))
    (HERE / "build" / "top_rom.init").write_text("".join(f"{word:08x}\n" for [word] in words))


def driver() -> None:
    settings = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
    first, end = settings["driver_address"], settings["memory_address"] + settings["memory_bytes"]
    place = f"-Wl,--defsym=FIRST={first},--defsym=END={end}"
    compiled("driver", *DRIVER_FLAGS, place, "-I../driver", "entry.c", "-lm")


if __name__ == "__main__":
    programs = {"monitor": monitor, "driver": driver}
    parser = argparse.ArgumentParser(description="Compile a program of the SoC's, into build/.")
    parser.add_argument("program", choices=programs)
    try:
        programs[parser.parse_args().program]()
    except subprocess.CalledProcessError as failure:
        sys.exit(failure.returncode)
