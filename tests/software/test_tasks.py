"""The task runtime, and the dependences between its bands."""

import threading
import time

import numpy as np
import pytest

import codesign as cd
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.functions import Unary
from codesign.schedule.program import Stored, compile_program
from codesign.search.on_cpu import software_plan
from codesign.software.accesses import accesses
from codesign.software.fusion import Fusion
from codesign.software.launcher.bands import Bands, Dependence
from codesign.software.launcher.tasks import execute
from codesign.toolflow.verify.driver import Session
from codesign.toolflow.verify.harness import Harness
from tests.support.designs import assert_same, pick
from tests.support.wavefront import watching


def one_layer(rng):
    """With no zero among its weights, so that a result changes with all that it reads."""
    graph, shape = (
        cd.Graph(),
        (int(rng.integers(1, 3)), int(rng.integers(3, 9)), int(rng.integers(3, 6)), 2),
    )
    x = graph.input("x", shape, "int32")
    taps = int(rng.integers(1, 4))
    motion = {
        "strides": (int(rng.integers(1, 4)), 1),
        "padding": (*rng.integers(0, taps, 2).tolist(), 0, 0),
    }
    made = [
        lambda: graph.conv(x, graph.constant(np.ones((taps, 2, 2, 3)), "int32"), **motion),
        lambda: graph.pool(x, "sum", (taps, 1), **motion),
        lambda: x @ graph.constant(np.ones((2, 3)), "int32"),
        lambda: x + x,
    ]
    graph.output("y", pick(rng, made[:1] + made)())
    return graph.workload()


def random_bands(rng, samples, rows, cols):
    period = pick(rng, [samples * rows, rows, *(d for d in range(1, rows) if rows % d == 0)])
    return Bands(samples * rows, cols, period, int(rng.integers(1, period + 1)))


