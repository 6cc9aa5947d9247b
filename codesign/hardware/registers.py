"""The register map."""

from enum import IntEnum, IntFlag


class Register(IntEnum):
    """Byte offsets on the control port."""

    CONTROL = 0x00
    STATUS = 0x04
    BASE_LOW = 0x08
    BASE_HIGH = 0x0C
    ENTRY = 0x10
    ENTRY_BYTES = 0x14
    CYCLES = 0x18
    STALLS = 0x1C
    BUS_STALLS = 0x20
    IDENTITY = 0x24


class Command(IntFlag):
    START = 1
    ABORT = 2


class Status(IntFlag):
    BUSY = 1
    DONE = 2
    BUS_ERROR = 4
    ILLEGAL_INSTRUCTION = 8
    ABORTED = 16


MEANINGS = {
    "CONTROL": "Write a command; it reads as 0",
    "STATUS": "How the last start went. Write `DONE` to lower `irq`",
    "BASE_LOW": "The address of the memory image, a multiple of the bus's width",
    "BASE_HIGH": "Its upper half",
    "ENTRY": "The offset in the image of a launch's first instructions",
    "ENTRY_BYTES": "Their length",
    "CYCLES": "The cycles of the last start",
    "STALLS": "Those of them in which no atom had an instruction to work on",
    "BUS_STALLS": "Those of them in which the bus refused an address or a word",
    "IDENTITY": "A constant that tells this hardware from others",
    "START": "Run from `ENTRY`, and clear the status and the counters",
    "ABORT": "Stop, once the bursts that are open have ended",
    "BUSY": "It is running",
    "DONE": "It has finished or stopped; this bit is `irq`",
    "BUS_ERROR": "It stopped because the bus answered SLVERR or DECERR",
    "ILLEGAL_INSTRUCTION": "It stopped at a wrong opcode, a count of 0, or an undefined value",
    "ABORTED": "It stopped on `ABORT`",
}
