"""Writes the GPU's tests and benchmarks as a folder: `python -m reports.gpu_kit FOLDER [MODELS]`.

Writing it takes no GPU, and `python FOLDER/run.py` takes only NumPy and CuPy. MODELS has the MLPerf
Tiny models, without which those cases and the ResNet-8 benchmark are left out.
"""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np

import codesign as cd
from codesign.api.export import launcher_files
from codesign.base.files import write_files
from codesign.gpu.codegen import header
from codesign.gpu.devices import Emulator
from codesign.search.on_cpu import software_plan
from codesign.software.statements import operations
from reports.kernels import chain, cube
from tests.support.gpu_cases import CASES, gpu_case
from tests.support.sparse import KERNELS, kernel_case

HERE = Path(__file__).parent
SIZES = {"rows": 2**18, "cube": 4096, "batch": 4096, "rounds": 15}
MODELS = "autoencoder", "resnet8", "dscnn", "mobilenet"


def write_model(folder, schedule, **arrays):
    """Write a schedule's own files, and each list of `arrays` as an archive."""
    write_files({folder / name: content for name, content in schedule._files().items()})
    for name, own in arrays.items():
        np.savez_compressed(folder / name, *own)


def write_case(folder, name):
    schedule, inputs, outputs = gpu_case(name, "cuda-emulated")
    outputs = outputs.values() if isinstance(outputs, dict) else [outputs]
    write_model(folder, schedule, inputs=inputs.values(), outputs=outputs)


def write_launch(folder, name):
    """Write a sparse kernel's last launch, with its arrays as the emulator took and left them."""
    load, run = Emulator.load, Emulator.run

    def loading(device, source, kernels):
        write_files({folder / "kernels.cu": (header(emulated=False) + source).encode()})
        load(device, source, kernels)

    def running(device, calls):
        [call] = calls
        np.savez_compressed(folder / "before", *call.arrays)
        run(device, calls)
        np.savez_compressed(folder / "after", *call.arrays)
        launch = {key: value for key, value in call._asdict().items() if key != "arrays"}
        (folder / "launch.json").write_text(json.dumps(launch))

    case = kernel_case(name, 0.2, sizes=(150, 100, 20, 8))
    with patch.object(Emulator, "load", loading), patch.object(Emulator, "run", running):
        case.check(cd.loops(case.workload, "cuda-emulated").run())


def write_tflite(folder, model):
    x, y = (np.load(model.with_suffix(f".{name}.npy")) for name in "xy")
    write_model(folder, cd.loops(model, "cuda-emulated"), inputs=[x], outputs=[y])


def write_plain_operations(folder, model):
    """Write a model's operations one by one, as `plain_arrays.evaluator` takes them."""
    plan = software_plan(cd.load(model))
    fixed = list({t.id: 0 for op in operations(plan) for t in op.operands if t.fixed})
    rows = [
        {
            "kernel": op.kernel.NAME,
            "params": vars(op.kernel),
            "operands": [
                (fixed.index(t.id) if t.fixed else t.id, t.spec.shape) for t in op.operands
            ],
            "result": (op.result.id, op.result.spec.dtype),
        }
        for op in operations(plan)
    ]
    (folder / "operations.json").write_text(json.dumps(rows))
    np.savez_compressed(folder / "constants", *map(plan.mapping.folded.__getitem__, fixed))


def write_kit(folder, models=None, cases=CASES, sparse=KERNELS, tflite=MODELS, sizes=SIZES):
    write_files({folder / name: content for name, content in launcher_files().items()})
    shutil.copy(HERE / "gpu_checks.py", folder / "run.py")
    for name in ("plain_arrays.py", "timing.py"):
        shutil.copy(HERE / name, folder)
    (folder / "sizes.json").write_text(json.dumps(sizes))
    for name in cases:
        write_case(folder / "cases" / name, name)
    for name in sparse:
        write_launch(folder / "cases" / f"sparse {name}", name)
    graph, offsets = chain(sizes["rows"])
    write_model(folder / "benchmarks/chain", cd.loops(graph, "cuda-emulated"), offsets=[offsets])
    write_model(folder / "benchmarks/cube", cd.loops(cube(sizes["cube"], "int8"), "cuda-emulated"))
    if models:
        for name in tflite:
            write_tflite(folder / "cases" / name, models / f"{name}.tflite")
        write_tflite(folder / "benchmarks/resnet8", models / "resnet8.tflite")
        write_plain_operations(folder / "benchmarks/resnet8", models / "resnet8.tflite")


if __name__ == "__main__":
    write_kit(*map(Path, sys.argv[1:3]))
    print(f"On a machine with a GPU, NumPy and CuPy: python {Path(sys.argv[1], 'run.py')}")
