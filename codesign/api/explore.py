"""From a workload to its front."""

from collections.abc import Mapping, Sequence

from codesign.api.arguments import Arguments, Several
from codesign.api.design import Design
from codesign.api.front import Front
from codesign.api.workers import measured, tool_versions, workers_for
from codesign.base.files import PathLike
from codesign.base.memory import uncollected
from codesign.ir.samples import Inputs
from codesign.search.request import MOST_SETS


def explore(
    workload: Several,
    *,
    target: PathLike | None = None,
    atoms: PathLike | None = None,
    hardware: Design | PathLike | None = None,
    max: Mapping[str, float] | None = None,
    all: bool = False,
    dims: Mapping[str, int] | None = None,
    quantize: str = "int8",
    calibrate: Inputs | PathLike | Sequence[Inputs | PathLike] = None,
    weights: Sequence[float] | None = None,
    objectives: Sequence[str] | str | None = None,
    resident: bool = False,
    bus: int | None = None,
    batch: int | None = None,
    max_sets: int = MOST_SETS,
    verify: bool = False,
    synth: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    rounding: str = "litert",
    validate: Inputs | PathLike | Sequence[Inputs | PathLike] = None,
    labels: Inputs | PathLike | Sequence[Inputs | PathLike] = None,
    min: Mapping[str, float] | None = None,
    style: str = "engine",
) -> Front:
    """The Pareto front of area against latency, or of other `objectives`, which are columns.

    `target` is a built-in name or a TOML file: xc7 unless given, and `bus` changes its bus's bytes.
    `atoms` is a library file, or else `hardware` is a design whose accelerator and target are used
    unchanged. `max` limits columns of the table. `all` also lists each atom alone, dominated or
    not. `dims` gives a file's symbolic sizes, and `batch` multiplies its inputs' first axis.
    `rounding` is as for `load`. `style` is "engine" for a programmable accelerator, "dataflow" for
    a layer pipeline, or "any" for both.

    For hardware, a float workload is quantised to `quantize`: "int8", "int16", widths such as
    "w4a8", "mixed" for a choice at each operation, or "none". `calibrate` gives the samples for
    that, as arrays or as a file. `validate` gives those on which the column `error` is measured,
    and `labels` their classes, for the column `accuracy`. `min` sets a lower limit on that, or on
    "fps", the samples a second.

    A list of workloads, or a dict of them by name, shares one accelerator; `weights` says how many
    samples of each the totals count. `resident` keeps weights on chip between samples. `verify`
    and `synth` check each design, and add the measured columns. The work runs on `jobs` processes,
    or on the Dask cluster at `scheduler`.
    """
    with workers_for(jobs, scheduler) as workers:
        tools = tool_versions(verify=verify, synth=synth, on_cluster=scheduler is not None)
        with uncollected():
            arguments = Arguments(
                workload, target=target, atoms=atoms, hardware=hardware, max=max, all=all,
                dims=dims, quantize=quantize, calibrate=calibrate, weights=weights, bus=bus,
                objectives=objectives, resident=resident, batch=batch, max_sets=max_sets,
                rounding=rounding, validate=validate, labels=labels, min=min, style=style,
            )  # fmt: skip
            front = arguments.searches.front(workers)
        return front._with(measured(list(front), tools, workers)) if tools else front
