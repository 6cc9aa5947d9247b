"""Each option that saves area, in RTL, on the layers and the values that it is for."""

import numpy as np
import pytest

import codesign as cd
from tests.support.designs import assert_same, constant

MEMORIES = "\n[scratchpad]\nactivations = 12288\nweights = 4096\n[bus]\nbytes = 8"


@pytest.fixture
def design_on(tmp_path):
    def design_on(library, graph):
        (atoms := tmp_path / "atoms.toml").write_text(library + MEMORIES)
        return cd.explore(graph, atoms=atoms).fastest()

    return design_on


def assert_exact(design, graph, x):
    result = design.verify(x)
    assert result.passed and result.simulated_cycles == design.figures["accel_cycles"]
    assert_same(result.outputs, graph.workload().evaluate(x))
    assert "host" not in set(design.layers.unit)


def test_a_strided_depthwise_unit_takes_several_pixels_at_once(design_on, simulator):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x = graph.input("x", (1, 9, 24, 4))
    for number, padding in enumerate([(1, 1, 1, 1), (0, 0, 1, 1)]):
        w = constant(graph, rng, (3, 3, 1, 4))
        sums = graph.conv(x, w, groups=4, strides=(2, 2), padding=padding, x_zero_point=-7)
        graph.output(f"y{number}", graph.requantize(sums, rng.uniform(0.002, 0.004, 4)))
    library = "[[depthwise]]\nwidth = 16\nnarrow = 1\naligned = 1\nstrided = "
    plain, strided = (design_on(library + channels, graph) for channels in "04")
    assert strided.figures["accel_cycles"] < 0.8 * plain.figures["accel_cycles"]
    assert_exact(strided, graph, rng.integers(-128, 128, x.shape, np.int8))


def test_a_vector_unit_with_no_multiplier_rounds_every_mean(design_on, simulator):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    x = graph.input("x", (1, 12, 12, 6))
    graph.output("ties", graph.pool(x, "average", (1, 2)))
    graph.output("edges", graph.pool(x, "average", (3, 4), padding=(1, 2, 1, 1)))
    graph.output("whole", graph.pool(x, "average", (12, 12)))
    graph.output("most", graph.pool(x, "max", (2, 2)))
    design = design_on("[[vector]]\nlanes = 2\nnarrow = 1\nmultiply = 0", graph)
    assert design.figures["dsps"] == 0
    values = rng.integers(-128, 128, x.shape, np.int8)
    values[..., :2] = -128, 127
    assert_exact(design, graph, values)


def test_a_short_requantiser_saturates_only_where_the_result_does(design_on, simulator):
    graph, rng = cd.Graph(), np.random.default_rng(0)
    weights = rng.integers(-128, 128, (40, 6))
    weights[:, :2] = -128, 127
    x = graph.input("x", (64, 40))
    graph.output("y", graph.requantize(x @ graph.constant(weights, "int8"), 2**-9, zero_point=-128))
    design = design_on("[[systolic]]\nrows = 5\ncols = 6\nnarrow = 1\nsum_bits = 18", graph)
    # Rows of equal values take the first sums from far below the 18 bits to far above.
    values = np.linspace(-128, 127, 64).astype(np.int8)[:, None].repeat(40, axis=1)
    assert abs(values.astype(int) @ weights).max() > 2**19
    assert_exact(design, graph, values)
