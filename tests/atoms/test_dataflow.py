"""Layer pipelines against the NumPy reference, and their timing against simulation."""

import numpy as np
import pytest
from amaranth.hdl import Module, Signal

import codesign as cd
from codesign.atoms.dataflow import pipeline_in
from codesign.atoms.dataflow.adders import Adder
from codesign.atoms.dataflow.core import has_room
from codesign.atoms.dataflow.layer import Bounds, Layer
from codesign.atoms.dataflow.pipeline import Pipeline, beat_sizes
from codesign.atoms.dataflow.stage import Fold, Stage
from codesign.atoms.dataflow.unrolled import weighted_sums
from codesign.atoms.dataflow.window import Window
from codesign.hardware.isa import QUEUE_LATENCY
from codesign.toolflow.synth.pipelines import randomly_folded
from codesign.toolflow.verify.amaranth_bench import amaranth_simulator
from codesign.toolflow.verify.compare import verify
from codesign.toolflow.verify.streaming import played, results_of, verify_stream
from tests.support.designs import constant, random_samples
from tests.support.pipelines import random_pipeline


def step_starts(pipeline, depths, samples):
    """Run the stages' handshakes cycle by cycle, and return when each step began."""
    timing, source = pipeline.timing, pipeline.input
    # For each: the streams that it reads, its steps, and the delay of a result.
    actors = [([], [(False, True, source.beats)] * source.stream.pixels * samples, 0)]
    for stage in pipeline.stages:
        window, due = stage.layer.window, set(stage.layer.window.due_steps)
        steps = [
            (n < window.pixels, n in due, stage.cycles if n in due or window.rounds > 1 else 1)
            for n in range(window.steps)
        ]
        actors.append((stage.layer.sources, steps * window.images * samples, stage.latency))
    last = [(True, False, pipeline.output.beats)] * pipeline.output.stream.pixels * samples
    actors.append(([len(pipeline.stages)], last, 0))
    queues, starts, ends = {edge: [] for edge in depths}, [[] for _ in actors], {}
    for now in range(2 * (timing.latency + samples * timing.interval)):
        for me, (sources, steps, _) in enumerate(actors):
            if me not in ends and (done := len(starts[me])) < len(steps):
                takes, gives, cycles = steps[done]
                heads = (queues[each, me - 1][:1] for each in sources if takes)
                has_room = all(
                    len(q) < depths[e] for e, q in queues.items() if e[0] == me and gives
                )
                is_time = me or now * source.stream.pixels >= done * timing.interval
                if is_time and has_room and all(head and head[0] <= now for head in heads):
                    starts[me].append(now)
                    ends[me] = now + cycles - 1
        for me in [me for me, end in ends.items() if end == now]:
            sources, steps, latency = actors[me]
            takes, gives, _ = steps[len(starts[me]) - 1]
            for each in sources if takes else ():
                queues[each, me - 1].pop(0)
            for queue in (queue for edge, queue in queues.items() if edge[0] == me and gives):
                queue.append(now + latency + QUEUE_LATENCY)
            del ends[me]
    return starts


def seeds(quick, every):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, every))]


@pytest.mark.parametrize("seed", seeds(6, 80))
def test_a_random_core_is_exact_in_values_and_cycles(seed):
    workload, plan, rng = random_pipeline(seed)
    samples, pipeline = random_samples(rng, workload, 2), pipeline_in(plan.hardware)
    assert verify_stream(workload, plan, pipeline, samples, "amaranth").failure is None


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 7])
def test_a_queue_has_room_exactly_until_its_depth_is_reserved(depth):
    """One place too many does not show at the ports, because the queue's head register holds it."""
    m, reserves, frees = Module(), Signal(), Signal()
    room = has_room(m, depth, reserves, frees, "queue")
    rng, reserved = np.random.default_rng(depth), [0]

    async def play(context):
        for would_reserve, would_free in rng.random((400, 2)) < 0.5:
            assert context.get(room) == (reserved[-1] < depth)
            more = int(would_reserve and reserved[-1] < depth)
            fewer = int(would_free and reserved[-1] > 0)
            context.set(reserves, more)
            context.set(frees, fewer)
            reserved.append(reserved[-1] + more - fewer)
            await context.tick()

    simulator = amaranth_simulator(m)
    simulator.add_clock(1e-8)
    simulator.add_testbench(play)
    simulator.run()
    assert set(reserved) == set(range(depth + 1))


