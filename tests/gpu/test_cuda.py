"""Three tiers: compiled by NVRTC, run on the CPU, and run on a GPU where there is one."""

import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import codesign as cd
from codesign.base.tools import run_tool
from codesign.gpu import devices, peak
from codesign.gpu.codegen import header
from codesign.search.on_cpu import software_plan
from codesign.software.launcher.cuda import NVRTC_OPTIONS
from tests.support.designs import assert_same, random_samples
from tests.support.gpu_cases import gpu_case, scheduled
from tests.support.kernel_cases import CASES, FUNCTIONS, case
from tests.support.schedules import (
    chain,
    float_layers,
    random_products,
    random_schedule,
    random_views,
)
from tests.support.sparse import KERNELS, kernel_case
from tests.support.stand_in import cupy as stand_in


def has_gpu():
    try:
        return bool(devices.find_gpu())
    except cd.ToolError:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="no GPU")
BACKENDS = ["cuda-emulated", pytest.param("cuda", marks=needs_gpu)]
QUICK = [0, 1, 20, 21, 28, "layers", "int16", "float32", *FUNCTIONS]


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


@pytest.mark.parametrize(
    "name",
    [
        "subnormals",
        "views 0",
        *(pytest.param(f"views {s}", marks=pytest.mark.slow) for s in range(1, 12)),
    ],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_views_and_subnormals(name, backend):
    schedule, inputs, outputs = gpu_case(name, backend)
    got = schedule.run(inputs)
    np.testing.assert_equal(got, outputs)
    assert np.float32(2**-140) * 2 > 0  # the emulator leaves this thread's floats as they were


def compiled(source, architecture):
    """The PTX, and what ptxas says."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"a.cu", 0, [], [])
    options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v", *NVRTC_OPTIONS]
    options.append("-ftz=true")  # as CuPy does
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
    "floats": (lambda: cube("float32"), ["fma.rn.ftz.f32", "cp.async"]),
    "chain": (chain, [r"ld.global[.\w]*\.v4\.[bfu]32", r"st.global\.v4"]),
    "bytes": (
        lambda: chain(dtype="int8"),
        [r"ld.global[.\w]*\.v4\.[bu]32", r"st.global\.v4\.[bu]32"],
    ),
    "views": (lambda: random_views(np.random.default_rng(0)), ["mma.sync", "cp.async"]),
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
        *(pytest.param(n, a, marks=pytest.mark.slow) for n in CASES for a in ("sm_80", "sm_90")),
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


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    return stand_in


def test_the_cupy_calls_fit_together(cupy):
    workload = cd.load("example:mlp")
    [x] = random_samples(np.random.default_rng(0), workload).stacked.values()
    schedule = cd.loops(workload)
    assert schedule.backend == "cuda"
    assert_same(schedule.run(x), workload.evaluate(x))

    placed = cupy.asarray(x)
    moved = cupy.log.uploads, cupy.log.downloads
    result = schedule.run(placed)
    assert (cupy.log.uploads, cupy.log.downloads) == moved
    assert_same(result.get(), workload.evaluate(x))

    plan = schedule._plan
    whole = dict.fromkeys(plan.inputs.values(), placed) | dict.fromkeys(
        plan.outputs.values(), result
    )
    before, result[...] = len(cupy.log.captures), 0
    schedule._batches.program(whole, len(x))
    assert len(cupy.log.captures) == before
    assert_same(result.get(), workload.evaluate(x))


def test_a_sparse_workload_reads_dense_gpu_arrays_in_place(cupy):
    rng = np.random.default_rng(0)
    A, x = (
        scipy.sparse.random_array((9, 7), density=0.4, dtype="float32", rng=rng),
        np.ones(7, "f4"),
    )
    schedule = cd.loops(cd.einsum("y(i) = A(i,j) * x(j)", {"A": A, "x": x}), "cuda")
    for given in (rng.random(7, np.float32), rng.random((2, 7), np.float32)):
        placed, downloads = cupy.asarray(given), cupy.log.downloads
        result = schedule.run({"x": placed})
        assert cupy.log.downloads == downloads
        np.testing.assert_allclose(result.get(), given @ A.T, rtol=1e-5)
    # What has another type or another format is converted on the host.
    given = {"A": cupy.asarray(2 * A.toarray()), "x": cupy.asarray(np.ones(7))}
    np.testing.assert_allclose(cupy.asnumpy(schedule.run(given)), 2 * A @ x, rtol=1e-5)


def test_a_driver_without_the_toolkit_is_not_chosen_and_says_what_it_lacks(cupy, monkeypatch):
    def get_function(self, name):
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    monkeypatch.setattr(cupy.RawModule, "get_function", get_function)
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
