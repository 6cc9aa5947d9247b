"""One nest under the tuner: its operands, its right values, and the time of each schedule."""

import math
import time
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from codesign.api.backends import Backend, Choice
from codesign.base.arrays import Array
from codesign.base.errors import ToolError
from codesign.base.progress import notice
from codesign.ir.dtypes import Spec
from codesign.ir.samples import random_array
from codesign.software.statements import Statement

_LEAST_RUNS, _LEAST_SECONDS = 3, 0.03
_MOST_BYTES = 2**25  # of its operands and its result, if more than one sample's


class Trial:
    """Times are of one sample, among enough to keep the backend busy. A wrong schedule's is
    infinite."""

    def __init__(
        self, statement: Statement, backend: Backend, together: int, constants: Mapping[str, Array]
    ) -> None:
        self.statement, self.backend = statement, backend
        self._together, self._constants = together, constants
        size = sum(t.spec.bytes for t in (*statement.inputs, statement.result) if not t.fixed)
        self._samples = max(min(backend.busy_samples(together), _MOST_BYTES // size), 1)
        self.times: dict[tuple[int, ...], float] = {}

    def begin(self, choice: Choice) -> None:
        self.best, self.first_time = choice, self.measure(choice)
        if self.first_time == math.inf:
            raise ToolError(f"{self.statement.name}: {self.backend.name} gives wrong values")

    @property
    def best_time(self) -> float:
        return self.times[tuple(self.best.values())]

    def untried(self) -> Choice | None:
        others = self.backend.others(self.statement, self.best)
        return next((each for each in others if tuple(each.values()) not in self.times), None)

    def confirms(self, choice: Choice) -> bool:
        """Both are timed again, since the machine's load may have changed."""
        return self.measure(self.best) > self.measure(choice)

    @cached_property
    def _case(self) -> tuple[dict[str, Array], Array]:
        """Two different samples, and the reference's results for them."""
        rng, statement, count = np.random.default_rng(0), self.statement, min(self._samples, 2)
        given = {
            key: random_array(rng, Spec((count, spec.size), spec.dtype))
            for key, spec, fixed in statement.inputs
            if not fixed
        }
        results = []
        for sample in range(count):
            values = {key: array[sample] for key, array in given.items()}
            for op in statement.all_ops:
                # A view may join a tensor of which the product reads nothing.
                operands = (
                    (
                        self._constants[key]
                        if fixed
                        else values.get(key, np.zeros(spec.size, spec.dtype))
                    ).reshape(spec.shape)
                    for key, spec, fixed in op.operands
                )
                with np.errstate(all="ignore"):
                    values[op.result.id] = np.asarray(op.kernel.evaluate(*operands)[0])
            results.append(values[statement.result.id].reshape(-1))
        return given, np.stack(results)

    def measure(self, choice: Choice) -> float:
        statement, count, (given, wanted) = self.statement, self._samples, self._case
        nest = self.backend.nest(statement, choice, self._together)
        program, memory = self.backend.compile([nest], self._constants)
        turns = np.arange(count) % len(wanted)
        whole = {key: memory.upload(array[turns]) for key, array in given.items()}
        # Spoilt, so that what an earlier schedule left in memory cannot pass for this one's.
        spoilt = np.full((count, wanted[0].nbytes), 0xA5, np.uint8).view(wanted.dtype)
        whole[statement.result.id] = result = memory.upload(spoilt)
        times: list[float] = []
        while len(times) <= _LEAST_RUNS or sum(times[1:]) < _LEAST_SECONDS:
            began = time.perf_counter()
            program(whole, count)
            memory.wait()
            times.append(time.perf_counter() - began)
        if not (right := self._agree(memory.download(result), wanted[turns])):
            notice(f"{statement.name}: the schedule {choice} gives wrong values, and is not used")
        self.times[tuple(choice.values())] = min(times) / count if right else math.inf
        return self.times[tuple(choice.values())]

    def _agree(self, got: Array, wanted: Array) -> bool:
        """Exactly, unless floats were summed: then their order shows, in rounded results too."""
        if all(each.spec.dtype != "float32" for each in self.statement.inputs):
            return bool(np.array_equal(got, wanted, equal_nan=True))
        got, exact = got.astype(float), wanted.astype(float)
        size = np.max(abs(exact), where=np.isfinite(exact), initial=0)
        slack = 1e-3 * size if wanted.dtype.kind == "f" else 1
        return bool(np.mean(np.isclose(got, exact, rtol=1e-3, atol=slack, equal_nan=True)) > 0.9999)
