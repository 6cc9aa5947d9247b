"""An ONNX file as its protobuf, with the nodes that its outputs need in an order that can run."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

from codesign.base.errors import InputError, ToolError
from codesign.base.files import read_bytes
from codesign.ir.schemas import MAX_NODES

OLDEST_OPSET = 7


class Model(NamedTuple):
    path: Path
    graph: Any
    opset: int
    nodes: dict[int, Any]  # by position in the file


def text(raw: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="replace")


def operator_name(node: Any) -> str:
    domain, name = text(node.domain), text(node.op_type)
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def read_model(path: Path) -> Model:
    content = read_bytes(path)
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise ToolError("reading ONNX needs the onnx package; run `pip install onnx`") from None
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        hint = "; it is a Git LFS pointer" * content.startswith(b"version https://git-lfs")
        raise InputError(f"{path}: not an ONNX model, or cut off or damaged{hint}") from error
    graph = model.graph
    if len(graph.node) + len(graph.initializer) + len(graph.input) > MAX_NODES:
        raise InputError(f"{path}: over the limit of {MAX_NODES:,} nodes and tensors")
    if not graph.output:
        raise InputError(f"{path}: not an ONNX model, or one whose graph has no output")
    versions = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    if not versions and any("." not in operator_name(node) for node in graph.node):
        raise InputError(f"{path}: it names no opset; it may be cut off")
    if (opset := max(versions, default=OLDEST_OPSET)) < OLDEST_OPSET:
        raise InputError(
            f"{path}: opset {opset} is older than {OLDEST_OPSET}; try onnx.version_converter"
        )
    return Model(path, graph, opset, _needed(path, list(graph.node), graph.output))


def _needed(path: Path, nodes: list[Any], outputs: Iterable[Any]) -> dict[int, Any]:
    writers = {
        name: position for position, node in enumerate(nodes) for name in node.output if name
    }
    before: dict[int, list[int]] = {}
    waiting = [writers[output.name] for output in outputs if output.name in writers]
    while waiting:
        if (position := waiting.pop()) not in before:
            before[position] = [writers[name] for name in nodes[position].input if name in writers]
            waiting += before[position]
    if all(other < position for position, others in before.items() for other in others):
        return {position: nodes[position] for position in sorted(before)}
    try:
        return {position: nodes[position] for position in TopologicalSorter(before).static_order()}
    except CycleError as error:
        raise InputError(f"{path}: node {error.args[1][0]} depends on its own result") from None
