"""Seeded random workloads, hardware and mappings."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

import codesign as cd
from codesign.atoms.depthwise import Depthwise
from codesign.atoms.dot import Dot
from codesign.atoms.output_stationary import OutputStationary
from codesign.atoms.systolic import Systolic
from codesign.atoms.vector import Vector
from codesign.hardware.accelerator import Hardware
from codesign.hardware.fpga.bus import Bus
from codesign.hardware.fpga.target import load_target
from codesign.hardware.library import Library
from codesign.hardware.memory import Scratchpads
from codesign.hardware.tiling import ORDERS, Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.fused import stages_of
from codesign.ir.samples import Samples, random_array
from codesign.schedule.allocation import UnfitGroup, allocate
from codesign.schedule.fit import fits
from codesign.schedule.plan import Plan
from codesign.schedule.steps import HOST, VIEW, placement_tags
from codesign.search.costs import is_able
from codesign.search.library_facts import saturated
from codesign.search.lower import Lowering
from codesign.search.tilings import block_sizes
from codesign.search.trellis import Decision
from codesign.search.values import ValueGraph

XC7 = load_target("xc7")
SMALL = Hardware(
    (Systolic(4, 4, 2, 8, 1), Dot(4), OutputStationary(2, 2, 1), Depthwise(4, 1), Vector(2)),
    Scratchpads(1024, 512, 64),
    XC7.bus,
)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def constant(graph, rng, shape, dtype="int8"):
    return graph.constant(random_array(rng, Spec(shape, dtype)))


def zero_point(rng, dtype):
    return int(random_array(rng, Spec((), dtype))) if rng.random() < 0.6 else 0


def _requantized(graph, rng, x, spread):
    """Powers of two make ties, which random scales never do."""
    shape = x.shape[-1:] if rng.random() < 0.5 else ()
    scale = 2.0 ** np.round(np.log2(rng.uniform(20, 100, shape) / spread))
    scale *= rng.uniform(1, 2, shape) if rng.random() < 0.6 else 1
    dtype = pick(rng, ["int8", "int8", "uint8"])
    return graph.requantize(
        x,
        scale,
        dtype=dtype,
        zero_point=zero_point(rng, dtype),
        x_zero_point=zero_point(rng, x.dtype) if x.dtype != "int32" else 0,
        rounding=pick(rng, ["away", "even", "double", "up"]),
    )


def _product(graph, rng, x, cols, name):
    shape, dtype = (x.shape[-1], cols), pick(rng, ["int8", "int8", "uint8"])
    w = (
        graph.input(name, shape, dtype)
        if rng.random() < 0.2
        else constant(graph, rng, shape, dtype)
    )
    zeros = {"x_zero_point": zero_point(rng, x.dtype), "w_zero_point": zero_point(rng, dtype)}
    return graph.matmul(x, w, **zeros)


def random_workload(rng, size=40):
    """A few layers of awkward sizes, with branches, sums, and operations only a host can do."""
    graph = cd.Graph("random")

    def extent():
        return int(pick(rng, [1, rng.integers(1, 9), rng.integers(1, size), rng.integers(1, size)]))

    batch = pick(rng, [(), (extent(),), (extent(),), (2, extent())])
    x = graph.input("x", (*batch, extent()), pick(rng, ["int8", "uint8"]))
    for layer in range(rng.integers(1, 4)):
        cols, spread = extent(), 8000 * x.shape[-1] ** 0.5
        y = _product(graph, rng, x, cols, f"w{layer}")
        if rng.random() < 0.3:
            y = y + _product(graph, rng, x, cols, f"v{layer}")
        if rng.random() < 0.3:
            pair = (constant(graph, rng, (x.shape[-1], extent())) for _ in range(2))
            for side, w in enumerate(pair):
                graph.output(f"side{layer}_{side}", x @ w)
        if rng.random() < 0.7:
            y = graph.bias(y, graph.constant(rng.integers(-3000, 3000, cols), "int32"))
        if rng.random() < 0.2:
            graph.output(f"sums{layer}", y)
        x = _requantized(graph, rng, y, spread)
        extra = pick(rng, ["none", "relu", "clamp", "wrap", "rescale", "transpose", "flatten"])
        if extra == "relu":
            x = graph.relu(x)
        elif extra == "clamp":
            x = graph.clamp(x, 3, 100)
        elif extra == "wrap":
            x = graph.relu(x + constant(graph, rng, pick(rng, [x.shape, (cols,)]), x.dtype))
        elif extra == "rescale":
            x = _requantized(graph, rng, x, 100)
        elif extra == "transpose":
            x = graph.transpose(x)
        elif extra == "flatten" and np.prod(x.shape) < 4 * size:
            x = graph.reshape(x, (1, -1))
    graph.output("y", x)
    return graph.workload()


def random_hardware(rng, kind=None):
    """A vector unit, an atom for products (of that kind, 0 to 2), and perhaps a depthwise unit."""

    def shape():
        cols = pick(rng, [1, 2, 3, 4, 6, 8, 12])
        return cols, pick(rng, [lanes for lanes in (1, 2, 4) if cols % lanes == 0])

    kinds = [
        Systolic(pick(rng, [1, 2, 3, 5, 8]), *shape(), pick(rng, [4, 8, 32]), pick(rng, [0, 1, 1])),
        OutputStationary(pick(rng, [2, 3, 5, 8]), *shape(), pick(rng, [0, 1])),
        Dot(pick(rng, [2, 4, 8])),
    ]
    atoms = [pick(rng, kinds) if kind is None else kinds[kind]]
    atoms += [Depthwise(*pick(rng, [shape(), (16, 2)]))] * (rng.random() < 0.7)
    sizes = Scratchpads(pick(rng, [1024, 4096]), pick(rng, [512, 2048]), pick(rng, [64, 128]))
    bus = Bus(pick(rng, [4, 8, 16, 32]), pick(rng, [4, 7, 12, 32, 60]), pick(rng, [24, 32, 40]))
    atoms = [replace(atom, per_dsp=int(rng.integers(atom.MOST_PER_DSP + 1))) for atom in atoms]
    atoms.append(Vector(pick(rng, [1, 2, 4, 8])))
    atoms = [replace(atom, narrow=int(rng.random() < 0.3)) for atom in atoms]
    return Hardware(tuple(atoms), sizes, bus)


def frugal(rng, hardware):
    """With the options that save area, and sizes that are no powers of two."""
    *arrays, vector = hardware.atoms

    def cheaper(atom):
        atom = replace(atom, narrow=1, sum_bits=pick(rng, [18, 25]))
        if isinstance(atom, Depthwise):
            width, aligned = pick(rng, [(24, 0), (32, 1), (32, 1)])
            return replace(atom, width=width, strided=pick(rng, [1, 2, 3, 4, 8]), aligned=aligned)
        if isinstance(atom, Systolic):
            mixed = {"per_dsp": pick(rng, [1, 2]), "lut_cols": atom.cols // 2}
            return replace(atom, depth=pick(rng, [5, 12]), **mixed)
        return atom

    plain = Vector(vector.lanes, narrow=1, multiply=0)
    sizes = replace(hardware.scratchpads, activations=pick(rng, [3072, 6144]))
    return Hardware((*map(cheaper, arrays), vector, plain), sizes, hardware.bus)


def for_networks(rng, hardware):
    """With look-up tables, and mostly with the memories that groups want."""
    *arrays, vector = hardware.atoms
    arrays = (replace(atom, table=int(rng.random() < 0.8)) for atom in arrays)
    sizes = [pick(rng, each) for each in ([2048, 4096, 16384], [2048, 8192], [128, 256], [2, 4])]
    scratchpads = Scratchpads(*sizes, rolling=int(rng.random() < 0.8))
    return Hardware((*arrays, replace(vector, classify=1)), scratchpads, hardware.bus)


def extended(hardware, bits):
    """With a vector unit that normalises, and atoms for operands of that size."""
    *arrays, vector = hardware.atoms
    forms = {"bits": 16, "narrow": 0} if bits == 16 else {}
    arrays = (replace(atom, per_dsp=1, **forms) if forms else atom for atom in arrays)
    vector = replace(vector, normalize=1, interpolate=int(bits == 16 and vector.lanes != 4))
    return replace(hardware, atoms=(*arrays, replace(vector, **forms)))


def target_of(hardware):
    return replace(XC7, bus=hardware.bus)


def egraph_of(workload, hardware=SMALL, *, covered=True):
    return saturated(workload, Library(hardware.atoms, (hardware.memory_config,)), covered=covered)


def random_plan(rng, workload, hardware, *, resident=False):
    """Any extraction, on any unit that can take it, in blocks of any size that fits."""
    graph = ValueGraph(egraph_of(workload, hardware, covered=False))
    sizes_of = block_sizes(Library(hardware.atoms, (hardware.memory_config,)))
    is_lifelike = hardware.atoms[-1].values().get("classify") and rng.random() < 0.7

    def choose(value):
        """Any option; or, as a search would, one of the longest that some atom takes."""
        jobs = [(o, o.call.job) for o in value.options if o.call and o.call.job and is_lifelike]
        taken = [o for o, job in jobs if any(atom.accepts(job) for atom in hardware.atoms)]
        longest = max((len(stages_of(o.call.kernel)) for o in taken), default=0)
        best = [o for o in taken if len(stages_of(o.call.kernel)) == longest > 1]
        return pick(rng, best or value.options)

    decisions = {value: Decision(choose(value)) for value in graph.order}

    def place(option):
        job = option.call.job
        constant = not job or not job.weights or option.operands[1][0].fixed
        units = [
            unit
            for unit, atom in zip(hardware.units, hardware.atoms, strict=True)
            if is_able(atom, option.call, constant)
        ]
        for _ in range(200 if units and (is_lifelike or rng.random() < 0.9) else 0):
            unit = pick(rng, units)
            if not (tilings := option.call.tilings(sizes_of[hardware.atom(unit)])):
                continue
            offered = pick(rng, tilings)
            axes = zip((job.m, job.k, job.n), offered.sizes, strict=True)
            sizes = (int(pick(rng, [whole, size, rng.integers(whole) + 1])) for whole, size in axes)
            tiling = Tiling(pick(rng, ORDERS), *sizes, offered.taps, pick(rng, [0, 0, 0, 1, 3, 8]))
            if fits(job, tiling, hardware.atom(unit), hardware.scratchpads):
                return unit, tiling
        return HOST, None

    placements = {v: place(d.option) for v, d in decisions.items() if d.option.call}
    # Most rearrangements that only atoms read become views.
    needed = set(real := set(graph.outputs.values()))
    for value in filter(needed.__contains__, reversed(graph.order)):
        needed.update((option := decisions[value].option).children)
        if option.runs and value not in real and rng.random() < 0.9:
            placements[value] = VIEW, None
        elif option.call and option.call.is_view:
            real.update(option.children * (value in real))
        elif placements.get(value, (HOST,))[0] == HOST:
            real.update(option.children)
    plan = Plan(Lowering(graph)(decisions, placements), hardware, resident=resident)
    return _with_groups(rng, plan)


def _with_groups(rng, plan):
    """Some runs of steps become groups, in bands of any size that fits."""
    hardware, places = plan.hardware, []

    def banded(step, follows):
        job = step.job
        width = job.x.pixel_axes[1].outputs if job.x.is_image else int(rng.integers(1, 9))
        rows = min(width * pick(rng, [1, 1, 2, 3]), job.m)
        return replace(step, tiling=Tiling("mnk", rows, job.k, job.n, step.tiling.taps, 0, follows))

    def can_run(group):
        with suppress(UnfitGroup):
            sizes = hardware.scratchpads
            fit = all(fits(s.job, s.tiling, hardware.atom(s.unit), sizes) for s in group)
            return fit and allocate(group, hardware)

    for steps in (phase for phase in plan.phases() if isinstance(phase, list)):
        first = 0
        while first < len(steps):
            group = []
            for step in steps[first : first + pick(rng, [1, 3, 6, 6])]:
                if not can_run([*group, longer := banded(step, int(bool(group)))]):
                    break
                group.append(longer)
            places += [(step, (step.unit, step.tiling)) for step in group] * (len(group) > 1)
            first += max(len(group), 1)
    tags = {step.operation: placement_tags(*place, step.rewrites) for step, place in places}
    return Plan(plan.mapping.retagged(tags), hardware, resident=plan.resident)


def random_samples(rng, workload, count=2):
    specs = {name: Spec((count, *s.shape), s.dtype) for name, s in workload.inputs.items()}
    return Samples.of({name: random_array(rng, s) for name, s in specs.items()}, workload.inputs)


def assert_same(got, wanted):
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        for name in wanted:
            assert_same(got[name], wanted[name])
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)
