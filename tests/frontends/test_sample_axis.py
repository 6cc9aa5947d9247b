"""Samples that take the place of a model's first axis of size 1."""

import numpy as np
import pytest

import codesign as cd
from codesign.api.run import run_plan
from codesign.search.on_cpu import software_plan
from tests.support.onnx_models import Model
from tests.support.quantized import variant

SAMPLES = np.random.default_rng(0).normal(size=(5, 2, 8)).astype(np.float32)


@pytest.fixture
def workload(tmp_path):
    model = Model()
    y = model.dense(model.input("x", [1, 2, 8]), 8, 3)
    return cd.load(model.save(tmp_path / "model.onnx", y, model.op("Reshape", y, [6])))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_outputs_are_joined_as_the_inputs_were(workload, backend):
    kept, flat = workload.evaluate(SAMPLES[:, None]).values()
    assert (kept.shape, flat.shape) == ((5, 1, 2, 3), (5, 6))
    run = run_plan(software_plan(workload), SAMPLES, backend).outputs
    for outputs in (workload.evaluate(SAMPLES), run):
        for got, wanted in zip(outputs.values(), (kept[:, 0], flat), strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)
    assert [y.shape for y in workload.evaluate(SAMPLES[:1]).values()] == [(1, 2, 3), (6,)]


def test_either_form_calibrates_alike(workload):
    errors = [variant(workload, "int8", x).error for x in (SAMPLES, SAMPLES[:, None])]
    assert errors[0] == errors[1] and errors[0]["samples"] == 5


@pytest.mark.parametrize("shape", [(2, 8), (5, 8, 2), (0, 2, 8)])
def test_other_shapes_are_still_refused(workload, shape):
    with pytest.raises(cd.InputError, match=r"the input 'x' (must have the shape|has no samples)"):
        workload.evaluate(np.zeros(shape, np.float32))
