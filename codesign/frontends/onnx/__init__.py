"""ONNX models: float ones as they are, and quantised ones as integer graphs."""

from pathlib import Path

from codesign.frontends.onnx import (
    elementwise,
    layout,
    norms,
    products,
    quantized,
    reductions,
    resize,
    shapes,
    windows,
)
from codesign.frontends.onnx.model import read_model
from codesign.frontends.onnx.node import Translations
from codesign.frontends.onnx.translate import translate
from codesign.frontends.quantize.integers import with_own_scales
from codesign.frontends.quantize.simplify import simplified
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload

_GROUPS = elementwise, layout, norms, products, quantized, reductions, resize, shapes, windows
OPERATORS: Translations = {name: how for group in _GROUPS for name, how in group.OPERATORS.items()}


def read_onnx(path: Path, dims: Dims) -> Workload:
    return with_own_scales(simplified(translate(read_model(path), dims, OPERATORS)))
