"""TFLite models, bit-exact with LiteRT's reference kernels."""

from collections import defaultdict
from pathlib import Path

from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.frontends.tflite import (
    activations,
    arithmetic,
    blocks,
    indexing,
    layers,
    layout,
    lstm,
    reductions,
    resize,
)
from codesign.frontends.tflite.flatbuffer import Model, read_model
from codesign.frontends.tflite.translator import Translations, Translator
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload

_GROUPS = activations, arithmetic, blocks, indexing, layers, layout, lstm, reductions, resize
OPERATORS: Translations = {name: how for group in _GROUPS for name, how in group.OPERATORS.items()}


def read_tflite(path: Path, dims: Dims, *, micro: bool = False) -> Workload:
    """Return the model in a file as a workload. With `micro` it rounds as TFLite Micro does."""
    model = read_model(path)
    _refuse_unsupported(model, path)
    if model.subgraphs > 1:
        notice(
            f"{path}: it has {model.subgraphs:,} subgraphs, as a model with several signatures "
            "does; only the first is read"
        )
    return Translator(model, str(path), micro=micro).workload(dims, OPERATORS)


def _refuse_unsupported(model: Model, path: Path) -> None:
    positions = defaultdict(list)
    for position, operator in enumerate(model.operators):
        if (how := OPERATORS.get(operator.name)) is None:
            positions[operator.name].append(str(position))
            continue
        for index in operator.inputs[how.subject :][:1]:
            if index >= 0 and (dtype := model.tensors[index].dtype) not in how.types:
                positions[f"{operator.name} of {dtype}"].append(str(position))
    if positions:
        listed = "".join(f"\n  {name} at {', '.join(found)}" for name, found in positions.items())
        raise InputError(
            f"{path}: unsupported operators, with their positions:{listed}\n"
            f"Supported: {', '.join(sorted(OPERATORS))}"
        )
