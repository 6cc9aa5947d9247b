"""The shorthand that people type, written out in full.

Any string is an id, a type is named by its last word, `shape` stands for a range from the origin,
and an id alone, or a plain list of ids, stands for whole tensors.
"""

import re
import uuid
from collections.abc import Callable
from typing import Any

from codesign.base.errors import InputError
from codesign.ir import loom
from codesign.ir.kernels.registry import EXPORT, IMPORT, find_kernel
from codesign.ir.kernels.templated import IN_ORDER, OUT_ORDER, Templated
from codesign.ir.loom import Operation, Tensor
from codesign.ir.schemas import BODIES, TAGS, UUID

_IS_UUID = re.compile(UUID).fullmatch
_NODE_WORDS, _TAG_WORDS = ({loom.last_word(uri): uri for uri in each} for each in (BODIES, TAGS))
_SIDES = ("inputs", "outputs")


def has_uuids(document: Any) -> bool:
    return all(_IS_UUID(each["id"]) for each in (document, *document["nodes"]) if "id" in each)


class Longhand:
    """`document` has the same nodes in full. What is not shorthand is left for validation.

    `types` are URIs that are never taken for shorthand. With `abstract`, or where a shape is
    symbolic or missing, the nodes become abstract ones.
    """

    def __init__(self, short: Any, types: set[str], *, abstract: bool = False) -> None:
        self._types, self._ids = types, dict[str, str]()
        self._fresh = loom.unused_ids({node["id"].lower() for node in short["nodes"]})
        nodes = [self._renamed(node) for node in short["nodes"]]
        tensors = [n for n in nodes if n["type"] == Tensor.TYPE and isinstance(n["body"], dict)]
        shaped = [node for node in tensors if "range" not in node["body"]]
        # Where all else is in full, a tensor without a range is a slip, and no shorthand.
        in_full = all(node["type"] in types for node in short["nodes"])
        shaped = [] if in_full and not any("shape" in node["body"] for node in shaped) else shaped
        self._abstract = abstract or not all(_is_concrete(node["body"]) for node in shaped)
        self._abstract |= any(node["type"] == loom.ABSTRACT_TENSOR for node in nodes)
        for node in shaped:
            self._expand_tensor(node)
        self._ranges = {node["id"].lower(): node["body"].get("range") for node in tensors}
        for node in nodes:
            if node["type"] in BODIES and isinstance(node["body"], dict):
                self._expand_references(node)
        self.document = {**short, "nodes": nodes}
        if not _IS_UUID(short.get("id", loom.numbered_id(0))):
            self.document["id"] = str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(short["id"])))

    @property
    def as_typed(self) -> Callable[[str], str]:
        """What puts the ids that were typed back into a text."""
        typed = {new: old for old, new in self._ids.items()}
        return lambda text: re.sub(UUID[1:-1], lambda found: typed.get(found[0], found[0]), text)

    def _id(self, key: Any) -> Any:
        if not isinstance(key, str) or _IS_UUID(key):
            return key
        if key not in self._ids:
            self._ids[key] = next(self._fresh)
        return self._ids[key]

    def _uri(self, uri: str, words: dict[str, str]) -> str:
        return uri if uri in self._types else words.get(re.split("[/#]", uri)[-1], uri)

    def _renamed(self, short: Any) -> dict[str, Any]:
        node = {**short, "id": self._id(short["id"]), "type": self._uri(short["type"], _NODE_WORDS)}
        if node["id"] != short["id"]:
            node["label"] = short.get("label") or short["id"]
        if not self._types.issuperset(tags := short.get("tags", {})):
            node["tags"] = {self._uri(uri, _TAG_WORDS): value for uri, value in tags.items()}
        return node

    def _expand_tensor(self, node: dict[str, Any]) -> None:
        body = node["body"]
        if self._abstract:
            node["type"] = loom.ABSTRACT_TENSOR
        elif isinstance(shape := body.get("shape"), list):
            rest = {key: value for key, value in body.items() if key != "shape"}
            node["body"] = rest | {"range": {"start": [0] * len(shape), "end": shape}}

    def _expand_references(self, node: dict[str, Any]) -> None:
        body = node["body"] = dict(node["body"])
        for key in {"operationId", "memoryId"} & body.keys():
            body[key] = self._id(body[key])
        if self._abstract and node["type"] == Operation.TYPE:
            node["type"] = loom.ABSTRACT_OPERATION
        for side in _SIDES:
            if isinstance(given := body.get(side), list):
                given = _by_name(body, side, given)
            if isinstance(given, dict):
                body[side] = {name: self._group(group) for name, group in given.items()}

    def _group(self, group: Any) -> Any:
        group = [group] if isinstance(group, str) else group
        return list(map(self._selection, group)) if isinstance(group, list) else group

    def _selection(self, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(key := given.get("tensorId"), str):
            return given if _IS_UUID(key) else given | {"tensorId": self._id(key)}
        if not isinstance(given, str) or self._abstract:
            return self._id(given)
        whole = self._ranges.get(self._id(given).lower()) or {"start": [], "end": []}
        return {"tensorId": self._id(given), "range": whole}


def _is_concrete(body: dict[str, Any]) -> bool:
    """Or else so wrong that the plain schema has the better words for it."""
    if body.keys() - {"dtype", "shape"} or not isinstance(shape := body.get("shape", []), list):
        return True
    return len(body) == 2 and not any(isinstance(size, str) for size in shape)


def _by_name(body: dict[str, Any], side: str, given: list[Any]) -> dict[str, Any]:
    """By the kernel's own names, where those are known."""
    name, params = body.get("kernel"), body.get("params", {})
    fallback = {IN_ORDER if side == "inputs" else OUT_ORDER: given} if given else {}
    if given and name in (IMPORT, EXPORT):
        return {"tensor" if side == "inputs" else "result": given}
    try:
        usable = given and isinstance(name, str) and isinstance(params, dict)
        kernel = find_kernel(str(name), params) if usable else None
        if kernel is None:
            return fallback
        if side == "inputs":
            named = kernel.positional(len(given)).named_inputs(given)
        elif isinstance(kernel, Templated) and len(given) != len(kernel.wanted):
            return fallback
        else:
            named = kernel.named_outputs(given)
    except InputError:  # it is reported, with its place, when the operation is checked
        return fallback
    return {key: list(group) for key, group in named.items()}
