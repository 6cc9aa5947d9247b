"""The C driver: its host operations against the reference, and its errors against fake hooks."""

import ctypes

import numpy as np
import pytest

import codesign as cd
from codesign.base.tools import run_tool
from codesign.hardware.registers import Command, Register, Status
from codesign.schedule.plan import Plan
from codesign.schedule.program import compile_program
from codesign.search.on_cpu import software_plan
from codesign.toolflow.bundle.driver import driver_files
from tests.support.kernel_cases import CASES, case

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-ffp-contract=off"]
READ = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_uint32)
WRITE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32)


class Device(ctypes.Structure):
    _fields_ = (
        ("read_register", READ),
        ("write_register", WRITE),
        ("context", ctypes.c_void_p),
        ("memory", ctypes.c_void_p),
        ("bus_address", ctypes.c_uint64),
        ("most_polls", ctypes.c_uint32),
    )


def compiled(plan, folder):
    program = compile_program(plan)
    for name, text in driver_files(plan, program, "test").items():
        (folder / name.removeprefix("driver/")).write_text(text)
    run_tool(["cc", *STRICT, "-fPIC", "-c", "accelerator.c"], cwd=folder)
    needed = run_tool(["nm", "-u", "accelerator.o"], cwd=folder)
    assert "alloc" not in needed and "printf" not in needed
    run_tool(["cc", "-shared", "accelerator.o", "-lm", "-o", "driver.so"], cwd=folder)
    library = ctypes.CDLL(str(folder / "driver.so"))
    library.accelerator_explain.restype = ctypes.c_char_p

    def run(device):
        return library.accelerator_explain(library.accelerator_run(ctypes.byref(device), None))

    return program, np.frombuffer(program.image.contents, np.uint8).copy(), run


def on_the_host(plan):
    """The same fused kernels, with none placed."""
    for operation in plan.mapping.graph.operations.values():
        operation.tags.clear()
    return Plan(plan.mapping, None)


@pytest.mark.parametrize("name", CASES)
def test_only_floats_need_math_h(name):
    plan = on_the_host(case(name)[1])
    source = driver_files(plan, compile_program(plan), "test")["driver/accelerator.c"]
    specs = (spec for step in plan.steps for spec in (*step.specs, *step.result_specs))
    assert ("math.h" in source) == any(spec.dtype.startswith("float") for spec in specs)


@pytest.mark.parametrize("name", CASES)
def test_host_operations_give_the_references_values(name, tmp_path):
    workload, plan, inputs = case(name)
    program, memory, run = compiled(on_the_host(plan), tmp_path)
    sample = {key: array[0] for key, array in inputs.items()}
    for key, (offset, spec) in program.inputs.items():
        memory[offset : offset + spec.bytes] = np.frombuffer(sample[key].tobytes(), np.uint8)
    assert run(Device(memory=memory.ctypes.data)) == b"done"
    for key, wanted in workload.named_outputs(workload.trace(sample)).items():
        offset, spec = program.outputs[key]
        got = memory[offset : offset + spec.bytes].view(wanted.dtype).reshape(wanted.shape)
        # IEEE 754 leaves the sign of a NaN open, and NumPy's differs from processor to processor.
        numbers = wanted == wanted
        assert got[numbers].tobytes() == wanted[numbers].tobytes()
        assert np.isnan(got[~numbers]).all()


def test_no_name_of_the_users_enters_the_source():
    graph, name = cd.Graph("*/ graph"), '*/ "\n#error'
    graph.output(f"{name} y", graph.relu(graph.input(name, (4,))))
    plan = software_plan(graph.workload())
    assert not any("#error" in t for t in driver_files(plan, compile_program(plan), "d").values())


def test_each_fault_is_reported(tmp_path):
    plan = cd.explore("example:vecmat32", max={"macs": 2}).fastest()._plan
    _, memory, run = compiled(plan, tmp_path)

    def outcome(before=0, after=Status.DONE, identity=plan.hardware.identity, address=0):
        registers, commands = {Register.IDENTITY: identity, Register.STATUS: before}, []
        registers[Register.CYCLES] = 1234

        def write(_, offset, value):
            if offset == Register.CONTROL:
                commands.append(value)
                registers[Register.STATUS] = after if value == Command.START else Status.ABORTED

        def read(_, offset):
            registers[Register.CYCLES] += bool(registers[Register.STATUS] & Status.BUSY)
            return int(registers.get(offset, 0))

        device = Device(READ(read), WRITE(write), None, memory.ctypes.data, address, 50)
        return run(device).decode(), commands

    assert outcome() == ("done", [Command.START])
    assert outcome(after=Status.BUSY)[1] == [Command.START, Command.ABORT]
    for fault, words in [
        ({"after": Status.DONE | Status.BUS_ERROR}, "bus answered with an error"),
        ({"after": Status.DONE | Status.ILLEGAL_INSTRUCTION}, "illegal instruction"),
        ({"after": Status.BUSY}, "did not finish"),
        ({"before": Status.BUSY}, "still running"),
        ({"identity": 7}, "not the one"),
        ({"address": 2}, "misaligned"),
        ({"address": 2**32 - 64}, "beyond the bus"),
    ]:
        assert words in outcome(**fault)[0]
