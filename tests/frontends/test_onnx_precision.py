"""ONNX's types that are computed in narrower ones, and its infinities, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import codesign as cd
from codesign.api.run import run_plan
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.functions import Cast
from codesign.search.on_cpu import software_plan
from tests.support.onnx_models import Model, onnxruntime_outputs

MOST, LEAST = np.int64(2**63 - 1), np.int64(-(2**63))
FLOATS = np.array([0.1, 1 / 3, 2049, 2051, -65519, 65520, 1e-7, -1e-9, -np.inf, np.inf], "f4")
INTEGERS = np.array([3, -7, 5, 11], np.int64)


def saved(tmp_path, build, x, dtype):
    model = Model()
    proto = model.proto(build(model, model.input("x", x.shape, x.dtype)))
    proto.graph.output[0].type.tensor_type.elem_type = dtype
    onnx.save(proto, path := tmp_path / "model.onnx")
    return path


def assert_agrees(path, x, backends=("numpy",)):
    workload, wanted = cd.load(path), onnxruntime_outputs(path, {"x": x[None]})[0]
    workload.save(path.with_suffix(".json"))
    plan = software_plan(cd.load(path.with_suffix(".json")))
    for backend in backends:
        np.testing.assert_array_equal(run_plan(plan, x, backend).outputs, wanted, strict=True)


def through_half(m, x):
    return m.op("Cast", m.op("Cast", x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)


FLOAT_CASES = {
    "cast": through_half,
    "cast like": lambda m, x: m.op("Cast", m.op("CastLike", x, np.float16(1)), to=1),
    "cast of a constant": lambda m, x: m.op("Min", x, through_half(m, m.constant(0.1))),
    "pad": lambda m, x: m.op("Pad", x, [1, 2], -np.inf),
    "pad above": lambda m, x: m.op("Pad", x, [1, 2], np.inf),
    "pad with the least": lambda m, x: m.op("Pad", x, [1, 2], np.finfo("f4").min),
    "pad with NaN": lambda m, x: m.op("Pad", x, [1, 2], np.nan),
    "clip to finite": lambda m, x: m.op("Clip", x, np.finfo("f4").min, np.finfo("f4").max),
    "open clip": lambda m, x: m.op("Clip", x, -np.inf, 6.0),
    "clip to infinity": lambda m, x: m.op("Clip", x, np.inf, np.inf),
}


@pytest.mark.parametrize("case", FLOAT_CASES)
def test_floats_round_and_overflow_as_in_onnxruntime(tmp_path, case):
    assert_agrees(saved(tmp_path, FLOAT_CASES[case], FLOATS, TensorProto.FLOAT), FLOATS)


@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
def test_compiled_code_rounds_and_pads_alike(tmp_path, backend):
    def build(m, x):
        return m.op("Concat", *(case(m, x) for case in FLOAT_CASES.values()), axis=0)

    assert_agrees(saved(tmp_path, build, FLOATS, TensorProto.FLOAT), FLOATS, [backend])


def constant(m, value):
    return m.op("Constant", value=numpy_helper.from_array(np.array(value)))


HARMLESS = {
    "slice": lambda m, x: m.op("Slice", x, [1], [MOST]),
    "backwards": lambda m, x: m.op("Slice", x, [-1], [LEAST], [0], [-1]),
    "moved end": lambda m, x: m.op(
        "Slice", x, [1], m.op("Cast", m.op("Unsqueeze", constant(m, MOST), [0]), to=7)
    ),
    "listed end": lambda m, x: m.op("Slice", x, [1], m.op("Constant", value_ints=[int(MOST)])),
    "shortened end": lambda m, x: m.op(
        "Slice", x, [0], m.op("Sub", m.op("Min", m.op("Shape", x), [MOST]), [1])
    ),
    "open clip": lambda m, x: m.op("Clip", x, np.int64(0), MOST),
    "open maximum": lambda m, x: m.op("Max", x, [LEAST]),
    "comparison": lambda m, x: m.op("Where", m.op("Less", x, [2**40]), x, [0]),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_the_extremes_of_int64_may_mean_no_limit(tmp_path, case, caplog):
    assert_agrees(saved(tmp_path, HARMLESS[case], INTEGERS, TensorProto.INT64), INTEGERS)
    assert not caplog.text


BEYOND = {
    "stored": lambda m, x: m.op("Add", x, [2**40]),
    "attribute": lambda m, x: m.op("Mod", x, constant(m, 2**40)),
    "listed": lambda m, x: m.op("Div", x, m.op("Constant", value_int=2**40)),
    "output": lambda m, x: m.op("Concat", x, [2**40], axis=0),
    "table": lambda m, x: m.op("Gather", [2**40] * 12, x),
    "binding bound": lambda m, x: m.op("Max", x, [2**40]),
    "product": lambda m, x: m.op("Min", x, m.op("Mul", [2**20], [2**20])),
    "power": lambda m, x: m.op("Min", x, m.op("Pow", [2], [40])),
    "from floats": lambda m, x: m.op("Add", x, m.op("Cast", [2.0**40], to=7)),
    "to floats": lambda m, x: m.op("Cast", m.op("Cast", [2**40], to=1), to=7),
    "to int32": lambda m, x: m.op("Cast", m.op("Cast", [2**40], to=6), to=7),
}


@pytest.mark.parametrize("case", BEYOND)
def test_a_value_beyond_32_bits_is_refused_where_it_matters(tmp_path, case):
    with pytest.raises(cd.InputError, match=r"model\.onnx: .* 1,099,511,627,776.* in 32 bits"):
        cd.load(saved(tmp_path, BEYOND[case], INTEGERS, TensorProto.INT64))


def test_int64_at_run_time_is_checked_on_the_way_in_and_gets_a_notice(tmp_path, caplog):
    path = saved(tmp_path, lambda m, x: m.op("Pow", x, [7]), INTEGERS, TensorProto.INT64)
    assert_agrees(path, INTEGERS)  # 11**7 is beyond what float32 holds exactly
    assert "would be wrong at node 0 (Pow" in caplog.text
    with pytest.raises(cd.InputError, match=r"'x' has 2,147,483,648 at \[2\]"):
        cd.load(path).evaluate(np.array([0, -(2**31), 2**31, 0]))


def test_int32_wraps_without_a_notice(tmp_path, caplog):
    x = np.array([2**20, 3], np.int32)
    assert_agrees(saved(tmp_path, lambda m, x: m.op("Mul", x, x), x, TensorProto.INT32), x)
    assert not caplog.text


def test_float64_gets_a_notice(tmp_path, caplog):
    cd.load(saved(tmp_path, lambda m, x: m.op("Cast", x, to=11), FLOATS, TensorProto.DOUBLE))
    assert "float64 is computed with the range and precision of float32" in caplog.text


def test_an_int64_input_that_is_never_narrowed_may_be_large():
    draft = Draft()
    draft.output("y", *draft.apply(Cast("float32"), [draft.input("x", Spec((1,), "int64"))]))
    assert draft.finish("cast").evaluate(np.array([2**40])).tolist() == [2.0**40]
