"""Loom documents, as people type them."""

import json


def tensor(name, dtype=None, shape=None, start=None):
    body = {"dtype": dtype} if dtype else {}
    if start is not None:
        body["range"] = box(start, shape)
    elif shape is not None:
        body["shape"] = list(shape)
    return {"id": name, "type": "Tensor", "body": body}


def box(start, shape):
    return {"start": list(start), "end": [a + b for a, b in zip(start, shape, strict=True)]}


def part(name, start, shape):
    return {"tensorId": name, "range": box(start, shape)}


def operation(name, kernel, inputs, outputs, **params):
    body = {"kernel": kernel, "inputs": inputs, "outputs": outputs, "params": params}
    return {"id": name, "type": "Operation", "body": body}


def written(folder, *nodes, name="graph.json"):
    (path := folder / name).write_text(json.dumps({"nodes": nodes}))
    return path
