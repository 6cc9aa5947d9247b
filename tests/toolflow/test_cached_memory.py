"""The C driver behind a model of a write-back cache that the accelerator does not see."""

import ctypes
from functools import partial

import numpy as np
import pytest

import codesign as cd
from codesign.base.tools import run_tool
from codesign.hardware.registers import Command, Register, Status
from codesign.schedule.program import compile_program
from codesign.schedule.steps import HOST, Step, unit_of
from codesign.toolflow.bundle.driver import driver_files
from tests.support.designs import constant
from tests.toolflow.test_driver import READ, STRICT, WRITE, Device

LINE, BAD_MEMORY = 64, 1
RANGE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
MACROS = """
#include <stddef.h>
void (*flush_range)(void *, size_t), (*invalidate_range)(void *, size_t);
#define ACCELERATOR_FLUSH(address, bytes) flush_range(address, bytes)
#define ACCELERATOR_INVALIDATE(address, bytes) invalidate_range(address, bytes)
"""


class System:
    """The host sees `cached` and the accelerator sees `dram`. The cache holds every line, and
    evicts the dirty ones at the worst time: just after the accelerator has written.

    The accelerator is the reference. It checks that all it needs has reached `dram`.
    """

    def __init__(self, plan, program, hooks_keep_cache):
        self.plan, self.program, self.hooks_keep_cache = plan, program, hooks_keep_cache
        self.image = np.frombuffer(program.image.contents, np.uint8)
        size = -(-len(self.image) // LINE) * LINE
        room = np.zeros(size + LINE, np.uint8)
        self.cached = room[-room.ctypes.data % LINE :][:size]
        self.dram, self.clean = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        self.cached[: len(self.image)] = self.image
        phases = (phase for phase in plan.phases() if not isinstance(phase, Step))
        self.steps = dict(zip((start.entry for start in program.launches), phases, strict=True))
        self.registers = {Register.IDENTITY: plan.hardware.identity}
        self.values, self.lost, self.ranges = {}, [], []

    def flush(self, first, size):
        for at in range(first - first % LINE, first + size, LINE):
            line = slice(at, at + LINE)
            if (self.cached[line] != self.clean[line]).any():
                self.dram[line] = self.clean[line] = self.cached[line]

    def invalidate(self, first, size):
        lines = slice(first - first % LINE, -(-(first + size) // LINE) * LINE)
        self.cached[lines] = self.clean[lines] = self.dram[lines]

    def by_range(self, action):
        def call(address, size):
            self.ranges.append((address - self.cached.ctypes.data, size))
            action(*self.ranges[-1])

        return RANGE(call)

    def read(self, _, offset):
        if offset == Register.STATUS and self.hooks_keep_cache:
            self.invalidate(0, len(self.dram))
        return int(self.registers.get(offset, 0))

    def write(self, _, offset, value):
        self.registers[offset] = value
        if (offset, value) == (Register.CONTROL, Command.START):
            if self.hooks_keep_cache:
                self.flush(0, len(self.dram))
            self.run(self.registers[Register.ENTRY], self.registers[Register.ENTRY_BYTES])
            self.flush(0, len(self.dram))
            self.registers[Register.STATUS] = Status.DONE

    def run(self, entry, entry_bytes):
        if (self.dram[entry:][:entry_bytes] != self.image[entry:][:entry_bytes]).any():
            self.lost.append("the program")
        image = self.program.image
        for step in self.steps.get(entry, ()):
            for tensor in filter(image.has, (*step.operands, *step.results)):
                value = np.frombuffer(self.values[tensor].tobytes(), np.uint8)
                place = self.dram[image.tensor(tensor) :][: len(value)]
                if tensor in step.results:
                    place[:] = value
                elif (place != value).any():
                    self.lost.append(tensor)


@pytest.fixture(scope="module", params=[False, True], ids=["streamed", "resident"])
def plan(request, libraries):
    """The host works before, between and after two starts, on tensors that end within a line."""
    rng, graph = np.random.default_rng(0), cd.Graph()
    negated = partial(graph.apply, "cd:unary", function="negate")
    x = negated(graph.input("x", (9, 30)))
    y = graph.requantize(x @ constant(graph, rng, (30, 21)), 0.002)
    z = graph.requantize(negated(y) @ constant(graph, rng, (21, 27)), 0.004)
    graph.output("z", z)
    graph.output("t", negated(z))
    plan = cd.explore(graph, atoms=libraries.one, resident=request.param).fastest()._placed
    assert [unit_of(step) == HOST for step in plan.steps] == [True, False, True, False, True]
    return plan


def run_samples(plan, folder, way):
    """Return the system, whose `lost` names what did not get through its cache."""
    program = compile_program(plan)
    assert bool(program.preload) == plan.resident
    for name, text in driver_files(plan, program, "test").items():
        (folder / name.removeprefix("driver/")).write_text(text)
    (folder / "cache.h").write_text(MACROS if way == "macros" else "")
    options = ["-include", "cache.h", "-fPIC", "-shared", "-o", "driver.so"]
    run_tool(["cc", *STRICT, *options, "accelerator.c", "-lm"], cwd=folder)
    driver, system = ctypes.CDLL(str(folder / "driver.so")), System(plan, program, way == "hooks")
    calls = {
        "flush": system.by_range(system.flush),
        "invalidate": system.by_range(system.invalidate),
    }
    for name, call in calls.items() if way == "macros" else ():
        pointer = ctypes.c_void_p.in_dll(driver, f"{name}_range")
        pointer.value = ctypes.cast(call, ctypes.c_void_p).value
    device = Device(READ(system.read), WRITE(system.write), None, system.cached.ctypes.data, 0, 9)

    assert driver.accelerator_preload(ctypes.byref(device), None) == 0
    for x in np.random.default_rng(1).integers(-128, 128, (3, 9, 30), np.int8):
        system.values = plan.mapping.trace({"x": x})
        system.cached[program.inputs["x"].offset :][: x.size] = x.view(np.uint8).ravel()
        assert driver.accelerator_run(ctypes.byref(device), None) == 0
        for name, (offset, spec) in program.outputs.items():
            output = system.cached[offset:][: spec.bytes]
            if output.tobytes() != system.values[plan.outputs[name]].tobytes():
                system.lost.append(name)
            output += 1  # as a caller may work on a result in place

    if way == "macros":
        device.memory += 4
        assert driver.accelerator_run(ctypes.byref(device), None) == BAD_MEMORY
    return system


def test_hooks_that_follow_the_headers_advice_lose_nothing(plan, tmp_path):
    assert run_samples(plan, tmp_path, "hooks").lost == []


def test_the_macros_lose_nothing_and_touch_only_whole_lines_of_tensors(plan, tmp_path):
    system = run_samples(plan, tmp_path, "macros")
    assert system.lost == []
    whole, *tensors = system.ranges
    assert whole == (0, len(system.image))
    assert {size for _, size in tensors} == {192, 256, 320}
    assert not any(first % LINE for first, _ in tensors)


def test_the_model_loses_data_if_nothing_keeps_the_cache(plan, tmp_path):
    assert "the program" in run_samples(plan, tmp_path, "neither").lost
