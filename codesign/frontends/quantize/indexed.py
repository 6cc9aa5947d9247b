"""Index notation on real tensors, as index notation on integers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from codesign.base.arrays import not_finite
from codesign.base.errors import InputError
from codesign.base.progress import notice
from codesign.ir.draft import Draft
from codesign.ir.dtypes import Spec, limits
from codesign.ir.kernels.indexed import Einsum, Recode
from codesign.ir.samples import Inputs, Samples
from codesign.ir.sparse.tensor import Sparse, format_of, values_of
from codesign.ir.sparse.terms import (
    INTEGER_FUNCTIONS,
    Access,
    Add,
    Contraction,
    Map,
    Number,
    Product,
    Statement,
    Term,
    accesses,
    children,
    subterms,
    with_children,
)
from codesign.ir.workload import Workload

_ROOM = 2.0**30  # for a result; the last bit is for roundings that all go one way
_FINEST_TERM = 2.0**-16  # of a sum, beside its coarsest


def quantized_einsum(
    workload: Workload, dtype: str, samples: Iterable[Mapping[str, Any]]
) -> Workload | None:
    """Each real tensor gets a step that spans its largest value, or a coarser one if a sum of the
    samples could overflow. None if that cannot be done."""
    call, names = workload.calls[0], {key: name for name, key in workload.input_ids.items()}
    kernel = call.kernel
    if (
        not isinstance(kernel, Einsum)
        or len(workload.calls) > 1
        or kernel.dtype(call.specs) != "float32"
    ):
        return None
    if not all(read.tensor in workload.defaults for read in call.operands):
        return None
    maps = (term.function for term in subterms(kernel.statement.body) if isinstance(term, Map))
    if function := next((name for name in maps if name not in INTEGER_FUNCTIONS), None):
        notice(f"{workload.name}: no pipeline computes {function}, so it stays on the host")
        return None

    inputs = kernel.named([names[read.tensor] for read in call.operands])
    peaks, largest = dict.fromkeys(inputs, 0.0), 0.0
    for sample in samples:
        for own in inputs.values():
            if found := not_finite(values_of(sample[own])):
                among = " of its stored entries" * isinstance(sample[own], Sparse)
                notice(f"{workload.name}: {own} has {found}{among}, so it stays on the host")
                return None
        sizes = {name: _magnitudes(sample[own]) for name, own in inputs.items()}
        peaks = {name: max(peaks[name], _peak(each)) for name, each in sizes.items()}
        bound = replace(
            kernel,
            expression=str(Statement(kernel.statement.result, _unsigned(kernel.statement.body))),
        )
        largest = max(largest, _peak(bound.evaluate(*sizes.values())[0]))
    real = {
        name: peaks[name] or 1.0
        for name, spec in kernel.named(call.specs).items()
        if spec.dtype == "float32"
    }
    for name in (name for name in real if not peaks[name]):
        notice(
            f"{workload.name}: {inputs[name]} is all 0, so it is taken to span -1 to 1; "
            "give --calibrate"
        )
    most = limits(dtype)[1] if math.isfinite(largest) else 0
    while most:
        scaler = _Scaler(kernel.statement, real, most)
        body, step = scaler.scaled(kernel.statement.body)
        numbers = (term.value for term in subterms(body) if isinstance(term, Number))
        steps = [step, *(own for _, own in scaler.coded.values() if own)]
        if (
            largest / step < _ROOM
            and max(numbers, default=0) < _ROOM
            and 1e-37 < min(steps) <= max(steps) < 1e37
        ):
            return _built(
                workload, kernel, inputs, scaler, Statement(kernel.statement.result, body), step
            )
        most //= 2
    notice(f"{workload.name}: its values span too much for 32-bit sums, so it stays on the host")
    return None


def check_sums(workload: Workload, inputs: Inputs) -> None:
    """Other inputs than it was calibrated on may have more terms than its sums have room for."""
    sums = [call for call in workload.calls if isinstance(call.kernel, Einsum)]
    if inputs is None or workload.parent is None or len(sums) != 1:
        return
    kernel, specs, decode = sums[0].kernel, sums[0].specs, workload.calls[-1].kernel
    if not isinstance(kernel, Einsum) or not isinstance(decode, Recode):
        return
    if _worst(kernel.statement.body, kernel.named(specs), kernel.sizes(specs)) < 2 * _ROOM:
        return
    real, most = workload.parent, 2 * _ROOM * decode.step
    for sample in Samples.of(inputs, workload.inputs):
        [result] = real.named_outputs(real.trace(sample)).values()
        if most <= (peak := _peak(_magnitudes(result))) < math.inf:
            raise InputError(
                f"{workload.name}: on these inputs its result reaches {peak:.4g}, but its "
                f"quantised sums wrap at {most:.4g}; explore again with them as --calibrate"
            )


def _worst(term: Term, specs: Mapping[str, Spec], sizes: Mapping[str, int]) -> float:
    """Its largest value, for any pattern."""
    if isinstance(term, Access):
        return max(map(abs, limits(specs[term.tensor].dtype)))
    if isinstance(term, Number):
        return abs(term.value)
    parts = [_worst(child, specs, sizes) for child in children(term)]
    parts += [sizes[index] for index in term.indices] if isinstance(term, Contraction) else []
    return sum(parts) if isinstance(term, Add) else math.prod(parts)


def _magnitudes(tensor: Any) -> Any:
    values = abs(values_of(tensor).astype(np.float32))
    return Sparse(tensor.pattern, values) if isinstance(tensor, Sparse) else np.asarray(values)


def _peak(tensor: Any) -> float:
    return float(np.nan_to_num(values_of(tensor).max(initial=0), nan=np.inf, posinf=np.inf))


def _unsigned(term: Term) -> Term:
    return _unsigned(term.of) if isinstance(term, Map) else with_children(term, _unsigned)


class _Scaler:
    """Where terms are added, steps are powers of two, so that whole factors bring them level."""

    def __init__(self, statement: Statement, peaks: Mapping[str, float], most: int) -> None:
        self._peaks, self.most = peaks, most
        self._adds = any(isinstance(term, Add) for term in subterms(statement.body))
        # For each new name: a tensor, and its step, which is 0 for integers.
        self.coded: dict[str, tuple[str, float]] = {}

    def _step(self, peak: float) -> float:
        step = peak / self.most
        return 2.0 ** math.ceil(math.log2(step)) if self._adds else float(np.float32(step)) or step

    def scaled(self, term: Term, coarser: float = 1) -> tuple[Term, float]:
        """An integer term, and the real value of its unit."""
        if isinstance(term, Access):
            step = (
                self._step(self._peaks[term.tensor]) * coarser if term.tensor in self._peaks else 0
            )
            known = (name for name, own in self.coded.items() if own == (term.tensor, step))
            self.coded[name := next(known, f"{term.tensor}_q{len(self.coded)}")] = term.tensor, step
            return Access(name, term.indices), step or 1
        if isinstance(term, Number):
            if not (term.real and term.value):
                return Number(int(term.value)), 1
            step = self._step(term.value) if self._adds else term.value
            whole = round(term.value / step)
            return Number(whole // (whole & -whole)), step * (whole & -whole)
        if isinstance(term, Add):
            return self._sum(term, coarser)
        parts = children(term)
        real = (
            i
            for i, part in enumerate(parts)
            if any(a.tensor in self._peaks for a in accesses(part))
        )
        first = next(real, 0)
        terms, steps = zip(
            *(self.scaled(p, coarser if i == first else 1) for i, p in enumerate(parts)),
            strict=True,
        )
        scaled = Product(terms) if isinstance(term, Product) else replace(term, of=terms[0])
        return scaled, math.prod(steps)

    def _sum(self, term: Add, coarser: float) -> tuple[Term, float]:
        parts = [self.scaled(part, coarser) for part in term.parts]
        finest = max(step for _, step in parts) * _FINEST_TERM
        parts = [
            self.scaled(part, coarser * finest / own[1]) if own[1] < finest else own
            for part, own in zip(term.parts, parts, strict=True)
        ]
        unit = min(step for _, step in parts)
        levelled = (
            t if step == unit else Product((Number(round(step / unit)), t)) for t, step in parts
        )
        return Add(tuple(levelled)), unit


def _built(
    workload: Workload,
    kernel: Einsum,
    inputs: Mapping[str, str],
    scaler: _Scaler,
    statement: Statement,
    step: float,
) -> Workload:
    draft, operands = Draft(workload), []
    given = {name: draft.input_of(workload, name) for name in workload.inputs}
    dtype = "int8" if scaler.most <= limits("int8")[1] else "int16"
    for name, own in map(scaler.coded.__getitem__, statement.tensors):
        tensor = given[inputs[name]]
        coding = Recode.of(format_of(draft.specs[tensor]), dtype, own)
        operands += draft.apply(coding, [tensor], name) if own else [tensor]
    label, format = workload.calls[0].operation.label, kernel.result_format
    result = draft.apply(replace(kernel, expression=str(statement)), operands, label)
    draft.output(
        next(iter(workload.outputs)),
        *draft.apply(Recode.of(format, "float32", step), result, label),
    )
    return draft.finish(workload.name)
