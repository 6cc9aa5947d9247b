"""PyTorch modules, and the files of frameworks that are never opened."""

import pickle

import numpy as np
import pytest

import codesign as cd


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("name", "advice"), [("model.pt", "cd.from_torch(model"), ("model.keras", "TFLiteConverter")]
)
def test_a_pickle_is_refused_with_the_lines_that_export_it(tmp_path, name, advice):
    (path := tmp_path / name).write_bytes(pickle.dumps(Trap(sprung := tmp_path / "sprung")))
    with pytest.raises(cd.InputError, match=f"{name}: it may hold code") as refusal:
        cd.load(path)
    assert advice in str(refusal.value) and not sprung.exists()
    compile("\n".join(line.strip() for line in str(refusal.value).splitlines()[1:]), name, "exec")


def test_from_torch_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr("codesign.frontends.pytorch.find_spec", lambda name: None)
    with pytest.raises(cd.ToolError, match=r"codesign\[torch\]"):
        cd.from_torch(object(), ())


@pytest.mark.slow
def test_a_module_gives_its_own_values_and_is_left_as_it_was(tmp_path, capsys):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Spotter(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(
                nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.SiLU(), nn.Dropout()
            )
            self.memory, self.head = nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 4)

        def forward(self, sound, offset):
            return self.head(self.memory(self.front(sound).transpose(1, 2))[0][:, -1]) + offset

    torch.manual_seed(0)
    module, examples = Spotter(), {"sound": torch.randn(2, 3, 9), "offset": torch.randn(4)}
    for given in (examples, tuple(examples.values())):
        workload = cd.from_torch(module, given)
    assert workload.name == "Spotter" and all(part.training for part in module.modules())
    assert not capsys.readouterr().out
    inputs, wanted = {k: x.numpy() for k, x in examples.items()}, module.eval()(**examples).detach()
    workload.save(tmp_path / "model.json")
    np.testing.assert_allclose(
        cd.load(tmp_path / "model.json").evaluate(inputs), wanted, 1e-4, 1e-5
    )
    assert cd.explore(workload, max={"macs": 8}).fastest().figures["accel_cycles"]
    with pytest.raises(cd.InputError, match="Spotter: PyTorch cannot export it"):
        cd.from_torch(module, (torch.randn(2, 5, 9), torch.randn(4)))
