"""The tuner, with made-up timings where it matters which schedule wins."""

import pytest

import codesign as cd
from codesign.api import trials
from codesign.base import cache
from codesign.hardware.fpga.target import load_target
from codesign.software.cpu import codegen
from tests.support.designs import assert_same
from tests.support.schedules import chain


@pytest.fixture(autouse=True)
def own_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("codesign.api.backends.cache_folder", lambda: tmp_path)
    shared = cache._entry  # compiled kernels stay in the suite's cache, to save time
    monkeypatch.setattr(
        cache,
        "_entry",
        lambda kind, key: (
            tmp_path / shared(kind, key).name if kind == "tuned" else shared(kind, key)
        ),
    )
    monkeypatch.setattr(trials, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(trials, "_MOST_BYTES", 2**16)


def test_the_best_is_remembered_for_this_machine(monkeypatch, tmp_path):
    measure = trials.Trial.measure

    def favouring(self, choice):
        assert measure(self, choice) < 1
        self.times[tuple(choice.values())] = 1 + abs(choice["grain"] + 2)
        return self.times[tuple(choice.values())]

    monkeypatch.setattr(trials.Trial, "measure", favouring)
    before = str(cd.loops(chain(), "cpu", threads=2))
    [row] = cd.tune(chain(), "cpu", threads=2, budget=600).nests
    assert (row["schedule"], row["before_us"], row["best_us"]) == ("grain=-2", 3e6, 1e6)
    tuned = cd.loops(chain(), "cpu", threads=2)
    assert str(tuned) != before == str(cd.loops(chain(), "cpu", threads=3))
    assert_same(tuned.run(), chain().evaluate())

    [file] = tmp_path.glob("tuned-*/record.json")
    file.write_text('{"grain": -3}')
    assert str(cd.loops(chain(), "cpu", threads=2)) == before


def test_what_the_first_release_tuned_is_still_used(tmp_path):
    before = cd.loops(chain(), "cpu", threads=2)
    backend, [nest] = before._backend, before._nests
    file = tmp_path / "tuned" / f"{backend.name}-{backend.identity}" / f"{nest.statement.key}.json"
    file.parent.mkdir(parents=True)
    for text, is_used in (('{"format": 1, "grain": -2}', True), ('{"format": 1, "gra', False)):
        file.write_text(text)
        assert (str(cd.loops(chain(), "cpu", threads=2)) != str(before)) == is_used


def test_a_schedule_with_wrong_values_is_never_kept(monkeypatch, tmp_path, caplog):
    lines, usual = codegen.Function.lines, str(cd.loops(chain(), "cpu"))

    def idle_unless_usual(self, depth=0):
        return (
            lines(self, depth)
            if "".join(f"{x}\n" for x in self.nest.lines()) == usual
            else iter(())
        )

    monkeypatch.setattr(codegen.Function, "lines", idle_unless_usual)
    found = cd.tune(chain(), "cpu", budget=600)
    assert found.wrong == found.candidates - 1 > 0 and "gives wrong values" in caplog.text
    assert not list(tmp_path.glob("tuned-*"))


@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
def test_the_command_sweeps_and_reports(ask, backend):
    found = ask("tune", "example:vecmat32", "--backend", backend, "--budget", 0)
    assert found["candidates"] == 1 and min(found["peaks"].values()) > 0
    assert found["nests"][0]["bound"] in ("compute", "memory")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "cuda-emulated"])
def test_every_candidate_is_right(backend):
    found = cd.tune("example:convnet", backend, budget=600)
    assert found.candidates > 3 * len(found.nests) and not found.wrong


def test_the_host_model_is_fitted_to_the_timings(monkeypatch, ask, tmp_path):
    def measure(self, choice):
        calls = [(op.kernel, [t.spec for t in op.operands]) for op in self.statement.ops]
        cycles = sum(
            0.01 * k.macs(*s) + 0.2 * k.elements(*s) + 3 * k.exponentials(*s) for k, s in calls
        )
        return self.times.setdefault(tuple(choice.values()), cycles / 75e6)

    monkeypatch.setattr(trials.Trial, "measure", measure)
    path = tmp_path / "mine.toml"
    ask("tune", "example:convnet", "--backend", "cpu", "--target", "ecp5-25f", "--fit-host", path)
    fitted, stock = load_target(path), load_target("ecp5-25f")
    assert list(fitted.host.to_json().values()) == pytest.approx([0.01, 0.2, 3, 100], rel=0.02)
    assert (fitted.bus, fitted.capacity) == (stock.bus, stock.capacity)
    slow, quick = (
        cd.explore("example:mlp", target=t, max={"area": 0}).smallest() for t in ("ecp5-25f", path)
    )
    assert quick.figures["host_cycles"] < slow.figures["host_cycles"] / 20
