"""Runs samples on the accelerator of a PYNQ board, through the bundle's C driver.

accelerator = Accelerator()
outputs = accelerator.run(inputs)
"""

import ctypes
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pynq

if TYPE_CHECKING or __package__:
    from ..tensors import Tensors
else:
    from tensors import Tensors

HERE = Path(__file__).resolve().parent
REGISTERS, REGISTER_BYTES = 0x43C0_0000, 4096  # where block_design.tcl puts them
_CACHE_HOOK = CFUNCTYPE(None, c_size_t, c_size_t)


class Accelerator:
    """The design of this bundle, with its memory image in one contiguous, cached buffer.

    After `run`, `cycles` has the accelerator's own count for each sample.
    """

    def __init__(self) -> None:
        settings = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
        self._tensors, self._driver = Tensors(HERE.parent), compiled_driver()
        self.cycles: list[int] = []
        if settings["identity"] is not None:
            self._overlay = pynq.Overlay(str(HERE / "accelerator.bit"))
            # An overlay's divisors are for Vivado's PLL, which PYNQ may have set otherwise.
            pynq.Clocks.fclk0_mhz = settings["clock_mhz"]
            registers = pynq.MMIO(REGISTERS, REGISTER_BYTES)

        image = np.fromfile(HERE.parent / "memory.bin", np.uint8)
        self._memory = memory = pynq.allocate(image.shape, np.uint8, cacheable=True)
        memory[:] = image
        actions = (
            (CFUNCTYPE(c_uint32, c_void_p, c_uint32), lambda _, at: registers.read(at)),
            (
                CFUNCTYPE(None, c_void_p, c_uint32, c_uint32),
                lambda _, at, n: registers.write(at, n),
            ),
            (_CACHE_HOOK, lambda at, size: memory[at : at + size].flush()),
            (_CACHE_HOOK, lambda at, size: memory[at : at + size].invalidate()),
        )
        self._raised: list[BaseException] = []
        # They must live for as long as the driver may call them.
        self._hooks = [kind(partial(self._guarded, action)) for kind, action in actions]
        addresses = c_void_p(memory.ctypes.data), c_uint64(memory.device_address)
        self._driver.attach(*self._hooks, *addresses)
        self._perform(is_preload=True)

    def run(self, inputs: Any) -> Any:
        """Return the outputs for one sample or a stack of them, as `Tensors.run` says."""

        def write(offset: int, content: bytes) -> None:
            self._memory[offset : offset + len(content)] = np.frombuffer(content, np.uint8)

        self.cycles = []
        return self._tensors.run(
            inputs,
            write=write,
            compute=lambda: self.cycles.append(self._perform(is_preload=False)),
            read=lambda offset, size: self._memory[offset : offset + size].tobytes(),
        )

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Keep an exception for `_perform` to raise, since ctypes would only print it."""
        try:
            return action(*arguments)
        except BaseException as error:
            self._raised.append(error)
            return 0

    def _perform(self, *, is_preload: bool) -> int:
        cycles, self._raised = c_uint64(), []
        failure = self._driver.perform(is_preload, ctypes.byref(cycles))
        if self._raised:
            raise self._raised[0]
        if failure:
            raise RuntimeError(failure.decode())
        return cycles.value


def compiled_driver() -> ctypes.CDLL:
    """Return a copy of the driver of its own, so that two designs can be open at once."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "driver.so")
        options = ["-O2", "-ffp-contract=off", "-fPIC", "-shared", "-I../driver"]
        compiler = os.environ.get("CC") or "cc"
        subprocess.run([compiler, *options, "hooks.c", "-o", library, "-lm"], cwd=HERE, check=True)
        driver = ctypes.CDLL(str(library))
    driver.perform.restype = ctypes.c_char_p
    return driver
