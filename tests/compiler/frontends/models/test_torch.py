"""PyTorch's own layers, through its exporter, against the module itself."""

import logging
import sys

import numpy as np
import onnx
import pytest

import slotwise as sw
from slotwise.compiler.frontends.models.torch_export import export_module, run_module
from tests.support.checks import assert_same
from tests.support.onnx_models import imported, normal

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


class Using(nn.Module):
    """A module whose `forward` is a function of the input and some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def make_causal_encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True, activation="gelu")
    return Using(lambda x, layer: layer(x, nn.Transformer.generate_square_subsequent_mask(3), is_causal=True), layer)


def make_convolutional():
    layers = [nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2), nn.ReLU(), nn.MaxPool1d(2), nn.Dropout(), nn.Flatten()]
    (module := nn.Sequential(*layers, nn.Linear(2, 2)))(3 * torch.randn(8, 3, 4) + 1)  # moves the norm's statistics
    return module


SEQUENCES, TOKENS = normal(2, 3, 4), np.array([[0, 9, 3], [3, 3, 1]])
EVERYDAY = {
    "lstm": lambda: nn.LSTM(4, 3, num_layers=2, batch_first=True, bidirectional=True),
    "causal_encoder": make_causal_encoder,
}
THOROUGH = {
    "lstm_head": lambda: Using(
        lambda x, lstm, head: head(lstm(x)[0][:, -1]), nn.LSTM(4, 3, batch_first=True), nn.Linear(3, 2)
    ),
    "lstm_projection": lambda: nn.LSTM(4, 3, batch_first=True, proj_size=2),
    "lstm_float64": lambda: nn.LSTM(4, 3, bias=False).double(),
    "gru": lambda: Using(lambda x, gru: gru(x.transpose(0, 1))[1][-1], nn.GRU(4, 3, 2, bidirectional=True)),
    "rnn": lambda: nn.RNN(4, 3, nonlinearity="relu", batch_first=True),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    "attention": lambda: Using(lambda x, heads: heads(x, x, x), nn.MultiheadAttention(4, 2, batch_first=True)),
    "convolutional": make_convolutional,
    "embedding": lambda: nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), nn.Linear(12, 2)),
    "dictionary": lambda: Using(lambda x: {"top": x.topk(2), "rest": [None, x + 1]}),
}


@pytest.mark.parametrize("name", [*EVERYDAY, *(pytest.param(name, marks=pytest.mark.thorough) for name in THOROUGH)])
def test_an_export_gives_what_the_module_does(name, tmp_path):
    module, x = (EVERYDAY | THOROUGH)[name](), TOKENS if name == "embedding" else SEQUENCES
    onnx.save(export_module(module, x), path := tmp_path / "module.onnx")
    results = imported(path, x)[1]
    assert_same(results if isinstance(results, tuple) else (results,), tuple(run_module(module, x)), 2e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["lstm_head", "gru", "encoder", "causal_encoder", "convolutional", "embedding"])
def test_a_module_compiles_and_takes_any_number_of_rows(name):
    module = (EVERYDAY | THOROUGH)[name]()
    rows = torch.randint(10, (200, 3)) if name == "embedding" else torch.rand(200, 3, 4)
    program = sw.compile(module, samples=rows, batch=2, backend="simulate", tolerance=0.05)
    assert_same(program(rows[:3]), module.eval()(rows[:3]).detach().numpy(), 0.05)


def test_a_module_in_training_is_exported_as_in_evaluation_quietly_and_left_as_it_was(capfd, recwarn):
    module = make_convolutional()
    module[0].eval()
    modes, state = [each.training for each in module.modules()], {k: v.clone() for k, v in module.state_dict().items()}
    model, (result,) = export_module(module, SEQUENCES), run_module(module, SEQUENCES)
    assert [each.training for each in module.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in module.state_dict().items())
    assert (*capfd.readouterr(), recwarn.list, logging.root.manager.disable) == ("", "", [], 0)
    assert "Dropout" not in {node.op_type for node in model.graph.node}
    assert_same(result, module.eval()(torch.from_numpy(SEQUENCES)).detach().numpy(), 0)


def test_a_branch_on_the_input_is_refused_at_its_line(capfd):
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(sw.Error, match=r"cannot export this Branching.*\n +return x if x\.sum"):
        export_module(Branching(), SEQUENCES)
    assert capfd.readouterr() == ("", "")


def test_samples_that_the_module_cannot_take_are_refused():
    with pytest.raises(sw.Error, match=r"this Linear cannot run on float32 of shape \(2, 3, 4\)"):
        export_module(module := nn.Linear(5, 2), SEQUENCES)
    assert module.training


def test_a_missing_exporter_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(sw.Error, match=r"needs onnxscript.*\n.*pip install .*\[torch\]"):
        export_module(nn.Identity(), SEQUENCES)


def test_a_squeeze_does_not_take_the_axis_of_one_row():
    module, rows = Using(lambda x, layer: layer(x).squeeze(), nn.Linear(3, 1)), torch.randn(9, 3)
    program = sw.compile(module, samples=rows, backend="simulate")
    assert_same(program(rows.clone().requires_grad_()), module(rows).detach().numpy(), 1e-3)
