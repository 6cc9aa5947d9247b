"""Stages that are fused into one epilogue wrap, round and clamp as they do one after another."""

from itertools import product
from typing import Any

import numpy as np
import z3

from codesign.hardware.describe import Stage, with_epilogue
from codesign.hardware.job import Epilogue, Job
from codesign.ir.dtypes import INTEGERS, Spec, limits
from codesign.ir.fixed_point import ROUNDINGS
from codesign.ir.kernels import arithmetic
from codesign.ir.kernels.arithmetic import Bias, Clamp, FineBias, Matmul, Relu, Requantize
from codesign.ir.kernels.fused import Fused
from codesign.toolflow.proofs.bits import Element
from codesign.toolflow.proofs.obligation import Refuted, prove, shadowed

_WORD = z3.BitVecSort(64)


def _rescale(values: Element, multiplier: Any, shift: Any, rounding: str) -> Element:
    """Any function of the value, for each way of rounding; the gateware's proofs say which."""
    return Element(z3.Function(f"rescale_{rounding}", _WORD, _WORD)(values.term), np.int64)


def fused_stages() -> None:
    total, bias = (Element(z3.BitVec(name, 64), np.int32) for name in ("total", "bias"))
    parameters = [Element(z3.BitVec(name, 64)) for name in ("zero", "low", "high")]
    zero, low, high = parameters
    own: Any = [None, Relu(), Clamp(low, high), Clamp(low), Clamp(high=high)]  # type: ignore[arg-type]
    scales = [None, *(Requantize(*each, zero) for each in product(INTEGERS, ROUNDINGS))]  # type: ignore[arg-type]
    for biased, scale, clamp in product((None, Bias(), FineBias()), scales, own):
        least, most = limits(dtype := scale.dtype if scale else "int32")
        chain = filter(None, (biased, scale, clamp))
        stages = [(stage, [0] * (len(stage.OPERANDS) - 1)) for stage in chain]
        plain = Job(Matmul(), 1, 1, 1, (), (), Epilogue("int32"))
        if (job := with_epilogue(plain, stages, (Spec((), "int32"),), Stage.BIAS)) is None:
            raise Refuted(f"no epilogue takes {[stage.NAME for stage, _ in stages]}")
        epilogue, operands = job.epilogue, [total, *[bias] * bool(biased), *[0, 0] * bool(scale)]
        given: Any = operands
        with shadowed([arithmetic], rescale=_rescale):
            apart: Any = Fused(tuple(s for s, _ in stages)).evaluate(*given)[0] if stages else total
        value: Any = FineBias().evaluate(given[0], 0 * given[0])[0] if epilogue.fine_bias else total
        value = (value if epilogue.bias is None else value + bias).astype(np.int64)
        value = value if epilogue.scale is None else _rescale(value, 0, 0, epilogue.rounding)
        fused = np.clip(value + epilogue.zero_point, epilogue.low, epilogue.high)
        valid = [z3.And(least <= each.term, each.term <= most) for each in parameters]
        words = f"{'+'.join(s.NAME for s, _ in stages)} to {dtype} is one epilogue"
        same = fused.astype(epilogue.dtype).term == apart.term
        prove([*valid, low.term <= high.term], {words: same})
