"""A front that is not proved says why, and so does a search that cannot finish."""

import numpy as np
import pytest

import codesign as cd
from codesign.rewrites import saturate
from codesign.search import doubts, exploration, improve, layers, problem, trellis
from tests.support.designs import constant


@pytest.fixture
def explore(libraries, capsys):
    """It gives the front and its notices, once it has checked that they agree."""

    def run(workload="example:mlp", **options):
        front = cd.explore(workload, atoms=libraries.small, **options)
        said = capsys.readouterr().err
        assert front.summary["front_proved"] == ("not proved" not in said)
        return front, said

    return run


def test_a_proved_front_has_no_notice(explore):
    front, said = explore()
    assert front.summary["front_proved"] and "notice" not in said


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_sets": 2}, "stopped at its set limit"),
        ({"objectives": ["area", "dram_bytes"]}, "not for the objective dram_bytes"),
        ({"max": {"accel_cycles": 100}}, "the limit on accel_cycles rules out the fastest mapping"),
    ],
)
def test_what_was_asked_is_named(explore, options, reason):
    front, said = explore(**options)
    assert not front.summary["front_proved"] and reason in said


def test_too_many_designs_are_named(explore, monkeypatch):
    for module in (improve, doubts):
        monkeypatch.setattr(module, "MOST_DESIGNS", 2)
    assert "designs; 2 are kept; the front is not proved" in explore()[1]


def test_too_many_branches_are_named(explore, monkeypatch):
    for module in (trellis, doubts):
        monkeypatch.setattr(module, "MAX_STATES", 2)
    rng, graph = np.random.default_rng(0), cd.Graph("branches")
    x = graph.input("x", (4, 16))
    for name in "abc":
        graph.output(name, graph.requantize(x @ constant(graph, rng, (16, 8)), 0.01))
    front, said = explore(graph)
    assert front.summary["stop_reason"] == "saturated"
    assert "branches has so many tensors in use at once that the search kept only 2" in said


def test_the_node_limit_is_blamed_for_the_work_that_it_leaves_on_the_host(explore, monkeypatch):
    monkeypatch.setattr(saturate, "NODE_LIMIT", 1)
    said = explore(max_sets=2)[1]
    assert "its node limit" in said and "its set limit" in said
    assert "to the host. Rewriting met its limit" in said
    assert "taps" not in said and "no atom of the library" not in said


def test_work_that_would_fit_is_not_said_not_to(libraries):
    plan = cd.explore("example:mlp", atoms=libraries.one).fastest()._plan
    hosted = plan.placed(plan.hardware, [None] * len(plan.steps), resident=False, batch=1)
    reasons = {layers.why_on_host(hosted, s) for s in hosted.steps if s.kernel.macs(*s.specs)}
    assert reasons == {
        "an atom could run it, but the search stopped at a limit or found the host better"
    }


def test_work_that_does_not_fit_is_said_not_to(libraries):
    """One line of this filter's taps is far more than the scratchpad holds."""
    rng, graph = np.random.default_rng(0), cd.Graph()
    graph.output("y", graph.input("x", (8, 32)) @ constant(graph, rng, (32, 32)))
    image, filters = graph.input("image", (1, 3, 10, 4096)), constant(graph, rng, (1, 9, 4096, 1))
    graph.output("z", graph.conv(image, filters))
    table = cd.explore(graph, atoms=libraries.one).fastest().layers
    assert "no blocks for it that fit" in table.why_on_host[table.kernel == "conv"].item()


@pytest.mark.parametrize(
    ("module", "function", "words"),
    [
        (saturate, "_read", "building its e-graph; explore fewer layers"),
        (problem, "trellis_of", "hardware sets; lower --max-sets"),
        (exploration, "sweep", "hardware sets; lower --max-sets"),
    ],
)
def test_a_search_that_runs_out_of_memory_says_so(explore, monkeypatch, module, function, words):
    monkeypatch.setattr(module, function, lambda *_, **__: bytearray(2**60))
    with pytest.raises(cd.InputError, match=f"mlp: the search ran out of memory .*{words}"):
        explore()
