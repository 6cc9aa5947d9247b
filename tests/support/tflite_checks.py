"""Running a one-operator TFLite model on LiteRT and on codesign, and comparing the two."""

import numpy as np

import codesign as cd
from tests.support.tflite_models import litert_tensors
from tests.support.tflite_operators import Case


def drawn(name, dtype, seed, path, **options):
    """Save a case, and return it with LiteRT's results. Its shapes are then declared too."""
    own = Case(np.random.default_rng(seed), name, dtype, **options)
    tensor = litert_tensors(own.save(path, *own.outputs), own.arrays)
    for index in (index for operator in own.graph.operators for index in operator.outputs):
        own.graph.tensors[index].shape = list(tensor(index).shape)
    own.save(path, *own.outputs)
    return own, list(map(tensor, own.outputs))


def assert_results(got, wanted):
    """Integers are equal, and floats close."""
    got = list(got.values()) if isinstance(got, dict) else [got]
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 1e-4 * (theirs.dtype.kind == "f")
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def inputs_of(own):
    return {f"t{index}": array for index, array in zip(own.graph.inputs, own.arrays, strict=True)}


def check_against_litert(name, dtype, seeds, path):
    for seed in seeds:
        own, wanted = drawn(name, dtype, seed, path)
        assert_results(cd.load(path).evaluate(inputs_of(own)), wanted)


# Every kind of atom, and a host so slow that it gets only what they cannot run.
_ATOMS = """
[[systolic]]
rows = 4
cols = 4
bits = [8, 16]
[[vector]]
lanes = 2
bits = 16
classify = 1
"""
_TARGET = """
[host]
mac_cycles = 1e4
element_cycles = 1e4
exp_cycles = 1e4
"""


def explored(name, dtype, seed, folder):
    """Return a case's fastest design, its inputs, and LiteRT's results."""
    own, wanted = drawn(name, dtype, seed, path := folder / "case.tflite", small=True)
    (atoms := folder / "atoms.toml").write_text(_ATOMS)
    (target := folder / "target.toml").write_text(_TARGET)
    front = cd.explore(path, atoms=atoms, target=target, quantize="none")
    return front.fastest(), inputs_of(own), wanted


def uses_host(design):
    return "host" in set(design.layers.get("unit", ()))
