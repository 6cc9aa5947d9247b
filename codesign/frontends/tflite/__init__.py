"""TFLite models, bit-exact with LiteRT's reference kernels."""

from collections import defaultdict
from pathlib import Path

from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.frontends.tflite import elementwise, layers, layout
from codesign.frontends.tflite.flatbuffer import Model, read_model
from codesign.frontends.tflite.translator import Translator
from codesign.ir.workload import Workload

OPERATORS = layers.OPERATORS | elementwise.OPERATORS | layout.OPERATORS


def read_tflite(path: Path) -> Workload:
    model = read_model(path)
    _refuse_unsupported(model, path)
    if model.subgraphs > 1:
        notice(
            f"{path}: it has {model.subgraphs:,} subgraphs, as a model with several signatures "
            "does; only the first is read"
        )
    return Translator(model).workload(str(path), OPERATORS)


def _refuse_unsupported(model: Model, path: Path) -> None:
    positions = defaultdict(list)
    for position, operator in enumerate(model.operators):
        types = {model.tensors[index].dtype for index in operator.outputs}
        if operator.name not in OPERATORS:
            positions[operator.name].append(str(position))
        elif operator.name not in (*layout.OPERATORS, "QUANTIZE") and (
            odd := types - {"int8", "float32"}
        ):
            positions[f"{operator.name} of {min(odd)}"].append(str(position))
    if positions:
        listed = "".join(f"\n  {name} at {', '.join(found)}" for name, found in positions.items())
        raise InputError(
            f"{path}: unsupported operators, with their positions:{listed}\n"
            f"Supported: {', '.join(sorted(OPERATORS))}"
        )
