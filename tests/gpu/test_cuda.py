"""Three tiers: compiled by NVRTC, run on the CPU, and run on a GPU where there is one."""

import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import codesign as cd
from codesign.api.backends import open_backend
from codesign.api.loops import schedule_of
from codesign.base.tools import run_tool
from codesign.gpu import devices, peak
from codesign.gpu.codegen import header
from codesign.search.on_cpu import software_plan
from tests.support.designs import assert_same, random_samples
from tests.support.kernel_cases import CASES, FUNCTIONS, case
from tests.support.schedules import chain, float_layers, random_products, random_schedule
from tests.support.sparse import KERNELS, kernel_case


def has_gpu():
    try:
        return bool(devices.find_gpu())
    except cd.ToolError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="no GPU")
BACKENDS = ["cuda-emulated", pytest.param("cuda", marks=needs_gpu)]
QUICK = [0, 1, 20, 21, 28, "layers", "int16", "float32", *FUNCTIONS]


def scheduled(plan, backend, *, tensor_cores=True):
    schedule = schedule_of(plan, open_backend(backend, None))
    own = schedule._backend
    choices = ((n.statement, own.usual(n.statement) | {"mma": 0}) for n in schedule._nests)
    return schedule if tensor_cores else schedule._with([own.nest(*pair, 1) for pair in choices])


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_kernels_give_the_reference(name, backend):
    workload, plan, inputs = case(name)
    assert_same(scheduled(plan, backend).run(inputs), workload.evaluate(inputs))


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 20))]
)
@pytest.mark.parametrize(("tensor_cores", "instruction"), [(True, "mma<"), (False, "dp4a<")])
@pytest.mark.parametrize("backend", BACKENDS)
def test_products_of_every_sort(backend, tensor_cores, instruction, seed):
    rng = np.random.default_rng(seed)
    inputs = random_samples(rng, workload := random_products(rng, 8), 3).stacked
    schedule = scheduled(software_plan(workload), backend, tensor_cores=tensor_cores)
    assert instruction in schedule.source.removeprefix(header(emulated=False))
    assert_same(schedule.run(inputs), workload.evaluate(inputs))


