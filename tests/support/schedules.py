"""Seeded random products, and random schedules of any workload."""

import numpy as np

import codesign as cd
from codesign.ir.dtypes import Spec, limits
from codesign.ir.fixed_point import ROUNDINGS, scale_parts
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


def _weights(rng, graph, *shape):
    return graph.constant(random_array(rng, Spec(shape, "int8")))


def _requantised(rng, graph, sums, terms, dtype="int8"):
    """Return sums as bytes that use their range, with a clamp at times."""
    columns, zero = sums.shape[-1], zero_point(rng, dtype)
    bias = rng.integers(-3000, 3000, columns)
    scales = rng.uniform(0.3, 1, pick(rng, [(), columns])) / (90 * np.sqrt(terms))
    if rng.random() < 0.2 and scales.shape:  # a dead channel, as trained models have
        bias[0], scales[0] = 2**30, 1e-8
    y = graph.bias(sums, graph.constant(bias, "int32"))
    y = graph.requantize(y, scales, dtype=dtype, zero_point=zero, rounding=pick(rng, ROUNDINGS))
    return graph.clamp(y, zero, None) if rng.random() < 0.5 else y


def random_layers(rng, count=6):
    """Independent layers of bytes, dense and depthwise, with the epilogues that networks have."""
    graph = cd.Graph("layers")
    for number in range(count):
        dtype, channels = pick(rng, ["int8", "int8", "uint8"]), pick(rng, [1, 3, 8, 16, 21, 40])
        shape = int(rng.integers(1, 3)), *rng.integers(5, 10, 2).tolist(), channels
        x, taps = (
            graph.input(f"x{number}", shape, dtype),
            pick(rng, [(1, 1), (3, 3), (2, 5), (3, 1)]),
        )
        is_depthwise = number % 2 and channels > 1
        depth, filters = (1, channels) if is_depthwise else (channels, pick(rng, [5, 16, 32, 70]))
        window = {
            "strides": rng.integers(1, 4, 2).tolist(),
            "dilations": [pick(rng, [1, 1, 2]) if taps[1] < 5 else 1 for _ in taps],
            "padding": rng.integers(0, 3, 4).tolist(),
        }
        y = graph.conv(
            x,
            _weights(rng, graph, *taps, depth, filters),
            groups=channels // depth,
            x_zero_point=zero_point(rng, dtype),
            **(window if taps != (1, 1) or rng.random() < 0.3 else {}),
        )
        y = _requantised(rng, graph, y, taps[0] * taps[1] * depth, dtype)
        if rng.random() < 0.3:
            y = graph.apply("cd:lookup", y, graph.constant(random_array(rng, Spec((256,), dtype))))
        if rng.random() < 0.5:
            low, high = limits(dtype)
            scales = rng.permutation([0.5, rng.uniform(0.05, 0.5)]).tolist()
            params = dict(
                zip(
                    ("x_scale", "y_scale", "scale"),
                    map(scale_parts, (*scales, 1.9 / 2**20)),
                    strict=True,
                )
            )
            params |= {f"{side}zero_point": zero_point(rng, dtype) for side in ("x_", "y_", "")}
            both = [y, graph.input(f"other{number}", y.shape, dtype)][:: pick(rng, [1, -1])]
            y = graph.apply(
                "cd:scaled_add", *both, low=low + pick(rng, [0, 99]), high=high, **params
            )
        graph.output(f"y{number}", y)
    return graph.workload()


def random_views(rng):
    """Products that read slices and concatenations of channels, and a padded image."""
    graph, unit = cd.Graph("views"), pick(rng, [3, 16, 16])
    x = graph.input("x", (2, 7, 6, 3 * unit))

    def channels(tensor, first, stop):
        end = *tensor.shape[:3], stop * unit
        return graph.apply("cd:slice", tensor, start=(0, 0, 0, first * unit), end=end)

    def layer(tensor, taps, filters, **more):
        depth = tensor.shape[-1] // more.get("groups", 1)
        sums = graph.conv(tensor, _weights(rng, graph, taps, taps, depth, filters), **more)
        return _requantised(rng, graph, sums, taps * taps * depth)

    part = channels(x, 1, 3)
    made = layer(part, 3, 2 * unit, padding=[1] * 4)
    graph.output("sum", made + part)
    joined = graph.apply("cd:concat", channels(x, 0, 1), made, part, axis=3)
    graph.output("pointwise", layer(joined, 1, 5))
    graph.output("depthwise", layer(channels(joined, 2, 4), 2, 2 * unit, groups=2 * unit))
    padded = graph.apply("cd:pad", joined, before=(0, 1, 2, 0), after=(0, 2, 0, 0), value=7)
    graph.output(
        "padded", layer(padded, 3, 4, x_zero_point=7, strides=(2, 1), padding=(0, 0, 1, 1))
    )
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
