"""Every rule has an obligation, and every obligation holds."""

import sys

import numpy as np
import pytest
import z3
from amaranth.hdl import Value
from amaranth.lib.wiring import In
from amaranth.sim import Simulator

from codesign.api.cli.main import main
from codesign.atoms import KINDS
from codesign.ir.sparse.notation import parse
from codesign.rewrites import indexed, patterns
from codesign.rewrites.layout import LAYOUT_RULES
from codesign.rewrites.software import RULES
from codesign.rtl.control import Control
from codesign.rtl.requantize import Requantizer
from codesign.rtl.walker import BeatWalker
from codesign.toolflow.proofs import control as proofs
from codesign.toolflow.proofs.catalogue import obligations, verdict
from codesign.toolflow.proofs.circuit import Circuit
from codesign.toolflow.proofs.obligation import Obligation, Refuted, prove
from codesign.toolflow.proofs.sums import normal_form

LONG = [
    "gateware/round-*",
    "gateware/scale-*",
    "gateware/*-in-logic",
    "gateware/queue",
    "rule/densify",
    "gateware/unpack",
    "rule/im2col",
    "rule/pool-as-elements",
    "rule/pack-taps",
    "rule/fuse-table",
    "rule/fuse-residual",
    "rule/depthwise-direct",
    "rule/fuse-epilogue",
    "loops/*",
    "verilog/*",
]


def test_every_rule_has_one_obligation():
    of_atoms = [rule for kind in KINDS.values() for rule in (*kind.rules(), *kind.patterns())]
    rules = [
        *(rule.name for rule in (*RULES, *of_atoms, *patterns.shipped_rules())),
        *indexed.RULES,
        *(rule.name for rule in LAYOUT_RULES),
        "depth-first",
    ]
    assert sorted(each.name for each in obligations(["rule/*"])) == sorted(
        f"rule/{r}" for r in rules
    )


@pytest.mark.parametrize("long", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_obligations_hold(long):
    names = {each.name for each in obligations(LONG)}
    verdicts = [verdict(each) for each in obligations() if (each.name in names) == long]
    assert verdicts and [each for each in verdicts if each.status == "failed"] == []


def test_contradictory_assumptions_prove_nothing():
    with pytest.raises(Refuted, match="contradict"):
        prove([z3.Int("n") > 1, z3.Int("n") < 1], {"anything": z3.BoolVal(False)})


def test_a_normal_form_is_the_same_only_for_equal_statements():
    forms = [
        normal_form(parse(f"y(i) = {text}"))
        for text in (
            "A(i,j) * B(j,k) * x(k)",
            "sum(j, sum(k, x(k) * B(j,k)) * A(i,j))",
            "A(i,j) * B(k,j) * x(k)",
            "A(i,j) * sum(k, B(j,k)) * sum(k, x(k))",
            "A(i,j) * relu(B(j,k) * x(k))",
        )
    ]
    assert forms[0] == forms[1] and len(set(forms)) == 4


def test_the_command_lists_what_it_is_asked_for(ask, capsys):
    [found] = ask("prove", "stream/un*")["obligations"]
    assert (found["name"], found["status"]) == ("stream/union", "proved")
    assert main(["prove", "stream/onion"]) == 2
    assert "stream/union" in capsys.readouterr().err


def test_a_false_claim_fails_with_a_counterexample(monkeypatch, capsys):
    n = z3.Int("n")
    false = Obligation("rule/false", "", lambda: prove([], {"squares differ from 49": n * n != 49}))
    monkeypatch.setattr("codesign.toolflow.proofs.catalogue.rule_obligations", lambda: [false])
    assert main(["prove", "rule/*"]) == 1
    assert "false that squares differ from 49, for n=" in capsys.readouterr().out


def test_without_z3_it_says_how_to_get_that(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "z3", None)
    assert main(["prove"]) == 3
    assert "'.[prove]'" in capsys.readouterr().err


def test_a_plugins_rule_is_tested(ask, plugins, tmp_path):
    (path := tmp_path / "own.yaml").write_text(
        "rules:\n  relu-twice:\n    inputs:\n      x: {shape: '[$n]'}\n"
        "    match: cd:relu(cd:relu($x))\n    result: cd:relu($x)\n"
    )
    [found] = ask("prove", "rule/relu-twice", "--plugin", path)["obligations"]
    assert found["status"] == "tested"


@pytest.mark.parametrize(
    "make", [Requantizer, lambda: Control(7), lambda: BeatWalker(proofs._hardware())]
)
def test_the_provers_reading_of_a_netlist_agrees_with_amaranths_simulator(make):
    rng, unit, twin = np.random.default_rng(0), make(), make()
    circuit, known = Circuit(twin), []
    cycle = circuit.anywhere()
    for signal, nets in circuit.netlist.signals.items():
        if len(nets) and z3.is_const(term := cycle[signal]) and str(term).startswith("state"):
            known.append((term, z3.BitVecVal(signal.init, len(nets))))

    def ports(of):
        return [(m.flow == In, Value.cast(v)) for _, m, v in of.signature.flatten(of)]

    async def bench(context):
        nonlocal cycle
        pairs = list(zip(ports(unit), ports(twin), strict=True))
        for _ in range(12):
            for (_, port), (_, same) in (pair for pair in pairs if pair[0][0]):
                context.set(port, value := int.from_bytes(rng.bytes(32)) % 2 ** len(port))
                known.append((z3.simplify(cycle[same]), z3.BitVecVal(value, len(port))))
            for (_, port), (_, same) in pairs:
                got = z3.simplify(z3.substitute(cycle[same], *known)).as_long()
                assert got == context.get(port) % 2 ** len(port), port
            await context.tick()
            cycle = cycle.next()

    simulator = Simulator(unit)
    simulator.add_clock(1e-8)
    simulator.add_testbench(bench)
    simulator.run()
