"""The nodes of a loom graph, and their JSON form."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from codesign.ir.geometry import Range

_TAPESTRY = "http://tensortapestry.org/schemas/loom/2024-01/"
_NODES = f"{_TAPESTRY}node_types.jsd#/nodes/"

NOTE = f"{_NODES}Note"
SIGNATURE = f"{_TAPESTRY}tag_types.jsd#/tags/IPFSignature"
INDEX = f"{_TAPESTRY}tag_types.jsd#/tags/IPFIndex"
SEQUENCE_POINT = f"{_TAPESTRY}tag_types.jsd#/tags/IOSequencePoint"

# Our own tags. The number is their format version, and that of our nodes.
_OURS = "urn:codesign:loom:1:"
CONSTANT = f"{_OURS}Constant"
PORT = f"{_OURS}Port"
PLACEMENT = f"{_OURS}Placement"
TILING = f"{_OURS}Tiling"
ORDER = f"{_OURS}Order"
REDUCTION = f"{_OURS}Reduction"
FORMAT = f"{_OURS}Format"
DEFAULT = f"{_OURS}Default"
DATA_TAGS = (CONSTANT, DEFAULT)  # these name a file, and an array in it

# Our own nodes.
ABSTRACT_TENSOR = f"{_OURS}AbstractTensor"
ABSTRACT_OPERATION = f"{_OURS}AbstractOperation"
MACHINE = f"{_OURS}Machine"
UNIT = f"{_OURS}Unit"
MEMORY = f"{_OURS}Memory"
BUFFER = f"{_OURS}Buffer"


class Selection(NamedTuple):
    """A box of one tensor, in that tensor's own coordinates."""

    tensor: str
    range: Range


Selections: TypeAlias = Mapping[str, tuple[Selection, ...]]


@dataclass(frozen=True, kw_only=True)
class Node:
    TYPE: ClassVar[str]

    id: str
    label: str = ""
    tags: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.label or self.id

    @property
    def type(self) -> str:
        return self.TYPE

    def body(self) -> Any:
        return {}

    @cached_property
    def json(self) -> Mapping[str, Any]:
        """Kept, because the mappings of a front share most of their nodes."""
        return {
            "id": self.id,
            "type": self.type,
            **_filled(label=self.label),
            "body": self.body(),
            **_filled(tags=dict(sorted(self.tags.items()))),
        }


@dataclass(frozen=True, kw_only=True)
class Tensor(Node):
    TYPE = f"{_NODES}Tensor"

    dtype: str
    range: Range

    def body(self) -> dict[str, Any]:
        return {"dtype": self.dtype, "range": self.range.to_json()}


@dataclass(frozen=True, kw_only=True)
class Selecting(Node):
    """A node that reads and writes selections of tensors."""

    inputs: Selections = field(default_factory=dict)
    outputs: Selections = field(default_factory=dict)

    def sides(self) -> dict[str, Selections]:
        return {"inputs": self.inputs, "outputs": self.outputs}

    def reads(self) -> list[Selection]:
        return [selection for group in self.inputs.values() for selection in group]

    def writes(self) -> list[Selection]:
        return [selection for group in self.outputs.values() for selection in group]

    def body(self) -> dict[str, Any]:
        return _filled(
            **{side: _selections_json(selections) for side, selections in self.sides().items()}
        )


@dataclass(frozen=True, kw_only=True)
class Operation(Selecting):
    TYPE = f"{_NODES}Operation"

    kernel: str
    params: Mapping[str, Any] = field(default_factory=dict)

    def body(self) -> dict[str, Any]:
        params = dict(sorted(self.params.items()))
        return {"kernel": self.kernel, **_filled(params=params), **super().body()}


@dataclass(frozen=True, kw_only=True)
class Application(Selecting):
    """One shard of an operation."""

    TYPE = f"{_NODES}Application"

    operation: str

    def body(self) -> dict[str, Any]:
        return {"operationId": self.operation, **super().body()}


@dataclass(frozen=True, kw_only=True)
class Other(Node):
    """A node of any further type, whose body is as its dialect's schema has it."""

    uri: str
    content: Any

    @property
    def type(self) -> str:
        return self.uri

    def body(self) -> Any:
        return self.content


N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class LoomGraph:
    id: str | None
    nodes: Mapping[str, Node]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return self._all(Tensor)

    @cached_property
    def operations(self) -> dict[str, Operation]:
        return self._all(Operation)

    @cached_property
    def applications(self) -> dict[str, Application]:
        return self._all(Application)

    def of_type(self, uri: str) -> list[Node]:
        """By id."""
        return self._by_type.get(uri, [])

    @cached_property
    def _by_type(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for key in sorted(self.nodes):
            found.setdefault(self.nodes[key].type, []).append(self.nodes[key])
        return found

    def changed(self, added: Iterable[Node] = (), removed: Collection[str] = ()) -> "LoomGraph":
        """A node that is added takes the place of one with its id."""
        kept = {key: node for key, node in self.nodes.items() if key not in removed}
        return LoomGraph(self.id, kept | {node.id: node for node in added})

    def fresh_ids(self) -> Iterator[str]:
        return unused_ids(self.nodes)

    def _all(self, kind: type[N]) -> dict[str, N]:
        return {node.id: node for node in self.of_type(kind.TYPE) if isinstance(node, kind)}

    @classmethod
    def from_json(cls, document: Any) -> "LoomGraph":
        """The graph of a document that has passed the type and schema stages."""
        nodes = map(_node_from_json, document["nodes"])
        return cls(document.get("id"), {node.id: node for node in nodes})

    def to_json(self) -> dict[str, Any]:
        nodes = sorted(self.nodes.values(), key=lambda node: _written_order(node.id))
        return {**_filled(id=self.id), "nodes": [node.json for node in nodes]}


def numbered_id(number: int) -> str:
    """Ids that repeat from run to run, and sort in the order that they were made."""
    return f"00000000-0000-4000-8000-{number:012x}"


def unused_ids(taken: Container[str]) -> Iterator[str]:
    return (key for key in map(numbered_id, count(1)) if key not in taken)


def last_word(uri: str) -> str:
    return uri.replace(":", "/").rpartition("/")[2]


def _written_order(node_id: str) -> tuple[int, int]:
    raw = bytes.fromhex(node_id.replace("-", ""))
    return int.from_bytes(raw[:8], signed=True), int.from_bytes(raw[8:], signed=True)


def _filled(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _selections_json(selections: Selections) -> dict[str, Any]:
    return {
        name: [{"tensorId": member.tensor, "range": member.range.to_json()} for member in group]
        for name, group in sorted(selections.items())
    }


def _selections_from_json(data: Mapping[str, Any]) -> Selections:
    return {name: tuple(map(_selection_from_json, group)) for name, group in data.items()}


def _selection_from_json(data: Any) -> Selection:
    return Selection(data["tensorId"].lower(), Range.from_json(data["range"]))


def _node_from_json(data: Any) -> Node:
    body = data["body"]
    common = {
        "id": data["id"].lower(),
        "label": data.get("label", ""),
        "tags": data.get("tags", {}),
    }
    if data["type"] == Tensor.TYPE:
        return Tensor(dtype=body["dtype"], range=Range.from_json(body["range"]), **common)
    if data["type"] not in (Operation.TYPE, Application.TYPE):
        return Other(uri=data["type"], content=body, **common)
    common |= {side: _selections_from_json(body.get(side, {})) for side in ("inputs", "outputs")}
    if data["type"] == Application.TYPE:
        return Application(operation=body["operationId"].lower(), **common)
    return Operation(kernel=body["kernel"], params=body.get("params", {}), **common)
