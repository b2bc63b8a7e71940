"""RNN, GRU, LSTM and Scan, against onnxruntime and onnx's reference."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import slotwise as sw
from tests.support.checks import assert_same
from tests.support.onnx_models import assert_imports, imported, normal, reference, refusal, write

STEPS, ROWS, FEATURES, UNITS = 4, 2, 3, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def write_layer(folder, op, options="", inputs="x, w, r, b", lengths=STEPS, shape=(STEPS, ROWS, FEATURES)):
    sides, width = 2 if "bidirectional" in options else 1, GATES[op] * UNITS
    outputs = ["y", "h", "c"][: 3 if op == "LSTM" else 2]
    state = (ROWS, sides, UNITS) if "layout=1" in options else (sides, ROWS, UNITS)
    return write(
        folder,
        f"{', '.join(outputs)} = {op}<hidden_size={UNITS}{options and ', '}{options}>({inputs})",
        f"float{[*shape]} x",
        ", ".join(f"float {name}" for name in outputs),
        w=normal(sides, width, FEATURES) / 2,
        r=normal(sides, width, UNITS) / 3,
        b=normal(sides, 2 * width) / 3,
        n=np.full(ROWS, lengths, "int32"),
        h0=normal(*state),
        c0=normal(*state, seed=1),
        p=normal(sides, 3 * UNITS),
    )


@pytest.mark.parametrize(
    ("op", "options", "inputs"),
    [
        *((op, "", "x, w, r") for op in GATES),
        *((op, 'direction="reverse"', "x, w, r, b, n") for op in GATES),
        *((op, 'direction="bidirectional"', "x, w, r, b, , h0") for op in GATES),
        ("RNN", 'direction="bidirectional", activations=["Relu", "Softsign"]', "x, w, r, b"),
        ("RNN", 'activations=["LeakyRelu"], activation_alpha=[0.3]', "x, w, r, b"),
        ("GRU", "linear_before_reset=1", "x, w, r, b, , h0"),
        (
            "GRU",
            'activations=["HardSigmoid", "ScaledTanh"], activation_alpha=[0.2, 1.5], activation_beta=[0.5, 0.7]',
            "x, w, r, b",
        ),
        ("LSTM", 'direction="bidirectional"', "x, w, r, b, n, h0, c0, p"),
        ("LSTM", "", "x, w, r, , , , c0"),
        ("LSTM", 'activations=["Sigmoid", "Elu", "Softsign"], activation_alpha=[0.5]', "x, w, r, b"),
    ],
)
def test_a_layer_gives_what_it_does_in_onnxruntime(op, options, inputs, tmp_path):
    assert_imports(write_layer(tmp_path, op, options, inputs), normal(STEPS, ROWS, FEATURES))


@pytest.mark.parametrize("op", GATES)
def test_a_batch_first_layer_gives_what_it_does_in_the_reference(op, tmp_path):
    x = normal(ROWS, STEPS, FEATURES)
    path = write_layer(tmp_path, op, 'layout=1, direction="bidirectional"', "x, w, r, b, , h0", shape=x.shape)
    assert_same(imported(path, x)[1], tuple(ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})), 2e-5)


def test_the_four_gates_of_an_lstm_take_one_function(tmp_path):
    ops = assert_imports(write_layer(tmp_path, "LSTM"), normal(STEPS, ROWS, FEATURES))
    assert ops.count("math.tanh") == 2 * STEPS


@pytest.mark.parametrize(
    ("options", "lengths", "message"),
    [
        ("", STEPS - 1, "past the end of a shorter sequence"),
        ("clip=1.0", STEPS, "without clip"),
        ("input_forget=1", STEPS, "input_forget"),
        ('activations=["HardSigmoid", "Tanh", "Tanh"]', STEPS, "Give one for each activation that has it"),
        ('activations=["Gelu", "Tanh", "Tanh"]', STEPS, "activations='gelu' is not supported"),
        ('direction="both"', STEPS, "direction='both' is not supported"),
    ],
)
def test_what_the_standard_leaves_open_is_refused(options, lengths, message, tmp_path):
    assert message in refusal(write_layer(tmp_path, "LSTM", options, "x, w, r, b, n", lengths))


@pytest.mark.parametrize(
    "options",
    ["", ", scan_input_directions=[1, 0], scan_output_directions=[1], scan_input_axes=[0, 0], scan_output_axes=[-1]"],
)
def test_a_scan_carries_its_state_and_reads_what_is_around_it(options, tmp_path):
    step = (
        "step (float[3] s, float[3] a, float k) => (float[3] t, float[3] o) "
        "{m = Mul(s, k) t = Add(m, a) o = Mul(t, outer)}"
    )
    body = f"outer = Neg(first) z, y = Scan<num_scan_inputs=2, body={step}{options}>(first, x, factors)"
    path = write(tmp_path, body, "float[4,3] x", "float z, float y", first=normal(3), factors=normal(4))
    assert_imports(path, normal(4, 3))


def test_a_recurrent_layer_runs_encrypted(tmp_path):
    sequences = normal(40, 2, 1, FEATURES) / 2
    path = write_layer(tmp_path, "RNN", shape=sequences.shape[1:])
    program = sw.compile(path, samples=[[x] for x in sequences], tolerance=0.02)
    assert_same(program(sequences[0]), reference(path, sequences[0]), 0.02)