@pytest.mark.parametrize("seed", seeds(2, 30))
def test_stalls_at_both_ports_change_no_value_and_never_deadlock(seed):
    workload, plan, rng = random_pipeline(100 + seed)
    x, pipeline = random_samples(rng, workload, 3).stacked["x"], pipeline_in(plan.hardware)
    got = results_of(pipeline, played(pipeline, x, None, stalls=rng.uniform(0.05, 0.5)))
    np.testing.assert_array_equal(got, workload.evaluate(x).reshape(3, -1))


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_a_random_pipeline_is_exact_in_verilog_behind_the_shell(seed, simulator):
    workload, plan, rng = random_pipeline(200 + seed)
    assert (
        verify(workload, plan, random_samples(rng, workload, 2), simulator="icarus").failure is None
    )


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_each_queue_is_just_deep_enough_that_no_step_waits(seed):
    pipeline = pipeline_in(random_pipeline(seed)[1].hardware)
    if seed % 2:  # so that many samples are under way at once
        stages = (Stage(layer, Fold(layer.terms, layer.channels)) for layer in pipeline.layers)
        widest = (
            p._replace(bytes=max(beat_sizes(*p[:2]))) for p in (pipeline.input, pipeline.output)
        )
        pipeline = Pipeline(tuple(stages), *widest)
    depths, samples = pipeline.timing.depths, 2 * pipeline.timing.samples + 2
    unhindered = step_starts(pipeline, dict.fromkeys(depths, 10**6), samples)
    assert step_starts(pipeline, depths, samples) == unhindered
    for edge, depth in depths.items():
        assert step_starts(pipeline, depths | {edge: depth - 1}, samples) != unhindered


@pytest.mark.parametrize("seed", range(6))
def test_shared_adders_give_the_products_and_are_fewer_than_the_weights_digits(seed):
    rng, x = np.random.default_rng(seed), Bounds(-5, 9)
    weights = rng.integers(-60, 60, (1, 14, 9)) * (rng.random((1, 14, 9)) < 0.8)
    start = rng.integers(-99, 99, 9)
    [network] = weighted_sums(Layer("", [], x, Window(1), 9, start, x, True, weights=weights))
    inputs = rng.integers(-5, 10, (50, 14))
    values = list(inputs.T)
    for made in network.made:
        terms = (
            [(values[t.value] << t.shift) * (-1) ** t.is_negative for t in made]
            if isinstance(made, Adder)
            else [made]
        )
        values.append(sum(terms))
    assert all(
        low <= np.min(v) and np.max(v) <= high
        for v, (low, high) in zip(values, network.bounds, strict=True)
    )
    got = np.array([values[term.value] << term.shift for term in network.outputs]).T
    np.testing.assert_array_equal(got, inputs @ weights[0] + start)
    assert len(list(network.adders)) < 0.8 * np.bitwise_count(abs(weights) ^ 3 * abs(weights)).sum()


def test_a_transposition_before_a_flattened_product_goes_into_its_weights():
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.conv(graph.input("x", (2, 3, 4, 2)), constant(graph, rng, (2, 2, 2, 3)))
    x = graph.reshape(graph.transpose(graph.requantize(x, 0.004), (0, 3, 1, 2)), (2, 18))
    graph.output("y", x @ constant(graph, rng, (18, 4)))
    plan = randomly_folded(rng, workload := graph.workload(), 12)
    samples, pipeline = random_samples(rng, workload, 2), pipeline_in(plan.hardware)
    assert verify_stream(workload, plan, pipeline, samples, "amaranth").failure is None


@pytest.mark.parametrize("seed", seeds(3, 20))
def test_a_padded_mean_divides_by_the_taps_inside_the_image(seed):
    rng, graph = np.random.default_rng(seed), cd.Graph()
    x = graph.conv(graph.input("x", (1, 5, 6, 2)), constant(graph, rng, (1, 1, 2, 3)))
    size = rng.integers(2, 5, 2).tolist()
    before = [int(rng.integers(taps)) for taps in size]
    padding = before[0], size[0] - 1 - before[0], before[1], size[1] - 1 - before[1]
    window = {"size": size, "padding": padding, "strides": rng.integers(1, 3, 2).tolist()}
    graph.output("y", graph.apply("cd:pool", graph.requantize(x, 0.01), mode="average", **window))
    plan = randomly_folded(rng, workload := graph.workload(), 12)
    samples, pipeline = random_samples(rng, workload, 2), pipeline_in(plan.hardware)
    assert len(pipeline.stages) == 2
    assert verify_stream(workload, plan, pipeline, samples, "amaranth").failure is None
