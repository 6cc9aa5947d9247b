"""The JSON schemas of the bodies of nodes, and of tags."""

from typing import Any

from codesign.ir import loom
from codesign.ir.dtypes import MAX_RANK

MAX_NODES = 1_000_000

UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_TEXT = {"type": "string"}
_ID = {"type": "string", "pattern": UUID}
_TABLE = {"type": "object"}


def _record(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def _by_name(values: dict[str, Any]) -> dict[str, Any]:
    names = {"pattern": "^[a-zA-Z_][a-zA-Z0-9_]*$"}
    return {"type": "object", "propertyNames": names, "additionalProperties": values}


def _list(items: dict[str, Any], least: int = 0) -> dict[str, Any]:
    return {"type": "array", "items": items, **({"minItems": least} if least else {})}


def _per_axis(items: dict[str, Any]) -> dict[str, Any]:
    return _list(items) | {"maxItems": MAX_RANK}


def _count(least: int) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": 2**63 - 1}


_POINT = _per_axis(_count(-(2**63)))
_RANGE = _record({"start": _POINT, "end": _POINT})
_SELECTIONS = _by_name(_list(_record({"tensorId": _ID, "range": _RANGE}), 1))
_AFFINE_MAP = _record({"projection": _per_axis(_POINT), "offset": _POINT})
_PROJECTIONS = _by_name(_list(_record({"affineMap": _AFFINE_MAP, "shape": _POINT})))
_WHOLE_TENSORS = _by_name(_list(_ID, 1))
_SUMMED_AXIS = _list(_record({"input": _TEXT, "position": _count(0), "axis": _count(0)}), 1)

BODIES = {
    loom.Tensor.TYPE: _record({"dtype": _TEXT, "range": _RANGE}),
    loom.Operation.TYPE: _record(
        {"kernel": _TEXT}, params=_by_name({}), inputs=_SELECTIONS, outputs=_SELECTIONS
    ),
    loom.Application.TYPE: _record({"operationId": _ID}, inputs=_SELECTIONS, outputs=_SELECTIONS),
    loom.NOTE: _record({"message": _TEXT}),
    loom.ABSTRACT_TENSOR: _record(
        {}, dtype=_TEXT, shape=_per_axis(_count(0) | {"type": ["integer", "string"]})
    ),
    loom.ABSTRACT_OPERATION: _record(
        {"kernel": _TEXT}, params=_by_name({}), inputs=_WHOLE_TENSORS, outputs=_WHOLE_TENSORS
    ),
    loom.MACHINE: _record(
        {"generator": _count(1), "target": _TABLE},
        scratchpad=_TABLE,
        busBytes=_count(1),
        readsInFlight=_count(1),
        resident={"type": "boolean"},
        batch=_count(1),
    ),
    loom.UNIT: _record({"name": _TEXT, "position": _count(0)}, atom=_TABLE),
    loom.MEMORY: _record({"name": _TEXT, "banks": _count(1), "bankBytes": _count(1)}),
    loom.BUFFER: _record(
        {
            "memoryId": _ID,
            "bank": _count(0),
            "address": _count(0),
            "bytes": _count(1),
            "live": _record({"start": _count(0), "end": _count(1)}),
            "operationId": _ID,
            "holds": {"enum": ["result", "result bands", "result blocks", "operand blocks"]},
        },
        operand=_count(0),
    ),
}

TAGS = {
    loom.SIGNATURE: _record({"inputs": _PROJECTIONS, "outputs": _PROJECTIONS}),
    loom.INDEX: _RANGE,
    loom.SEQUENCE_POINT: _record({}),
    loom.CONSTANT: _record({"file": _TEXT, "key": _TEXT}),
    loom.DEFAULT: _record({"file": _TEXT, "key": _TEXT}),
    loom.FORMAT: _record(
        {"levels": _per_axis({"enum": ["dense", "compressed"]}), "axes": _per_axis(_count(0))}
    ),
    loom.PORT: _record(
        {"direction": {"enum": ["input", "output"]}, "name": _TEXT, "position": _count(0)}
    ),
    loom.REDUCTION: _record({"axes": _per_axis(_SUMMED_AXIS)}, once=_list(_TEXT), combine=_TEXT),
    loom.PLACEMENT: _record({"unit": _TEXT}, rewrites=_list(_TEXT)),
    loom.TILING: _record({"order": _TEXT, "sizes": _by_name(_count(0))}),
    loom.ORDER: _record({"step": _count(0)}),
}
