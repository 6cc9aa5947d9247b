"""Checking a plugin's own gateware against its model and its timing, apart from any design."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from amaranth.hdl import Cat, ClockDomain, Module, Signal, signed
from amaranth.lib.wiring import In, Out

from codesign.atoms.declared import MAX_LATENCY, Declared, Trial
from codesign.atoms.gateware import add_own
from codesign.base.arrays import Array
from codesign.base.drafts import draft_folder
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.verilog import to_verilog
from codesign.toolflow.verify.amaranth_bench import amaranth_simulator
from codesign.toolflow.verify.harness import choose_simulator

_TOP = "trial"
_RESULT = signed(32)  # as wide as the accumulators


@dataclass(frozen=True)
class AtomCheck:
    passed: bool
    samples: int  # for each form of the atom
    failure: str | None

    def __bool__(self) -> bool:
        return self.passed


def check_atoms(atoms: Sequence[Declared], samples: int, seed: int) -> AtomCheck:
    """Return the first failure of any of the atoms, each in a trial of its own."""
    failures = (_failure(atom, atom.trial(samples, np.random.default_rng(seed))) for atom in atoms)
    failure = next(filter(None, failures), None)
    return AtomCheck(failure is None, samples, failure)


def _failure(atom: Declared, trial: Trial) -> str | None:
    seen, starts, wanted = _results(atom, trial), trial.starts, trial.wanted
    got = seen[starts + atom.latency]
    if not len(wrong := np.flatnonzero((got != wanted).any(axis=1))):
        return None
    for latency in range(MAX_LATENCY + 1):
        if np.array_equal(seen[starts + latency], wanted):
            return f"{atom}: its results take {latency} cycles, but its latency is {atom.latency}"
    given, model = (np.squeeze(each[wrong[0]]).tolist() for each in (got, wanted))
    return (
        f"{atom}: for {trial.operands(wrong[0])} the gateware gives {given}, but the model "
        f"{model}; {len(wrong):,} of {len(starts):,} results are wrong"
    )


class _Bench(Component):
    """A trial's gateware, with all its inputs on one port and all its results on another."""

    def __init__(self, atom: Declared, trial: Trial) -> None:
        self._atom, self._trial = atom, trial
        inputs = sum(shape.width for shape, _ in trial.inputs)
        super().__init__({"inputs": In(inputs), "results": Out(32 * trial.wanted.shape[1])})

    def elaborate(self, platform: Hdl) -> Hdl:
        m, count = Module(), self._trial.wanted.shape[1]
        signals = [Signal(shape) for shape, _ in self._trial.inputs]
        own = add_own(
            m,
            "own",
            "the gateware on trial",
            self._atom,
            lambda own: self._trial.build(own, signals),
            count,
        )
        results = [Signal(_RESULT) for _ in own]
        m.d.comb += [result.eq(value) for result, value in zip(results, own, strict=True)]
        m.d.comb += [Cat(signals).eq(self.inputs), self.results.eq(Cat(results))]
        return m


def _results(atom: Declared, trial: Trial) -> Array:
    """Return the gateware's results in each cycle of the trial, and for long enough after."""
    words, position = np.zeros(len(trial.inputs[0][1]), object), 0
    for shape, values in trial.inputs:
        words += values.astype(object) % 2**shape.width << position
        position += shape.width
    # The first input says when operands come. The others keep their last values.
    inputs = [*words, *[words[-1] & ~1] * (MAX_LATENCY + 1)]
    bench, sources = _Bench(atom, trial), atom.verilog_sources()
    results = _in_verilog(bench, sources, inputs) if sources else _in_amaranth(bench, inputs)
    size = len(bench.results) // 8
    joined = b"".join(word.to_bytes(size, "little") for word in results)
    return np.frombuffer(joined, "<i4").reshape(len(inputs), -1)


def _in_amaranth(bench: Hdl, inputs: list[int]) -> list[int]:
    top, results = Module(), []
    top.domains.sync, top.submodules.bench = ClockDomain("sync"), bench

    async def play(context: Any) -> None:
        for word in inputs:
            context.set(bench.inputs, word)
            results.append(context.get(bench.results))
            await context.tick()

    simulator = amaranth_simulator(top)
    simulator.add_clock(1e-8)
    simulator.add_testbench(play)
    simulator.run()
    return results


def _in_verilog(bench: Hdl, sources: dict[Path, str], inputs: list[int]) -> list[int]:
    simulator = choose_simulator("auto", needs_verilog=True)
    assert simulator is not None
    build = simulator.build({f"{_TOP}.v": to_verilog(bench, _TOP, sources)}, _TOP)
    with draft_folder() as folder:
        (folder / "inputs.json").write_text(json.dumps(inputs))
        simulator.run(build, _TOP, "codesign.toolflow.verify.cocotb_trial", folder)
        results: list[int] = json.loads((folder / "results.json").read_text())
    return results
