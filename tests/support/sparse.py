"""Random index notation with its tensors, and what it means in dense NumPy."""

from typing import NamedTuple

import numpy as np

import codesign as cd
from codesign.ir.sparse.convert import densified

INDICES = "ijkl"
_FUNCTIONS = {
    "abs": abs,
    "relu": lambda x: np.maximum(x, 0),
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}

# By name: the expression, the tensors that are compressed, and the same for np.einsum.
KERNELS = {
    "spmv": ("y(i) = A(i,j) * x(j)", "A", lambda A, x: A @ x),
    "spmm": ("Y(i,k) = A(i,j) * B(j,k)", "A", lambda A, B: A @ B),
    "sddmm": ("Y(i,j) = S(i,j) * A(i,k) * B(k,j)", "S", lambda S, A, B: S * (A @ B)),
    "add": ("Y(i,j) = A(i,j) + B(i,j)", "AB", lambda A, B: A + B),
    "product": ("Y(i,j) = A(i,j) * B(i,j)", "AB", lambda A, B: A * B),
    "spgemm": ("Y(i,k) = A(i,j) * B(j,k)", "AB", lambda A, B: A @ B),
    "mttkrp": (
        "Y(i,l) = T(i,j,k) * B(j,l) * C(k,l)",
        "T",
        lambda T, B, C: np.einsum("ijk,jl,kl->il", T, B, C),
    ),
}


class Case(NamedTuple):
    workload: cd.Workload
    wanted: np.ndarray

    def check(self, got):
        got, real = densified(got), self.wanted.dtype.kind == "f"
        assert got.dtype == ("float32" if real else "int32")
        if real:
            scale = abs(self.wanted).max() + 1
            np.testing.assert_allclose(
                got, self.wanted, atol=1e-4 * scale, err_msg=self.workload.name
            )
        else:
            np.testing.assert_array_equal(got, self.wanted.astype(np.int32), self.workload.name)


def values(rng, shape, dtype, density=1.0):
    """With some rows that are empty."""
    if dtype == "float32":
        array = rng.uniform(-1, 1, shape)
    else:
        array = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    if density < 1:
        rows = rng.random((shape[0], *[1] * (len(shape) - 1))) < 0.8
        array = array * rows * (rng.random(shape) < density)
    return np.asarray(array, dtype)


def wide(array):
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def kernel_case(name, density, dtype="int8", sizes=(23, 17, 9, 5), seed=0, formats=None):
    from codesign.ir.sparse.notation import parse
    from codesign.ir.sparse.terms import accesses

    (expression, compressed, meaning), rng = KERNELS[name], np.random.default_rng(seed)
    tensors = {
        each.tensor: values(
            rng,
            [sizes[INDICES.index(index)] for index in each.indices],
            dtype,
            density if each.tensor in compressed else 1,
        )
        for each in accesses(parse(expression).body)
    }
    usual = {key: "csr" if tensors[key].ndim == 2 else "csf" for key in compressed}
    workload = cd.einsum(expression, tensors, usual | (formats or {}))
    return Case(workload, meaning(**{key: wide(array) for key, array in tensors.items()}))


def random_case(seed, *, real=False, longest=7):
    """A term is its text, its free indices, and its value with an axis for every index."""
    rng = np.random.default_rng(seed)
    sizes = dict(zip(INDICES, rng.integers(1, longest + 1, 4).tolist(), strict=True))
    tensors, formats, summed = {}, {}, set()

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def format_for(rank):
        if rank == 2 and rng.random() < 0.6:
            return pick(["csr", "csc", "dcsr", "dcsc"])
        return "".join(pick("dcc") for _ in range(rank))

    def access(scope):
        rank = min(pick([0, 1, 1, 2, 2, 2, 2, 3]), len(scope))
        indices = [str(i) for i in rng.choice(list(scope), rank, replace=rng.random() < 0.1)]
        name, compressed = f"T{len(tensors)}", bool(rank) and rng.random() < 0.65
        dtype = "float32" if real else pick(["int8", "int8", "uint8", "int16", "int32"])
        density = pick([0, 0.15, 0.4, 0.4, 0.9]) if compressed else 1
        tensors[name] = values(rng, [sizes[index] for index in indices], dtype, density)
        formats[name] = format_for(rank) if compressed else "dense"
        grid = np.indices(list(sizes.values()), sparse=True)
        value = wide(tensors[name])[tuple(grid[INDICES.index(index)] for index in indices)]
        return f"{name}({','.join(indices)})", set(indices), value

    def total(index, text, free, value):
        if index not in free:
            return text, free, value
        shape = [sizes[i] if i in free else 1 for i in INDICES]
        value = np.broadcast_to(value, shape).sum(INDICES.index(index), keepdims=True)
        return f"sum({index}, {text})", free - {index}, value

    def term(scope, depth):
        kind = (
            pick(["product"] * 3 + ["add"] * 2 + ["sum"] * 3 + ["map", "number"]) if depth else ""
        )
        if kind == "sum" and (spare := [i for i in INDICES if i not in {*scope, *summed}]):
            summed.add(index := spare[0])
            return total(index, *term(scope + index, depth if depth > 1 else 0))
        if kind == "map":
            function = pick(list(_FUNCTIONS)[: 5 if real else 2])
            text, free, value = term(scope, depth - 1)
            value = value if real else np.asarray(value).astype(np.int32).astype(np.int64)
            return f"{function}({text})", free, _FUNCTIONS[function](value)
        if kind == "number":
            (text, free, value), mark = term(scope, depth - 1), pick("*+")
            return f"(3 {mark} {text})", free, 3 * value if mark == "*" else 3 + value
        if not kind or kind == "sum":
            return access(scope)
        (left, one, a), (right, other, b) = term(scope, depth - 1), term(scope, rng.integers(depth))
        mark = "*" if kind == "product" else pick("+-")
        return f"({left} {mark} {right})", one | other, {"*": a * b, "+": a + b, "-": a - b}[mark]

    with np.errstate(over="ignore"):
        text, free, value = term(INDICES[: pick([0, 1, 1, 2, 2, 2, 3])], pick([1, 2, 2, 3]))
    kept = [str(index) for index in rng.permutation(sorted(free))]
    value = np.broadcast_to(value, [sizes[i] if i in free else 1 for i in INDICES])
    wanted = np.einsum(f"{INDICES}->{''.join(kept)}", value)
    if kept and rng.random() < 0.7:
        formats["Y"] = format_for(len(kept))
    return Case(cd.einsum(f"Y({','.join(kept)}) = {text}", tensors, formats), np.asarray(wanted))