def compiled(source, architecture):
    """The PTX, and what ptxas says."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"a.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *devices.NVRTC_OPTIONS]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), [each.encode() for each in options])
    nvrtc.nvrtcGetProgramLog(program, log := bytes(nvrtc.nvrtcGetProgramLogSize(program)[1]))
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS and b"warning" not in log, log.decode()
    nvrtc.nvrtcGetPTX(program, ptx := bytes(nvrtc.nvrtcGetPTXSize(program)[1]))
    return ptx.decode(), log.decode()


@pytest.mark.parametrize("name", ["sddmm", "spgemm", "mttkrp"])
def test_streams_compile_with_no_spills(name):
    source = cd.loops(kernel_case(name, 0.2).workload, "cuda").source
    for architecture in ("sm_80", "sm_90"):
        assert_no_spills(compiled(source, architecture)[1])


@needs_gpu
@pytest.mark.parametrize("name", KERNELS)
def test_streams_on_a_gpu(name):
    for density in (0, 0.2):
        streamed = kernel_case(name, density, sizes=(300, 200, 20, 8))
        streamed.check(cd.loops(streamed.workload, "cuda").run())


def cube(dtype, **zero_points):
    graph = cd.Graph()
    graph.output(
        "y", graph.matmul(*(graph.input(n, (4096, 4096), dtype) for n in "xw"), **zero_points)
    )
    return graph.workload()


KINDS = {
    "mma": (
        lambda: cube("int8", x_zero_point=3, w_zero_point=-2),
        ["mma.sync", "cp.async", "ldmatrix"],
    ),
    "dp4a": (lambda: cube("uint8", x_zero_point=128), ["dp4a.u32.u32", "cp.async"]),
    "floats": (lambda: cube("float32"), ["fma.rn.f32", "cp.async"]),
    "chain": (chain, [r"ld.global[.\w]*\.v4\.[bfu]32", r"st.global\.v4"]),
    "bytes": (
        lambda: chain(dtype="int8"),
        [r"ld.global[.\w]*\.v4\.[bu]32", r"st.global\.v4\.[bu]32"],
    ),
    "convnet": (lambda: cd.load("example:convnet"), ["mma.sync"]),
}


def assert_no_spills(log):
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvrtc_gives_the_intended_instructions_and_no_spills(kind, architecture):
    make, instructions = KINDS[kind]
    schedule = scheduled(software_plan(make()), "cuda", tensor_cores=kind != "dp4a")
    ptx, log = compiled(schedule.source, architecture)
    assert [each for each in instructions if not re.search(each, ptx)] == []
    assert_no_spills(log)
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}, log


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("functions of float32", "sm_80"),
        *(pytest.param(n, a, marks=pytest.mark.slow) for n in QUICK for a in ("sm_80", "sm_90")),
    ],
)
def test_nvrtc_compiles_every_kernel_without_spills(name, architecture):
    assert_no_spills(compiled(scheduled(case(name)[1], "cuda").source, architecture)[1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["autoencoder", "resnet8", "dscnn", "mobilenet"])
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_real_models_compile_without_spills(shared_data, name, architecture):
    assert_no_spills(
        compiled(cd.loops(shared_data / "tflite" / f"{name}.tflite", "cuda").source, architecture)[
            1
        ]
    )


def test_older_gpus_and_the_peak_kernels_compile():
    older = scheduled(software_plan(cd.load("example:mlp")), "cuda", tensor_cores=False)
    assert "cp.async" not in compiled(older.source + peak.SOURCE, "sm_75")[0]
    assert "mma.sync" in compiled(header(emulated=False) + peak.SOURCE, "sm_80")[0]


class Recorder(devices.Emulator):
    """Writes a program that makes the same launches, each array in an allocation of its own."""

    main = ""

    def load(self, source, kernels):
        self.source, self.kernels = source, kernels

    def run(self, launches):
        for kernel, blocks, threads, arrays, number in launches:
            given = (f"{{(long long)memset(malloc({a.nbytes}), 7, {a.nbytes})}}" for a in arrays)
            self.main += f"{{ Argument all[] = {{{', '.join(given)}, {{{number}}}}};\n"
            self.main += f"launch_{kernel}({blocks}, {threads}, all); }}\n"


def sanitised(schedule, folder, monkeypatch, checks="address", damage=lambda source: source):
    recorder = Recorder()
    monkeypatch.setattr(schedule._backend, "device", lambda: recorder)
    schedule.run(random_samples(np.random.default_rng(0), schedule._plan.mapping).stacked)
    source = devices.emulation_source(damage(recorder.source), recorder.kernels)
    (folder / "main.cpp").write_text(f"{source}int main() {{ {recorder.main} }}")
    flags = [*devices.EMULATION_FLAGS, f"-fsanitize={checks}", "-fno-sanitize-recover=all"]
    run_tool([devices.find_compiler(), *flags, "main.cpp", "-o", "main"], cwd=folder)
    return subprocess.run(
        [folder / "main"], env={"ASAN_OPTIONS": "detect_leaks=0"}, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 16))]
)
def test_kernels_stay_in_bounds_and_aligned(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    plan = case(seed)[1] if seed % 4 == 3 else software_plan(random_products(rng))
    schedule = random_schedule(
        rng, scheduled(plan, "cuda-emulated", tensor_cores=seed % 2), 9 * (seed > 1)
    )
    done = sanitised(schedule, tmp_path, monkeypatch, "address,alignment,bounds")
    assert done.returncode == 0, done.stderr[:3000]


def test_the_sanitiser_sees_a_missing_guard(tmp_path, monkeypatch):
    schedule = cd.loops("example:vecmat32", "cuda-emulated")
    done = sanitised(
        schedule, tmp_path, monkeypatch, damage=lambda s: s.replace("rows - mo", "rows + 1 - mo")
    )
    assert "AddressSanitizer: heap-buffer-overflow" in done.stderr


@pytest.mark.parametrize("dropped", ["await_copies();", "__syncthreads();"])
def test_the_emulator_sees_a_missing_wait(monkeypatch, dropped):
    graph, load = cd.Graph(), devices.Emulator.load
    graph.output("y", graph.input("x", (64, 256)) @ graph.input("w", (256, 64)))
    monkeypatch.setattr(
        devices.Emulator, "load", lambda self, text, k: load(self, text.replace(dropped, ""), k)
    )
    assert not np.array_equal(cd.loops(graph, "cuda-emulated").run(), graph.workload().evaluate())


class DeviceArray(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def get(self):
        return np.array(self)

    def __dlpack_device__(self):
        return 2, 0


@pytest.fixture
def stand_in(monkeypatch):
    """For CuPy, with the emulator beneath it. It shows nothing about a real GPU."""
    emulator, captures, log = devices.Emulator(), [], SimpleNamespace(launched=0, copied=0)
    load = devices.Gpu.load

    def loading(self, source, kernels):
        emulator.load(source, kernels)
        load(self, source, kernels)

    def get_function(name):
        def launch(grid, block, arguments):
            *arrays, number = arguments
            assert (
                all(isinstance(each, DeviceArray) for each in arrays) and type(number) is np.int64
            )
            captures[-1].append(devices.KernelCall(name, *grid, *block, arrays, int(number)))

        return launch

    def end_capture():
        launches = captures[-1]
        return SimpleNamespace(launch=lambda stream: emulator.run(launches))

    def asarray(array, order):
        log.copied += not isinstance(array, DeviceArray)
        return (
            array
            if isinstance(array, DeviceArray)
            else np.array(array, order=order).view(DeviceArray)
        )

    stream = SimpleNamespace(begin_capture=lambda: captures.append([]), end_capture=end_capture)
    cupy = SimpleNamespace(
        asarray=asarray,
        from_dlpack=lambda array: array,
        empty=lambda shape, dtype: np.empty(shape, dtype).view(DeviceArray),
        RawModule=lambda code, options: SimpleNamespace(get_function=get_function),
        cuda=SimpleNamespace(
            Stream=lambda non_blocking: nullcontext(stream),
            get_current_stream=lambda: None,
            Device=lambda: SimpleNamespace(id=0),
            runtime=SimpleNamespace(
                getDeviceProperties=lambda _: {"name": b"stand-in", "major": 8}
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices.Gpu, "load", loading)
    return captures, log


def test_the_cupy_calls_fit_together(stand_in):
    (captures, log), workload = stand_in, cd.load("example:mlp")
    [x] = random_samples(np.random.default_rng(0), workload).stacked.values()
    schedule = cd.loops(workload)
    assert schedule.backend == "cuda"
    assert_same(schedule.run(x), workload.evaluate(x))

    copied = log.copied
    result = schedule.run(x.view(DeviceArray))
    assert isinstance(result, DeviceArray) and log.copied == copied
    assert_same(result.get(), workload.evaluate(x))

    program, plan = schedule._compiled[0], schedule._plan
    whole = dict.fromkeys(plan.inputs.values(), x.view(DeviceArray)) | dict.fromkeys(
        plan.outputs.values(), result
    )
    before, result[...] = len(captures), 0
    program(whole, len(x))
    assert len(captures) == before
    assert_same(result.get(), workload.evaluate(x))


def test_a_driver_without_the_toolkit_is_not_chosen_and_says_what_it_lacks(stand_in):
    def get_function(name):  # CuPy compiles only once a kernel is asked for
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    sys.modules["cupy"].RawModule = lambda code, options: SimpleNamespace(get_function=get_function)
    assert cd.loops("example:vecmat32").backend == "cpu"
    with pytest.raises(cd.ToolError, match=r"found stand-in, .*libnvrtc.*CUDA toolkit"):
        cd.loops("example:vecmat32", "cuda").run()


@needs_gpu
def test_device_arrays_pass_in_and_out():
    import cupy

    workload = chain()
    inputs = random_samples(np.random.default_rng(0), workload).stacked
    schedule = cd.loops(workload, "cuda")
    for _ in range(3):
        result = schedule.run({name: cupy.asarray(array) for name, array in inputs.items()})
        assert isinstance(result, cupy.ndarray)
        assert_same(result.get(), workload.evaluate(inputs))
    floats = float_layers()
    np.testing.assert_allclose(cd.loops(floats, "cuda").run(), floats.evaluate(), rtol=2e-4)


def test_without_cupy_cuda_says_how_to_get_it_but_shows_its_source(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    schedule = cd.loops("example:vecmat32", "cuda")
    assert "__global__" in schedule.source
    with pytest.raises(cd.ToolError, match="install the `cuda` extra"):
        schedule.run()
