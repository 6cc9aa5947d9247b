"""Checking a plugin's lane against its model and its timing, in Amaranth's simulator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from amaranth.hdl import ClockDomain, Module, Signal
from amaranth.sim import Simulator

from codesign.atoms.elementwise import MAX_LATENCY, StreamAtom
from codesign.atoms.elementwise.engine import add_lane, shape_of
from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.terms import build, evaluated
from codesign.ir.templates.draw import random_values

_RUN = 8  # values in one style


@dataclass(frozen=True)
class AtomCheck:
    passed: bool
    samples: int  # for each form of the atom
    failure: str | None

    def __bool__(self) -> bool:
        return self.passed


def check_lanes(atoms: list[StreamAtom], samples: int, seed: int) -> AtomCheck:
    failures = (_failure(atom, samples, np.random.default_rng(seed)) for atom in atoms)
    failure = next(filter(None, failures), None)
    return AtomCheck(failure is None, samples, failure)


def _failure(atom: StreamAtom, samples: int, rng: np.random.Generator) -> str | None:
    operands = {
        name: [
            np.concatenate(
                [random_values(rng, Spec((_RUN,), dtype)) for _ in range(0, samples, _RUN)]
            )[:samples]
        ]
        for name, dtype in atom.INPUTS.items()
    }
    wanted = build(atom.RULE.result, operands, {}, evaluated)
    # Most starts follow as closely as they may; a lane must also sit out pauses.
    gaps = atom.interval + rng.integers(1, 5, samples) * (rng.random(samples) < 0.3)
    starts = np.cumsum(gaps)
    seen = _simulate(atom, starts, [arrays[0] for arrays in operands.values()])
    if not len(wrong := np.flatnonzero(seen[starts + atom.latency] != wanted)):
        return None
    for latency in range(MAX_LATENCY + 1):
        if np.array_equal(seen[starts + latency], wanted):
            return f"{atom}: its results take {latency} cycles, but its latency is {atom.latency}"
    first = wrong[0]
    given = ", ".join(f"{name}={arrays[0][first]}" for name, arrays in operands.items())
    return (
        f"{atom}: for {given} the gateware gives {seen[starts[first] + atom.latency]}, but the "
        f"model {wanted[first]}; {len(wrong):,} of {samples:,} results are wrong"
    )


def _simulate(atom: StreamAtom, starts: Array, values: list[Array]) -> Array:
    """The lane's result in each cycle."""
    m, start = Module(), Signal()
    m.domains.sync = ClockDomain()
    operands = [Signal(shape_of(dtype)) for dtype in atom.TYPES]
    result, seen = add_lane(m, "lane", atom, start, operands), []
    sample_at = {cycle: sample for sample, cycle in enumerate(starts.tolist())}

    async def bench(context: Any) -> None:
        for cycle in range(starts[-1] + MAX_LATENCY + 1):
            context.set(start, cycle in sample_at)
            for operand, array in zip(operands, values, strict=True) if cycle in sample_at else ():
                context.set(operand, int(array[sample_at[cycle]]))
            seen.append(context.get(result))
            await context.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
    return np.array(seen)
