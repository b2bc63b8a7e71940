"""Implements ONNX's RNN, GRU and LSTM in NumPy, unrolled over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from slotwise.compiler.frontends.activations import sigmoid
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx import elementwise
from slotwise.compiler.frontends.onnx.graph import Ops, choose_option, require_known
from slotwise.errors import UnsupportedError

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]  # the hidden state, and an LSTM's cell, each with a row for each sequence

_DIRECTIONS = {"forward": (1,), "reverse": (-1,), "bidirectional": (1, -1)}
# Each activation, and how many of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    **{name: (elementwise.OPS[name], 0) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    **{name: (elementwise.OPS[name], count) for name, count in (("LeakyRelu", 1), ("Elu", 1), ("HardSigmoid", 2))},
    "Affine": (lambda x, alpha, beta: alpha * x + beta, 2),
    "ScaledTanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), 2),
}


@dataclass(frozen=True)
class _Cell:
    """What one direction of a layer has, other than its weights and bias for the input."""

    weights: Tensor  # for the hidden state, with a column for each unit of each gate
    bias: Tensor
    activations: Sequence[Activation]
    peepholes: Tensor


def _step_rnn(cell: _Cell, from_input: Tensor, hidden: Tensor) -> State:
    return (cell.activations[0](from_input + hidden @ cell.weights + cell.bias),)


def _step_gru(cell: _Cell, from_input: Tensor, hidden: Tensor, linear_before_reset: int = 0) -> State:
    (gate, activate), width = cell.activations, 2 * hidden.shape[1]
    gates = gate(from_input[:, :width] + hidden @ cell.weights[:, :width] + cell.bias[:width])
    (update, reset), weights, bias = np.split(gates, 2, 1), cell.weights[:, width:], cell.bias[width:]
    from_hidden = reset * (hidden @ weights + bias) if linear_before_reset else (reset * hidden) @ weights + bias
    candidate = activate(from_input[:, width:] + from_hidden)
    return (candidate + update * (hidden - candidate),)


def _step_lstm(cell: _Cell, from_input: Tensor, hidden: Tensor, memory: Tensor) -> State:
    gate, activate, squash = cell.activations
    scores = from_input + hidden @ cell.weights + cell.bias
    if cell.peepholes is None and gate is sigmoid and activate is np.tanh:
        # sigmoid(z) = (1 + tanh(z / 2)) / 2, so the gates and the candidate take one polynomial. The last halving is
        # put off until the argument of `squash` has to be scaled anyway, which saves a level.
        i, o, f, c = np.split(np.tanh(np.repeat([0.5, 0.5, 0.5, 1.0], hidden.shape[1]) * scores), 4, 1)
        memory = 0.5 * ((1 + f) * memory + (1 + i) * c)
        return (0.5 + 0.5 * o) * squash(memory), memory
    i, o, f, c = np.split(scores, 4, 1)
    peep_i, peep_o, peep_f = np.zeros(3) if cell.peepholes is None else np.split(cell.peepholes, 3)
    memory = gate(f + peep_f * memory) * memory + gate(i + peep_i * memory) * activate(c)
    return gate(o + peep_o * memory) * squash(memory), memory


def _read_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Returns the functions. Each takes the next alpha and the next beta, if it has them."""
    chosen = [
        choose_option("activations", name.lower(), {k.lower(): v for k, v in _ACTIVATIONS.items()}) for name in names
    ]
    if [len(alphas), len(betas)] != [sum(count > number for _, count in chosen) for number in (0, 1)]:
        raise UnsupportedError(
            "runtimes disagree on which activation each alpha and beta is for, and on their defaults",
            "Give one for each activation that has it, and no others.",
        )
    left = {"alpha": iter(alphas), "beta": iter(betas)}
    return [
        partial(function, **{name: next(left[name]) for name in [*left][:count]}) if count else function
        for function, count in chosen
    ]


def _run_layer(
    step: Callable[..., State],
    gates: int,
    usual_activations: Sequence[str],
    x: Tensor,
    input_weights: Tensor,
    hidden_weights: Tensor,
    biases: Tensor,
    lengths: Tensor,
    initial: State,
    peepholes: Tensor = None,
    /,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    **options: int,
) -> tuple[Tensor, ...]:
    """Returns the hidden state after each step, and then each part of the last state."""
    orders, is_batch_first = choose_option("direction", direction, _DIRECTIONS), bool(layout)
    if is_batch_first:
        x, *swapped = (each if each is None else each.swapaxes(0, 1) for each in (x, *initial))
        initial = tuple(swapped)
    (steps, rows, _), width = x.shape, hidden_size or hidden_weights.shape[-1]
    _require_plain_sequences(steps, lengths, clip)
    if (
        hidden_weights.shape != (len(orders), gates * width, width)
        or input_weights.shape[:2] != hidden_weights.shape[:2]
    ):
        raise ValueError(f"the weights are not those of a {direction} layer of {width} units")
    if any(each is not None and each.shape != (len(orders), rows, width) for each in initial):
        raise ValueError(f"the first state is not for {rows} sequences and {width} units")
    count = len(usual_activations)
    functions = _read_activations(activations or [*usual_activations] * len(orders), activation_alpha, activation_beta)
    outputs, last_states = [], []
    for side, order in enumerate(orders):
        input_bias, hidden_bias = np.zeros((2, gates * width)) if biases is None else biases[side].reshape(2, -1)
        own_peepholes = None if peepholes is None else peepholes[side]
        cell = _Cell(hidden_weights[side].T, hidden_bias, functions[side * count :][:count], own_peepholes)
        state = tuple(np.zeros((rows, width)) if each is None else each[side] for each in initial)
        history = []
        for time in range(steps)[::order]:
            state = step(cell, x[time] @ input_weights[side].T + input_bias, *state, **options)
            history.append(state[0])
        outputs.append(np.stack(history[::order]))
        last_states.append(state)
    y, last = np.stack(outputs, 1), [np.stack(part, int(is_batch_first)) for part in zip(*last_states, strict=True)]
    return (np.moveaxis(y, 2, 0) if is_batch_first else y), *last


def _require_plain_sequences(steps: int, lengths: Tensor, clip: float | None) -> None:
    if lengths is not None and (require_known(lengths, "the length of a sequence") != steps).any():
        raise UnsupportedError(
            "runtimes disagree on the results past the end of a shorter sequence",
            "Give all sequences the full length, or leave out sequence_lens.",
        )
    if clip is not None:
        raise UnsupportedError("runtimes disagree on what clip applies to", "Export the layer without clip.")


def _one_state_layer(
    step: Callable[..., State],
    gates: int,
    usual_activations: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    return _run_layer(step, gates, usual_activations, x, w, r, b, lengths, (hidden,), **attributes)


def _lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor = None,
    lengths: Tensor = None,
    hidden: Tensor = None,
    memory: Tensor = None,
    peepholes: Tensor = None,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    if input_forget:
        raise UnsupportedError("the standard does not say how input_forget couples the gates", "Export without it.")
    usual = ("Sigmoid", "Tanh", "Tanh")
    return _run_layer(_step_lstm, 4, usual, x, w, r, b, lengths, (hidden, memory), peepholes, **attributes)


OPS: Ops = {
    "RNN": partial(_one_state_layer, _step_rnn, 1, ("Tanh",)),
    "GRU": partial(_one_state_layer, _step_gru, 3, ("Sigmoid", "Tanh")),
    "LSTM": _lstm,
}
