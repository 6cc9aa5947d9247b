"""PyTorch modules, read through PyTorch's own ONNX exporter."""

from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from codesign.base.errors import InputError, ToolError
from codesign.base.progress import progress
from codesign.frontends.onnx.translate import read_onnx
from codesign.ir.dims import Dims
from codesign.ir.workload import Workload


def from_torch(module: Any, example_inputs: Any) -> Workload:
    """Return what a `torch.nn.Module` computes in evaluation mode, as a workload.

    `example_inputs` is a tensor, a tuple of them, or a dict of keyword arguments. Only their shapes
    and types matter. The module is left as it was.
    """
    if not all(map(find_spec, ("torch", "onnxscript"))):
        raise ToolError(
            "from_torch needs torch and onnxscript; run `pip install 'codesign[torch]'`"
        )
    import torch

    if not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}")
    named = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    listed = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
    name, modes = type(module).__name__, {part: part.training for part in module.modules()}
    with TemporaryDirectory() as folder, progress(f"exporting {name} to ONNX"):
        path = Path(folder, "model.onnx")
        try:
            with redirect_stdout(StringIO()):  # the exporter narrates its steps
                arguments = () if named else tuple(listed)
                torch.onnx.export(module.eval(), arguments, path, kwargs=named, dynamo=True)
        except Exception as error:  # it runs the user's own code
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"{name}: PyTorch cannot export it: {cause}") from error
        finally:
            for part, was_training in modes.items():
                part.training = was_training
        return read_onnx(path, Dims(None), name)
