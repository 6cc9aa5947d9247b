"""Rules in the pattern language."""

import numpy as np
import pytest

import codesign as cd
from codesign import plugin
from codesign.hardware.library import Library
from codesign.rewrites.patterns import shipped_rules
from codesign.rewrites.soundness import check_rule
from codesign.search.library_facts import saturated
from codesign.search.lower import Lowering
from codesign.search.trellis import Decision
from codesign.search.values import ValueGraph
from tests.support.designs import SMALL, assert_same, constant, pick, random_samples

pytestmark = pytest.mark.usefixtures("plugins")


def rule(match, result, dtypes="int8, int32", more=""):
    inputs = ", ".join(f'{name}: {{shape: "[$s...]"}}' for name in "xyz" if f"${name}" in match)
    return f"""
    rules:
      mine:
        inputs: {{{inputs}}}
        constraints: {{dtype: {{enum: [{dtypes}]}}}}
        match: {match}
        result: {result}
        {more}
    """


ASSOCIATE = "cd:add(cd:add($x, $y), $z)", "cd:add($x, cd:add($y, $z))"


@pytest.mark.parametrize("shipped", shipped_rules(), ids=lambda each: each.name)
def test_our_own_rules_hold(shipped):
    for seed in range(3):
        assert check_rule(shipped, seed) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule("cd:relu(cd:add($x, $y))", "cd:add(cd:relu($x), cd:relu($y))"), "its match gives"),
        (rule(*ASSOCIATE, dtypes="float32"), "its match gives"),
        (
            rule("cd:relu(cd:unary($x, function=abs))", "cd:unary($x, function=abs)", "int32"),
            "-2147483648",
        ),
        (rule("cd:relu($x)", "cd:cast(cd:relu($x), dtype=int32)"), "its result int32"),
        (rule("cd:relu($x)", "cd:softmax($x)"), "its result fails"),
        (
            rule(
                "cd:relu(cd:clamp($x, low=$low))", "cd:clamp($x, low=$low)", more="params: {low: }"
            ),
            r"\$low = -",
        ),
    ],
)
def test_a_wrong_rule_is_refused_with_a_counterexample(text, message):
    with pytest.raises(plugin.Counterexample, match=f"(?s)the rule mine is wrong: .*{message}"):
        plugin.declare(text)


def test_the_counterexample_is_one():
    with pytest.raises(plugin.Counterexample) as caught:
        plugin.declare(rule("cd:relu(cd:add($x, $y))", "cd:add(cd:relu($x), cd:relu($y))"))
    [x], [y] = caught.value.inputs.values()
    with np.errstate(over="ignore"):
        assert x.size <= 4 and np.any(np.maximum(x + y, 0) != np.maximum(x, 0) + np.maximum(y, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rule("cd:softmax($x)", "$x"), "fits none of"),
        (rule("op:relu($x)", "cd:relu($x)"), "replaced by its body"),
        (
            rule("cd:transpose($x, axes=$p)", "$x", more="params: {p: {type: list, default: [0]}}"),
            "needs an enum",
        ),
        (rule("cd:relu($x)", "cd:broadcast($x, shape=[99999999999, $s...])"), "over the limit"),
        (rule("$x", "$x"), "must be a call"),
        (rule("cd:relu($x)", "$y"), "unknown symbol"),
    ],
)
def test_a_rule_that_cannot_be_used_is_refused(text, message):
    with pytest.raises(cd.InputError, match=message):
        plugin.declare(text)


def test_a_rule_that_is_wrong_only_beyond_its_test_is_caught_where_it_matches():
    text = rule(
        "cd:clamp($x, high=$high)",
        "cd:clamp($x, high=min($high, 999))",
        "int32",
        "params: {high: }",
    )
    plugin.declare(text)
    graph = cd.Graph()
    graph.output("y", graph.clamp(graph.input("x", (64,), "int32"), None, 5000))
    with pytest.raises(plugin.Counterexample, match="gives 5000, but its result 999"):
        cd.explore(graph)


def test_a_rule_halves_the_products_and_is_credited():
    rng, graph = np.random.default_rng(0), cd.Graph()
    x = graph.input("x", (16, 24), "int32")
    a, b = (constant(graph, rng, (24, 8), "int32") for _ in range(2))
    graph.output("y", graph.relu(x @ a + x @ b))
    front = cd.explore(graph, max={"macs": 4})
    assert front.smallest().figures["host_macs"] == graph.workload().macs // 2
    assert front.fastest().figures["host_macs"] == 0
    for design in front:
        assert "factor-left" in " ".join(design.layers.rewrites)
        assert_same(design.run(None, "numpy"), graph.workload().evaluate())


def test_params_are_bound_and_those_left_out_must_be_defaults():
    merged = "cd:clamp($x, low=max($low, 0))"
    plugin.declare(rule("cd:relu(cd:clamp($x, low=$low))", merged, more="params: {low: }"))
    graph = cd.Graph()
    x = graph.input("x", (50,))
    graph.output("once", graph.relu(graph.clamp(x, 5)))
    graph.output("twice", graph.relu(graph.clamp(x, 5, 9)))
    design = cd.explore(graph, max={"area": 0}).fastest()
    assert list(design.layers.kernel) == ["clamp", "clamp", "relu"]
    assert_same(design.run(None, "numpy"), graph.workload().evaluate())


def tangle(rng):
    graph = cd.Graph()
    values = [graph.input(name, (3, 3), "int32") for name in "xy"]
    values.append(constant(graph, rng, (3, 3), "int32"))
    zero = graph.constant(0, "int32")
    for _ in range(8):
        a, b, c = (pick(rng, values) for _ in range(3))
        values.append(
            pick(
                rng,
                [
                    lambda a, b, c: graph.relu(graph.relu(a)),
                    lambda a, b, c: graph.transpose(graph.transpose(a)),
                    lambda a, b, c: a + b + c,
                    lambda a, b, c: a + zero,
                    lambda a, b, c: a @ b + a @ c,
                    lambda a, b, c: a @ c + b @ c,
                    lambda a, b, c: graph.reshape(graph.relu(graph.reshape(a, (9,))), (3, 3)),
                ],
            )(a, b, c)
        )
    for name, value in zip("ab", values[-2:], strict=True):
        graph.output(name, value)
    return graph.workload()


@pytest.mark.parametrize("seed", range(16))
def test_every_extraction_is_right_under_rules_that_make_cycles(seed):
    rules = [
        ("cd:relu($x)", "cd:relu(cd:relu($x))"),
        ("cd:add($x, $y)", "cd:add($y, $x)"),
        ("cd:add($x, cd:literal(values=0, dtype=int32))", "$x"),
        ("cd:relu($x)", "cd:binary($x, cd:literal(values=0, dtype=$dtype), function=maximum)"),
        ASSOCIATE,
    ]
    for number, sides in enumerate(rules):
        plugin.declare(rule(*sides, dtypes="int32").replace("mine", f"mine{number}"))
    rng = np.random.default_rng(seed)
    inputs = random_samples(rng, workload := tangle(rng)).stacked
    graph = ValueGraph(saturated(workload, Library(SMALL.atoms, (SMALL.memory_config,))))
    for _ in range(6):
        decisions = {value: Decision(pick(rng, value.options)) for value in graph.order}
        assert_same(Lowering(graph)(decisions, {}).evaluate(inputs), workload.evaluate(inputs))
    if seed < 4:
        design = cd.explore(workload, max={"macs": 1, "area": 9000}).fastest()
        assert_same(design.run(inputs, "numpy"), workload.evaluate(inputs))
