"""The search's fronts against an integer programme, where brute force cannot go."""

from collections import defaultdict
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp
from scipy.sparse import dok_array

import codesign as cd
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.library import Library
from codesign.hardware.memory import MemoryConfig, Scratchpads
from codesign.ir.kernels.layout import Concat, Slice
from codesign.schedule.host_work import host_cycles
from codesign.search.budget import Budget
from codesign.search.designs import DesignTimer
from codesign.search.estimate import NEVER, OFF_CHIP, Context, Estimator, Pieces
from codesign.search.library_facts import saturated
from codesign.search.problem import problem_of
from codesign.search.request import Request, Subject
from codesign.search.space import Space, hardware_columns
from codesign.search.sweep import sweep
from codesign.search.tilings import block_sizes
from codesign.search.values import ValueGraph
from tests.support.designs import XC7

LIBRARY = Library(
    (
        Systolic(4, 4, 1, 32),
        Systolic(16, 16, 4, 32, 1),
        OutputStationary(8, 8, 2),
        Dot(32),
        Depthwise(16, 2),
        Vector(1),
        Vector(8),
    ),
    tuple(
        MemoryConfig(Scratchpads(size, size // 2, 256), XC7.bus) for size in (2**13, 2**15, 2**17)
    ),
)


class Programme:
    """Binary variables choose one hardware set, and for each value that is needed an option and a
    place. `running` after a value says that the next step goes on in the same start."""

    def __init__(self, graph, space):
        self.costs, self.rows = defaultdict(float), []
        self.sets = [space.hardware(index) for index in range(space.size)]
        self.add({("set", each): 1 for each in self.sets}, 0, 1)
        order = [value for value in graph.order if not (value.fixed or value.given)]
        outputs, chosen = set(graph.outputs.values()), {}
        for number, value in enumerate(order):
            ways = dict(self.ways(value, outputs))
            self.costs.update(ways)
            chosen[value] = dict.fromkeys(ways, 1)
            self.add(chosen[value], value in outputs, 1)
            before, after = ("running", number - 1), ("running", number)
            steps = [way for way in ways if way[2] in ("host", "atom")]
            self.add(
                {after: 1, before: -1} | {w: w[5] - (not w[6]) for w in ways if w[2] == "atom"},
                0,
                0,
            )
            self.add({before: 1} | {w: -1 for w in steps if w[2] == "atom" and w[5]}, 0, 1)
            self.add({before: 1} | {w: 1 for w in steps if w[2] == "host" or not w[5]}, 0, 1)
            for atom, memory_config in product(LIBRARY.atoms, LIBRARY.memory_configs):
                if own := {way: 1 for way in steps if way[3:5] == (atom, memory_config)}:
                    offered = (
                        h for h in self.sets if atom in h.atoms and h.memory_config == memory_config
                    )
                    self.add(own | {("set", each): -1 for each in offered}, -1, 0)
            for child in {c for option in value.options for c in option.children} & chosen.keys():
                self.add(chosen[child] | {w: -1 for w in ways if child in w[1].children}, 0, 1)
                # Only atoms and other views can read a view.
                views = {w: 1 for w in chosen[child] if w[2] == "view"}
                real = {w: 1 for w in ways if child in w[1].children and w[2] in ("host", "free")}
                self.add(views | real, 0, 1)
        self.add({("running", -1): 1, ("running", len(order) - 1): 1}, 0, 0)

    def add(self, terms, low, high):
        self.rows.append((terms, low, high))
        for variable in terms:
            self.costs[variable] += 0

    def ways(self, value, outputs):
        """(value, option, place, atom, shell, goes on, closes), with their costs."""
        for option in value.options:
            if (call := option.call) is None or call.is_view:
                yield (value, option, "free"), 0
                continue
            if option.runs and value not in outputs:
                in_place = isinstance(call.kernel, Slice | Concat) and value.bytes_needed < OFF_CHIP
                pieces = Pieces.of(option.runs, call.specs[0], value.read_once, in_place)
                yield (value, option, "view"), pieces.cycles(XC7.bus.bytes)
            yield (value, option, "host"), host_cycles(call.kernel, call.specs, XC7.host)
            if not (job := call.job) or value.only_biased:
                continue
            read = (option.operands[each.position][0] for each in job.activations)
            rooms = tuple(
                OFF_CHIP if each.fixed or each.given else each.bytes_needed for each in read
            )
            stored = OFF_CHIP if value in outputs or option.widths else value.bytes_needed
            # A mean as a product takes the activations as its weights, which cannot be preloaded.
            weights = option.operands[job.weights.position] if job.weights else ()
            constant = all(each.fixed for each in weights)
            for atom in (a for a in LIBRARY.atoms if call.family == a.FAMILY and a.accepts(job)):
                if not (constant or atom.takes_any_weights(job)):
                    continue
                for opens, closes in product((False, True), repeat=2):
                    bounds, _ = estimator(call, atom)(
                        Context(opens, closes, rooms, stored, constant)
                    )
                    for memory_config, cycles in zip(
                        LIBRARY.memory_configs, bounds.cycles.min(axis=-1).flat, strict=True
                    ):
                        if cycles < NEVER:
                            cost = float(cycles) + opens * XC7.host.start_cycles
                            yield (
                                (value, option, "atom", atom, memory_config, not opens, closes),
                                cost,
                            )

    def least_latency(self, most_area):
        columns = {variable: number for number, variable in enumerate(self.costs)}
        barred = {("set", h): 1 for h in self.sets if hardware_columns(h, XC7)["area"] > most_area}
        rows = [*self.rows, (barred, 0, 0)]
        matrix = dok_array((len(rows), len(columns)))
        for number, (terms, _, _) in enumerate(rows):
            for variable, factor in terms.items():
                matrix[number, columns[variable]] = factor
        limits = LinearConstraint(matrix, *zip(*(row[1:] for row in rows), strict=True))
        costs = list(self.costs.values())
        return milp(
            costs, constraints=limits, integrality=1, bounds=(0, 1), options={"mip_rel_gap": 0}
        ).fun


@cache
def estimator(call, atom):
    return Estimator(
        call.job, call.tilings(block_sizes(LIBRARY)[atom]), [atom], LIBRARY.memory_configs
    )


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("example:residual", 4),
        *(
            pytest.param(n, 1, marks=pytest.mark.slow)
            for n in ("example:convnet", "resnet8", "dscnn")
        ),
    ],
)
def test_each_point_is_the_least_latency_for_its_area_and_none_is_missing(
    name, stride, request, monkeypatch
):
    monkeypatch.setattr("codesign.search.costs.OVERLAP", {})  # the programme is linear
    if ":" not in name:
        name = request.getfixturevalue("shared_data") / "tflite" / f"{name}.tflite"
    graph, space = ValueGraph(saturated(cd.load(name), LIBRARY)), Space(LIBRARY, XC7)
    request = Request([Subject(graph.source.workload)], LIBRARY, XC7, Budget({}, XC7))
    software = DesignTimer(request, [graph], space).software.figures
    problem, _ = problem_of(request, [graph], space, software)
    found = sweep(problem, space.size).candidates
    points = [
        (space.columns(each["set"])["area"], each["columns"]["latency_cycles"]) for each in found
    ]
    points.append((0, problem.software["latency_cycles"]))
    programme = Programme(graph, space)
    areas = sorted({area - less for area, _ in points for less in (0, 1) if area})
    assert len(areas) > 10
    for most in [*areas[::stride], np.inf]:
        wanted = min(latency for area, latency in points if area <= most)
        assert programme.least_latency(most) == pytest.approx(wanted, rel=1e-5, abs=0.5)
