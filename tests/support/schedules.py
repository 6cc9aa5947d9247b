"""Seeded random products, and random schedules of any workload."""

import numpy as np

import codesign as cd
from codesign.ir.dtypes import Spec
from codesign.ir.samples import random_array
from tests.support.designs import pick, zero_point


def random_products(rng, count=3):
    """Independent layers of every sort that has a loop over k, with awkward and round sizes."""
    graph = cd.Graph("products")

    def size():
        return int(pick(rng, [1, 3, 16, 32, 48, *rng.integers(1, 80, 3)]))

    def tensor(name, shape, dtype, varies):
        if varies:
            return graph.input(name, shape, dtype)
        return graph.constant(random_array(rng, Spec(shape, dtype)))

    for number in range(count):
        types = pick(
            rng, [rng.choice(["int8", "uint8"], 2)] * 4 + [["int16"] * 2, ["int32", "int8"]]
        )
        zeros = {
            f"{n}_zero_point": zero_point(rng, str(t)) for n, t in zip("xw", types, strict=True)
        }
        form, k, n, varies = (
            pick(rng, ["matrix", "batched", "conv", "conv"]),
            size(),
            size(),
            rng.random() < 0.3,
        )
        if form == "conv":
            groups, taps = pick(rng, [1, 1, 1, 2, 5]), rng.integers(1, 4, 2).tolist()
            x_shape = (
                int(rng.integers(1, 3)),
                *rng.integers(5, 9, 2).tolist(),
                groups * (k := min(k, 32)),
            )
            w_shape = *taps, k, groups * n
            zeros |= {"groups": groups, "padding": rng.integers(0, 3, 4).tolist()}
            zeros |= {name: rng.integers(1, 3, 2).tolist() for name in ("strides", "dilations")}
        else:
            batch = (3,) * (form == "batched")
            x_shape, w_shape = (*batch, size(), k), (*batch, k, n)
        x = tensor(f"x{number}", x_shape, types[0], not varies or rng.random() < 0.8)
        w = tensor(f"w{number}", w_shape, types[1], varies)
        y = (graph.conv if form == "conv" else graph.matmul)(x, w, **zeros)
        if rng.random() < 0.5:
            y = graph.bias(y, tensor("", y.shape[-1:], "int32", False))
            y = graph.requantize(y, rng.uniform(1, 2, y.shape[-1]) * 2.0**-24, rounding="double")
        graph.output(f"y{number}", y)
    return graph.workload()


def random_step(rng, schedule):
    name, loops = pick(rng, list(schedule.nests.items()))
    loop, places = (
        pick(rng, loops),
        ["threads"] if schedule.backend == "cpu" else ["threads", "blocks"],
    )
    match rng.integers(12):
        case 0 | 1 | 2:
            return schedule.split(name, loop, int(pick(rng, [1, 2, 3, 4, 5, 8, 16, 20, 32, 100])))
        case 3 | 4:
            return schedule.reorder(name, *rng.permutation(loops)[: rng.integers(2, 6)].tolist())
        case 5 | 6:
            return schedule.stage(name, pick(rng, "xw"), loop)
        case 7:
            return schedule.unroll(name, loop)
        case 8:
            return schedule.vectorize(name, pick(rng, [loop, loops[-1], loops[-1]]))
        case 9:
            return schedule.bind(name, pick(rng, [loop, loops[0]]), pick(rng, places))
        case 10:
            return schedule.fuse(name, pick(rng, list(schedule.nests)))
    return pick(rng, [schedule.separate, schedule.reset, *[lambda _: schedule] * 4])(name)


def random_schedule(rng, schedule, steps):
    """Each step that is neither refused nor beyond the backend."""
    for _ in range(steps):
        try:
            changed = random_step(rng, schedule)
            assert changed.source
        except cd.InputError:
            continue
        schedule = changed
    return schedule


def chain(shape=(40, 64), dtype="float32"):
    graph = cd.Graph("chain")
    x, y = (graph.input(name, shape, dtype) for name in "xy")
    graph.output("z", graph.relu(graph.clamp(x + y, -3, 100) + x))
    return graph.workload()


def float_layers():
    rng, graph = np.random.default_rng(0), cd.Graph("floats")

    def weights(*shape):
        return graph.constant(rng.standard_normal(shape) / 8, "float32")

    x = graph.input("x", (2, 9, 7, 4), "float32")
    x = graph.relu(graph.conv(x, weights(3, 3, 4, 20), padding=(1, 1, 0, 1)))
    x = graph.conv(x, weights(2, 2, 1, 20), groups=20, strides=(2, 1))
    for mode in ("max", "average"):
        x = graph.pool(x, mode, (2, 2), strides=(1, 1), padding=(1, 0, 0, 1))
    x = graph.apply("cd:multiply", x, x) @ graph.input("w", (20, 133), "float32")
    graph.output("y", graph.apply("cd:softmax", x @ weights(133, 5), beta=0.1))
    return graph.workload()
