"""Testing that a template's signature and sums are true of its kernel's meaning."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from codesign.base.arrays import Array
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.ir.geometry import Range
from codesign.ir.kernels.templated import Templated
from codesign.ir.kernels.terms import spec_of
from codesign.ir.templates.draw import Case, Untestable, cases
from codesign.rewrites.soundness import Counterexample, call_of, differs, meaning

_CASES = 60


def check_signature(kind: type[Templated]) -> bool:
    """Returns whether the kernel also gives a shard's result from the shard's operands alone."""
    rng, subject, local = np.random.default_rng(0), f"the kernel {kind.NAME}", True
    drawn = cases(
        subject, kind.TEMPLATE.arguments, lambda case: bool(meaning(*call_of(kind, case)))
    )
    try:
        for case in islice(drawn, _CASES):
            kernel, operands = call_of(kind, case)
            results = meaning(kernel, operands)
            local &= _check_shard(rng, kernel, operands, results, case)
            _check_sums(kernel, operands, results, case)
    except Untestable as error:
        notice(f"its signature is not tested: {error}")
        return False
    return local


def _agree(got: Array, wanted: Array) -> bool:
    """A float sum may be taken in another order."""
    if spec_of(got) != spec_of(wanted) or got.dtype.kind != "f":
        return spec_of(got) == spec_of(wanted) and not differs(got, wanted).any()
    size = np.max(abs(wanted), where=np.isfinite(wanted), initial=0)
    return bool(np.allclose(got, wanted, rtol=1e-2, atol=1e-3 * size, equal_nan=True))


def _check_shard(
    rng: np.random.Generator,
    kernel: Templated,
    operands: Sequence[Array],
    results: Sequence[Array],
    case: Case,
) -> bool:
    shape, inputs, outputs = kernel.signature(*map(spec_of, operands))
    if not all(shape):
        return True
    start = [int(rng.integers(size)) for size in shape]
    index = Range(
        tuple(start), tuple(int(rng.integers(a, b)) + 1 for a, b in zip(start, shape, strict=True))
    )
    reads, writes = _boxes(inputs, operands, index), _boxes(outputs, results, index)
    # Ones are valid wherever anything is, as a divisor or a shift too.
    blinded = list(map(np.ones_like, operands))
    for copy, operand, box in zip(blinded, operands, reads, strict=True):
        copy[box] = operand[box]
    wanted = [result[box] for result, box in zip(results, writes, strict=True)]
    if not all(
        map(
            _agree,
            (a[box] for a, box in zip(meaning(kernel, blinded), writes, strict=True)),
            wanted,
        )
    ):
        problem = f"its results at the index {index} depend on more than its ipfs say"
        raise Counterexample(f"the kernel {kernel.NAME} is wrong: {problem}", case)
    try:
        own = meaning(kernel, [operand[box] for operand, box in zip(operands, reads, strict=True)])
    except InputError:
        return False
    return all(map(_agree, own, wanted))


def _boxes(projections: Sequence[Any], arrays: Sequence[Array], index: Range) -> list[Any]:
    pairs = zip(projections, arrays, strict=True)
    return [(*each(index).slices(Range.of(array.shape)), ...) for each, array in pairs]


def _check_sums(
    kernel: Templated, operands: Sequence[Array], results: Sequence[Array], case: Case
) -> None:
    axes, once = kernel.sums(*map(spec_of, operands))
    for walked in axes:
        if (size := min(operands[at].shape[axis] for at, axis in walked.items())) < 2:
            continue
        halves = []
        for half in (0, 1):
            parts = [
                np.split(a, [size // 2], walked[i])[half] if i in walked else a
                for i, a in enumerate(operands)
            ]
            named = {
                k: list(v)
                for k, v in kernel.named_inputs(parts).items()
                if not (half and k in once)
            }
            halves.append(meaning(*call_of(type(kernel), case._replace(inputs=named))))
        with np.errstate(all="ignore"):
            if not all(map(_agree, map(np.asarray, map(np.add, *halves)), results)):
                problem = "its result is not the sum of those for the halves of what it `sums` over"
                raise Counterexample(f"the kernel {kernel.NAME} is wrong: {problem}", case)
