"""Sweeping each nest's schedules on the backend at hand, and fitting a host model to it."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from codesign.api.backends import Backend, keep_choice, tuned_choice
from codesign.api.run import compiled
from codesign.api.sources import Source, opened, plan_of
from codesign.api.streams import has_streams
from codesign.api.trials import Trial
from codesign.base.errors import InputError
from codesign.base.files import PathLike, as_path, check_destination, write_files
from codesign.base.overwrites import protecting_inputs
from codesign.base.progress import progress
from codesign.base.table import Table
from codesign.hardware.fpga.host import PLAIN_COSTS, Host
from codesign.hardware.fpga.target import DEFAULT, load_target
from codesign.ir.builder import Graph
from codesign.search.on_cpu import software_plan
from codesign.software.cpu.nests import samples_together
from codesign.software.fusion import Fusion

if TYPE_CHECKING:
    import pandas as pd

_WORTH_KEEPING = 0.97  # of the best time so far; less of a gain may be noise


@dataclass(frozen=True)
class Tuning:
    """`nests` has a row for each different nest. `host` is the fitted model, if asked for."""

    backend: str
    candidates: int
    wrong: int
    peaks: dict[str, float]
    nests: list[dict[str, Any]]
    host: dict[str, float] | None = None

    @property
    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.nests)


@protecting_inputs()
def tune(
    source: Source,
    backend: str = "auto",
    *,
    budget: float = 30,
    threads: int | None = None,
    dims: Mapping[str, int] | None = None,
    fit_host: PathLike | None = None,
    target: PathLike | None = None,
) -> Tuning:
    """Try schedules for about `budget` seconds, and remember the best for this machine.

    `fit_host` is a TOML file to write: `target`, with its host's costs fitted to the timings.
    """
    budget = Table({"budget": budget}, "tune", ["budget"]).number("budget", 0, 10**6)
    deadline = time.monotonic() + budget
    if fit_host is None and target is not None:
        raise InputError("a target is used only to fit its host")
    machine = load_target(DEFAULT if target is None else target)
    if fit_host is not None:
        check_destination(as_path(fit_host), ".toml")
    if has_streams(plan := plan_of(opened(source, dims))):
        raise InputError(f"{plan.mapping.name}: index notation has no schedules to tune")
    schedule = compiled(plan, backend, threads)
    plan.mapping.check_sizes()
    statements = [nest.statement for nest in schedule._nests]
    own, together = schedule._backend, samples_together(statements)
    distinct = {each.key: each for each in reversed(statements) if not each.needs_python}
    constants = plan.mapping.folded
    trials = [Trial(each, own, together, constants) for each in reversed(distinct.values())]
    with progress(lambda: f"tuning: {sum(len(each.times) for each in trials)} schedules tried"):
        peaks = own.peaks()
        for trial in trials:
            trial.begin(tuned_choice(own, trial.statement))
        counts = [sum(s.key == trial.statement.key for s in statements) for trial in trials]
        _sweep(trials, counts, deadline)
        host = None
        if fit_host is not None:
            host = _host_costs([*trials, *_probes(own)], machine.clock_mhz)
            mac, element, exp = host.values()
            fitted = replace(machine, host=Host(mac, element, exp, machine.host.start_cycles))
            write_files({as_path(fit_host): fitted.to_toml().encode()})
    return Tuning(
        own.name,
        sum(len(trial.times) for trial in trials),
        sum(time == math.inf for trial in trials for time in trial.times.values()),
        peaks,
        [_row(trial, count, peaks) for trial, count in zip(trials, counts, strict=True)],
        host,
    )


def _sweep(trials: Sequence[Trial], counts: Sequence[int], deadline: float) -> None:
    """Try schedules until the deadline, each on the nest that is slowest for the tries it had."""
    open_ = dict(zip(trials, counts, strict=True))
    while open_ and time.monotonic() < deadline:
        trial = max(open_, key=lambda each: open_[each] * each.best_time / len(each.times))
        if (choice := trial.untried()) is None:
            del open_[trial]
        elif trial.measure(choice) < _WORTH_KEEPING * trial.best_time and trial.confirms(choice):
            trial.best = choice
            keep_choice(trial.backend, trial.statement, choice)


def _row(trial: Trial, count: int, peaks: Mapping[str, float]) -> dict[str, Any]:
    statement = trial.statement
    moved = sum(each.spec.bytes for each in (*statement.inputs, statement.result) if not each.fixed)
    least = {"memory": moved / peaks["bytes"]}
    if statement.product:
        least["compute"] = statement.macs / peaks[trial.backend.factors(statement)]
    bound = max(least, key=least.__getitem__)
    return {
        "operation": statement.name,
        "kernel": statement.kernels,
        "count": count,
        "tried": len(trial.times),
        "before_us": round(trial.first_time * 1e6, 3),
        "best_us": round(trial.best_time * 1e6, 3),
        "share_of_peak": round(least[bound] / trial.best_time, 3),
        "bound": bound,
        "schedule": " ".join(f"{name}={number}" for name, number in trial.best.items()),
    }


def _probes(backend: Backend) -> Iterator[Trial]:
    """Yield a timed kernel for each cost, in case the workload has none that shows it."""
    graph = Graph()
    weights = graph.constant(np.random.default_rng(0).integers(-127, 128, (128, 64)), "int8")
    graph.output("products", graph.input("x", (64, 128)) @ weights)
    graph.output("elements", graph.requantize(graph.input("y", (64, 256), "int32"), 0.001))
    graph.output("powers", graph.apply("cd:softmax", graph.input("z", (16, 256), "float32")))
    plan = software_plan(graph.workload())
    statements = Fusion(plan).greediest()
    for statement in statements:
        trial = Trial(statement, backend, samples_together(statements), plan.mapping.folded)
        trial.begin(backend.usual(statement))
        yield trial


def _host_costs(trials: Sequence[Trial], clock_mhz: float) -> dict[str, float]:
    """Return the costs, in accelerator cycles, with the least relative error and none below 0."""

    def work(trial: Trial) -> Any:
        calls = [(op.kernel, [each.spec for each in op.operands]) for op in trial.statement.ops]
        return np.sum([(k.macs(*s), k.elements(*s), k.exponentials(*s)) for k, s in calls], axis=0)

    shares = np.array([work(each) / (each.best_time * clock_mhz * 1e6) for each in trials])
    costs = 1 / shares.max(axis=0)
    for _ in range(1000):  # each step scales the costs, so none turns negative
        costs *= shares.sum(axis=0) / (shares.T @ (shares @ costs))
    return {name: float(f"{cost:.3g}") for name, cost in zip(PLAIN_COSTS, costs, strict=True)}