@pytest.mark.parametrize("seed", range(40))
def test_tile_dependences_are_those_that_brute_force_finds(seed):
    """Each line of the input is changed in turn, to see which rows of the result follow."""
    rng, samples = np.random.default_rng(seed), 2
    workload = one_layer(rng)
    [statement] = Fusion(software_plan(workload)).greediest()
    shape = workload.inputs["x"].shape
    # A window is taken to read whole lines, so those are the writer's rows.
    cols = (
        shape[2] * shape[3] if statement.head and statement.ops[0].kernel.NAME != "cd:matmul" else 2
    )
    writer = random_bands(rng, samples, int(np.prod(shape)) // cols, cols)
    reader = random_bands(rng, samples, statement.m, statement.n)
    found = Dependence(writer, reader, [access for _, access in accesses(statement)])

    edges = set()
    for band in range(writer.total):
        x, own = np.zeros((samples, *shape), np.int32), writer.elements_of(band)
        x.reshape(-1)[own.start : own.stop] = 1
        changed = workload.evaluate(x).reshape(reader.rows, -1).any(axis=1)
        edges |= {(band, b) for b in range(reader.total) if changed[reader.rows_of(b)].any()}
    # A band also waits for the lines that a stride passes over, between those that it reads.
    for band in range(reader.total):
        needed = [a for a, b in edges if b == band]
        edges |= {(a, band) for a in range(min(needed), max(needed))}
    assert sorted((a, b) for a in range(writer.total) for b in found.feeds(a)) == sorted(edges)
    assert sorted((a, b) for b in range(reader.total) for a in found.needs(b)) == sorted(edges)


class Stencil:
    """Each cell needs the three above it."""

    def __init__(self, depth, width, work=lambda task: None):
        self.depth, self.width, self.work, self.done = depth, width, work, []

    def near(self, level, cell):
        return [(level, c) for c in range(max(cell - 1, 0), min(cell + 2, self.width))]

    def sources(self):
        return ((0, cell) for cell in range(self.width))

    def successors(self, task):
        return self.near(task[0] - 1, task[1]) if 1 - task[0] < self.depth else []

    def predecessors(self, task):
        return len(self.near(*task))

    def is_exclusive(self, task):
        return False

    def run(self, task):
        assert not task[0] or set(self.near(task[0] + 1, task[1])) <= set(self.done)
        self.work(task)
        self.done.append(task)


@pytest.mark.parametrize("workers", [1, 4])
def test_each_task_runs_once_after_its_inputs_with_no_barrier(workers):
    graph = Stencil(5, 60, lambda task: time.sleep(0))
    with watching() as seen:
        execute(graph, workers)
    assert seen.tasks == len(set(graph.done)) == len(graph.done) == 300
    assert graph.done.index((-4, 30)) < graph.done.index((0, 59)) or workers > 1


def test_live_tasks_and_memory_follow_the_wavefront():
    def run(height):
        graph = cd.Graph()
        x = graph.input("x", (1, height, 8, 4))
        for _ in range(3):
            x = graph.requantize(
                graph.conv(x, graph.constant(np.ones((3, 3, 4, 4)), "int8"), padding=[1] * 4), 0.1
            )
        graph.output("y", x)
        schedule = cd.loops(graph, "cpu", threads=1)
        for name in schedule.nests:
            schedule = schedule.reset(name).split(name, "m", 16).bind(name, "mo", "threads")
        with watching() as seen:
            assert_same(schedule.run(), graph.workload().evaluate())
        return seen

    few, many = run(40), run(400)
    assert many.tasks == 10 * few.tasks == 600
    assert (many.most_live, many.most_bytes) == (few.most_live, few.most_bytes)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_ends_the_run_cleanly(error):
    running = set()

    def work(task):
        if task == (-2, 5):
            raise error
        running.add(task)
        time.sleep(0.001)
        running.remove(task)

    with pytest.raises(error):
        execute(graph := Stencil(4, 500, work), 3)
    assert not running and len(graph.done) < 1000 and (-3, 5) not in graph.done
    execute(graph := Stencil(2, 9), 3)
    assert len(graph.done) == 18


@pytest.fixture(scope="module")
def mixed():
    """The host works before and after the accelerator's one launch."""
    graph = cd.Graph()
    x = graph.apply("cd:unary", graph.input("x", (8, 32)), function="abs")
    graph.output(
        "y", graph.apply("cd:unary", x @ graph.constant(np.eye(32), "int8"), function="negate")
    )
    return graph.workload(), cd.explore(graph, max={"macs": 1}).fastest()


def test_the_host_works_while_the_accelerator_does(mixed, monkeypatch):
    workload, design = mixed
    before, _, after = compile_program(design._placed).phases
    busy, hosted, images, evaluate = threading.Lock(), threading.Semaphore(0), [], Unary.evaluate

    def host(kernel, x):
        hosted.release()
        return evaluate(kernel, x)

    def start(memory, entry, entry_bytes):
        """It does not finish the first sample until the host has begun another."""
        assert busy.acquire(blocking=False)
        if not start.calls:
            assert hosted.acquire(timeout=30) and hosted.acquire(timeout=30)
        start.calls += 1
        x = np.frombuffer(memory, np.int8, 256, before.results[0].offset)
        np.frombuffer(memory, np.int32, 256, after.operands[0].offset)[:] = x
        time.sleep(0.002)
        busy.release()

    def allocate(size):
        images.append(bytearray(size))
        return images[-1]

    x, start.calls = np.random.default_rng(0).integers(-128, 128, (40, 8, 32), np.int8), 0
    wanted = workload.evaluate(x)
    monkeypatch.setattr(Unary, "evaluate", host)
    assert_same(design.drive(x, start, allocate=allocate), wanted)
    assert start.calls == 40 and 2 <= len(images) <= 5


def test_driving_the_simulated_hardware(mixed, icarus):
    workload, design = mixed
    hardware, starts = design._plan.hardware, compile_program(design._placed).launches

    def start(memory, entry, entry_bytes):
        own = [each for each in starts if (each.entry, each.entry_bytes) == (entry, entry_bytes)]
        everything = {"memory": Stored(0, Spec(memory.shape, "uint8"))}
        session = Session(hardware.bus.bytes, own, {}, everything, [], [{}])
        memory[:] = Harness(hardware, icarus).run(memory.tobytes(), session)[0].tensors["memory"]

    x = np.random.default_rng(0).integers(-128, 128, (3, 8, 32), np.int8)
    assert_same(design.drive(x, start), workload.evaluate(x))


def test_driving_preloads_resident_weights_once(libraries):
    design = cd.explore("example:vecmat32", atoms=libraries.one, resident=True).fastest()
    program, entries = compile_program(design._placed), []
    design.drive(np.zeros((5, 1, 32), np.int8), lambda memory, entry, size: entries.append(entry))
    assert entries == [program.preload.entry, *[program.launches[0].entry] * 5]
