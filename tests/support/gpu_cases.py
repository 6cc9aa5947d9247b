"""The cases that every tier of the CUDA backend runs, each with the values that it must give."""

import numpy as np

import codesign as cd
from codesign.api.backends import open_backend
from codesign.api.loops import schedule_of
from codesign.search.on_cpu import software_plan
from tests.support import kernel_cases
from tests.support.designs import random_samples
from tests.support.schedules import float_layers, random_products, random_views

CASES = [
    *(f"kernels {name}" for name in kernel_cases.CASES),
    *(f"{kind} {seed}" for kind in ("mma", "dp4a", "views") for seed in range(4)),
    "floats",
    "subnormals",
]


def scheduled(plan, backend, *, tensor_cores=True):
    schedule = schedule_of(plan, open_backend(backend, None))
    own = schedule._backend
    choices = ((n.statement, own.usual(n.statement) | {"mma": 0}) for n in schedule._nests)
    return schedule if tensor_cores else schedule._with([own.nest(*pair, 1) for pair in choices])


def subnormals(backend):
    """A GPU takes a subnormal operand for zero, and gives zero for a subnormal result."""
    graph, tiny = cd.Graph(), np.finfo(np.float32).tiny
    x = graph.input("x", (4,), "float32")
    graph.output("y", graph.apply("cd:multiply", x, graph.constant([4, 4, 0.25, 0.25], "float32")))
    given = np.array([[tiny / 2, tiny, tiny, 4 * tiny]], np.float32)
    return cd.loops(graph, backend), {"x": given}, np.array([[0, 4 * tiny, 0, tiny]], np.float32)


def gpu_case(name, backend):
    """Return a case's schedule, its inputs and its outputs."""
    kind, _, which = name.partition(" ")
    if kind == "subnormals":
        return subnormals(backend)
    if kind == "kernels":
        workload, plan, inputs = kernel_cases.case(int(which) if which.isdigit() else which)
        return scheduled(plan, backend), inputs, workload.evaluate(inputs)
    rng = np.random.default_rng(int(which or 0))
    make = {"floats": lambda _: float_layers(), "views": random_views}.get(kind)
    workload = make(rng) if make else random_products(rng, 8)
    inputs = random_samples(rng, workload, 3).stacked
    schedule = scheduled(software_plan(workload), backend, tensor_cores=kind != "dp4a")
    return schedule, inputs, workload.evaluate(inputs)
