"""The layout rules: what they make has the same values, and the search takes it where it pays."""

from collections import Counter

import numpy as np
import pytest

import codesign as cd
from codesign.ir.samples import random_array
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.source import Source
from tests.support.branching import random_branching
from tests.support.designs import constant

ATOMS = "[[systolic]]\nrows = 8\ncols = 8\ntable = 1\n[[vector]]\nlanes = 4\n"
MEMORIES = "[scratchpad]\nactivations = 65536\nweights = 32768\n[bus]\nbytes = 8"


def values_of(source, rng):
    workload = source.workload
    given = workload.trace({name: random_array(rng, s) for name, s in workload.inputs.items()})
    values = []
    for origin in source.origins:
        operands = [
            values[n].reshape(s.shape) for n, s in zip(origin.operands, origin.specs, strict=True)
        ]
        values.append(
            origin.kernel.evaluate(*operands)[0] if origin.kernel else given[origin.tensor]
        )
    return values


def test_every_rule_fires_on_random_graphs_and_keeps_every_value(monkeypatch):
    monkeypatch.setattr("codesign.rewrites.windows._SMALL_IMAGE", 0)
    rng, fired = np.random.default_rng(0), Counter()
    for _ in range(150):
        source = Source(random_branching(rng), layout_rules=LAYOUT_RULES)
        values = values_of(source, rng)
        assert source.stop_reason == "saturated"
        for old, new in source.equal:
            fired[source.origins[new].rule] += 1
            np.testing.assert_array_equal(values[new].ravel(), values[old].ravel(), strict=True)
    assert set(fired) == {rule.name for rule in LAYOUT_RULES}


@pytest.fixture(scope="module")
def fastest(tmp_path_factory):
    (atoms := tmp_path_factory.mktemp("library") / "atoms.toml").write_text(ATOMS + MEMORIES)

    def fastest(build, shape):
        graph, rng = cd.Graph(), np.random.default_rng(0)
        graph.output("y", build(graph, graph.input("x", shape), lambda *s: constant(graph, rng, s)))
        design = cd.explore(graph, atoms=atoms).fastest()
        assert "host" not in set(design.layers.unit)
        assert np.array_equal(design.run(backend="numpy"), graph.workload().evaluate())
        return design

    return fastest


def layer(graph, x, w, **motion):
    return graph.requantize(graph.conv(x, w, **motion), 0.001)


def rewrites(design):
    return set(" ".join(design.layers.rewrites).split())


def cycles(design):
    return design.figures["latency_cycles"]


def test_a_pad_before_a_window_costs_what_the_windows_own_does(fastest):
    def padded(g, x, w):
        return layer(
            g, g.apply("cd:pad", x, before=(0, 1, 1, 0), after=(0, 1, 1, 0)), w(3, 3, 8, 8)
        )

    plain = fastest(lambda g, x, w: layer(g, x, w(3, 3, 8, 8), padding=(1, 1, 1, 1)), (1, 9, 9, 8))
    explicit = fastest(padded, (1, 9, 9, 8))
    assert cycles(explicit) == cycles(plain) and "pad-joins-window" in rewrites(explicit)


@pytest.mark.parametrize(
    ("image", "filters"), [((1, 20, 768, 1), (1, 768, 1)), ((20, 768, 1, 1), (768, 1, 1))]
)
def test_a_product_written_as_a_filter_costs_what_the_product_does(fastest, image, filters):
    plain = fastest(lambda g, x, w: g.requantize(x @ w(768, 24), 0.001), (20, 768))
    spelt = fastest(lambda g, x, w: layer(g, x, w(*filters, 24)), image)
    assert cycles(spelt) == cycles(plain) and "filter-as-product" in rewrites(spelt)


def test_a_long_filter_that_slides_runs_on_the_array(fastest):
    design = fastest(
        lambda g, x, w: layer(g, x, w(1, 400, 1, 8), strides=(1, 160)), (1, 1, 2000, 1)
    )
    assert "filter-as-product" in rewrites(design)


def test_the_sum_of_an_image_larger_than_a_bank_runs_on_the_array(fastest):
    def summed(g, x, w):
        sums = g.apply("cd:pool", x, mode="sum", size=(40, 40), x_zero_point=-3)
        return g.requantize(sums, 0.01)

    assert "sum-as-product" in rewrites(fastest(summed, (2, 40, 40, 24)))


def test_only_the_part_of_a_product_that_is_read_is_computed(fastest):
    def first_row(g, x, w):
        return g.apply("cd:slice", g.requantize(x @ w(32, 32), 0.001), start=(0, 8), end=(1, 16))

    design = fastest(first_row, (50, 32))
    assert design.layers.macs.sum() == 32 * 8 and "slice-of-product" in rewrites(design)


def test_a_pointwise_layer_runs_before_its_upsample(fastest):
    def upsampled(g, x, w):
        for axis in (1, 2):
            x = g.apply("cd:gather", x, g.constant(np.arange(6).repeat(2), "int32"), axis=axis)
        return layer(g, layer(g, x, w(1, 1, 32, 8)), w(3, 3, 8, 8))

    design = fastest(upsampled, (1, 6, 6, 32))
    assert design.layers.macs[0] == 6 * 6 * 32 * 8 and "pointwise-before-upsample" in rewrites(
        design
    )


def test_a_table_costs_no_pass_even_after_a_concatenation(fastest):
    def joined(g, x, w):
        parts = (layer(g, x, w(3, 3, 8, 8)), layer(g, x, w(3, 3, 8, 16)))
        return layer(
            g, g.apply("cd:lookup", g.apply("cd:concat", *parts, axis=3), w(256)), w(1, 1, 24, 8)
        )

    design = fastest(joined, (1, 12, 12, 8))
    assert set(design.layers.unit) == {"systolic0", "view"}
    assert {"fuse-table", "elementwise-before-layout"} <= rewrites(design)


def test_a_concatenation_of_channels_never_crosses_the_bus(fastest):
    def block(g, x, w):
        first = layer(g, x, w(1, 1, 8, 16))
        second = layer(g, first, w(3, 3, 16, 16), padding=(1, 1, 1, 1))
        return layer(g, g.apply("cd:concat", first, second, axis=3), w(1, 1, 32, 8))

    moved = fastest(block, (1, 24, 24, 8)).layers.dram_bytes.sum()
    ends, weights = 2 * 24 * 24 * 8, 8 * 16 + 9 * 16 * 16 + 32 * 8
    assert moved < ends + weights + 24 * 24 * 16 / 2


def test_a_rearranged_output_is_copied_by_an_atom(fastest):
    design = fastest(lambda g, x, w: g.apply("cd:pad", x, before=(1, 2), after=(3, 0)), (30, 40))
    assert list(design.layers.unit) == ["view", "vector0"] and "copy-on-atom" in rewrites(design)


def test_a_mask_for_each_pixel_is_multiplied_on_an_atom(fastest):
    def masked(g, x, w):
        return g.requantize(g.apply("cd:multiply", x, layer(g, x, w(1, 1, 16, 1))), 0.01)

    assert "broadcast-as-view" in rewrites(fastest(masked, (1, 10, 10, 16)))
