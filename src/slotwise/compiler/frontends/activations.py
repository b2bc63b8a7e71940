"""The activations that ONNX's ops and the models' last steps share, in the forms that polynomials approximate best."""

from __future__ import annotations

import numpy as np

from slotwise.compiler.frontends.hints import Tensor


def sigmoid(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # which overflows nowhere


def softmax(x: Tensor, axes: int | tuple[int, ...] = -1) -> Tensor:
    powers = np.exp(x - x.max(axis=axes, keepdims=True))
    return powers * (1 / powers.sum(axis=axes, keepdims=True))
