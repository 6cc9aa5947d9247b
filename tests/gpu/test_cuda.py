"""Three tiers: compiled by NVRTC, run on the CPU, and run on a GPU where there is one."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import codesign as cd
from codesign.api.run import run_plan, software_plan
from codesign.base.tools import run_tool
from codesign.ccode.elements import C_TYPES
from codesign.gpu import devices
from codesign.gpu.codegen import THREADS, generate
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.softmax import Softmax
from codesign.ir.kernels.windows import Conv, Pool
from tests.support.designs import (
    assert_same,
    random_samples,
)
from tests.support.kernel_cases import CASES, FUNCTIONS, case


def has_gpu():
    try:
        return bool(devices.find_gpu())
    except cd.ToolError:
        return False


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", ["cuda-emulated", "cuda"])
def test_kernels_give_the_reference(name, backend):
    if backend == "cuda" and not has_gpu():
        pytest.skip("no GPU")
    workload, plan, inputs = case(name)
    assert_same(run_plan(plan, inputs, backend).outputs, workload.evaluate(inputs))


@pytest.mark.parametrize("name", [0, 1, 20, 21, "layers", "int16", "float32", *FUNCTIONS])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_compiles_the_source_without_a_warning(name, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(
        generate(case(name)[1]).source.encode(), b"a.cu", 0, [], []
    )
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.rstrip(b"\0")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.parametrize("name", [3, 20, "layers", "int32", "functions of int32"])
def test_kernels_stay_in_bounds_and_have_no_undefined_arithmetic(tmp_path, name):
    _, plan, _ = case(name)
    program, main = generate(plan), ""
    for launch in program.launches:
        sizes = ", ".join(map(str, (*launch.grid(1), THREADS)))
        buffers = []
        for tensor in launch.tensors:
            spec = plan.mapping.spec(tensor)
            values = plan.mapping.folded.get(tensor, np.full(spec.shape, 127, spec.dtype))
            stored = values.view("u2") if spec.dtype == "float16" else values * 1
            listed = str(stored.ravel().tolist())[1:-1]
            buffers.append(f"{{new {C_TYPES[spec.dtype]}[{spec.size}]{{{listed}}}}}")
        main += f"{{ unsigned g[] = {{{sizes}}}; Pointer p[] = {{{', '.join(buffers)}}};"
        main += f" launch_{launch.name}(g, p); }}\n"
    main = f'#include <cstdio>\nint main() {{ {main} puts("clean"); }}'
    (tmp_path / "main.cpp").write_text(devices.emulation_source(program) + main)
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run_tool(
        [devices.find_compiler(), "-std=c++17", *checks, "main.cpp", "-o", "main"], cwd=tmp_path
    )
    assert run_tool([tmp_path / "main"], env={"ASAN_OPTIONS": "detect_leaks=0"}) == "clean\n"


def test_float_kernels_are_close_to_the_reference():
    draft, rng = Draft(), np.random.default_rng(0)
    x, w = (
        draft.input("x", Spec((2, 6, 5, 4), "float32")),
        draft.input("w", Spec((3, 2, 2, 6), "float32")),
    )
    [x] = draft.apply(Conv(groups=2, padding=(1, 1, 0, 1)), [x, w])
    [x] = draft.apply(Multiply(), [x, x])
    for mode in ("max", "average", "sum"):
        [x] = draft.apply(Pool(mode=mode, size=(2, 2), padding=(1, 0, 0, 1)), [x])
    draft.output("y", draft.apply(Softmax(0.01), [x])[0])
    workload = draft.finish("floats")
    inputs = random_samples(rng, workload).stacked
    got = run_plan(software_plan(workload), inputs, "cuda-emulated").outputs
    np.testing.assert_allclose(got, workload.evaluate(inputs), rtol=1e-4)


def test_the_cupy_calls_fit_together(monkeypatch):
    """A stand-in for CuPy, with the emulator beneath it. It shows nothing about a real GPU."""
    workload, plan, inputs = case(0)
    emulator = devices.Emulator(generate(plan))

    class DeviceArray(np.ndarray):
        def get(self):
            return np.array(self)

    def get_function(name):
        def launch(grid, block, arguments):
            assert block == (THREADS,) and all(isinstance(a, DeviceArray) for a in arguments)
            emulator.launch(name, grid, arguments)

        return launch

    cupy = SimpleNamespace(
        asarray=lambda array, order: np.array(array, order=order).view(DeviceArray),
        empty=lambda shape, dtype: np.empty(shape, dtype).view(DeviceArray),
        RawModule=lambda code, options: SimpleNamespace(get_function=get_function),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices, "find_gpu", lambda: "stand-in")
    assert_same(run_plan(plan, inputs, "cuda").outputs, workload.evaluate(inputs))


def test_without_cupy_cuda_says_how_to_get_it_and_auto_falls_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    plan = software_plan(cd.load("example:vecmat32"))
    with pytest.raises(cd.ToolError, match="install the `cuda` extra"):
        run_plan(plan, None, "cuda")
    assert run_plan(plan, None, "auto").backend == "numpy"
