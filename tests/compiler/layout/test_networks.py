"""Convolutional and residual networks keep each activation in one ciphertext, and take about a level for each layer."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.checks import assert_like_numpy, reals, samples


def convolved(x, filters, seed, side=3, stride=1):
    kernel = np.random.default_rng(seed).normal(size=(filters, x.shape[1], side, side)) / side / x.shape[1] ** 0.5
    padded = np.pad(x, [(0, 0), (0, 0), (side // 2,) * 2, (side // 2,) * 2])
    windows = sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,fcij->nfhw", windows, kernel / 2) + 0.1


def resnet(channels, activation, pads=False):
    """Five activations deep. The second block halves the image, with a shortcut that pads or else convolves."""

    def function(x):
        x = activation(convolved(x, channels, 0))
        x = activation(convolved(activation(convolved(x, channels, 1)), channels, 2) + x)
        body = convolved(activation(convolved(x, 2 * channels, 3, stride=2)), 2 * channels, 4)
        if pads:
            shortcut = np.pad(x[:, :, ::2, ::2], [(0, 0), (channels // 2,) * 2, (0, 0), (0, 0)])
        else:
            shortcut = convolved(x, 2 * channels, 5, side=1, stride=2)
        return activation(body + shortcut).mean((2, 3)) @ np.random.default_rng(6).normal(size=(2 * channels, 10))

    return function


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("channels", "pads", "shape", "counts"),
    [
        (8, False, (1, 3, 16, 16), (12, 5, 147, 178)),
        (6, True, (2, 1, 7, 7), (11, 5, 136, 233)),
    ],
)
def test_a_residual_network_takes_its_pinned_counts(channels, pads, shape, counts):
    spec = reals(*shape)
    stats = assert_like_numpy(resnet(channels, np.square, pads), spec, samples=samples([spec], 8)).stats
    assert tuple(stats[key] for key in ("depth", "ct_multiplies", "rotations", "pt_multiplies")) == counts


def test_a_layer_copies_its_operand_into_the_gaps_that_an_activation_cleared():
    def function(x):
        return convolved(np.tanh(convolved(x, 8, 0, stride=2)), 8, 1)

    spec = reals(1, 4, 16, 16)
    assert assert_like_numpy(function, spec, samples=samples([spec], 8), tolerance=0.06).stats["rotations"] == 21


@pytest.mark.thorough
def test_a_relu_network_takes_at_most_one_bootstrap_for_each_activation():
    spec = reals(1, 3, 16, 16)
    stats = assert_like_numpy(resnet(8, lambda x: np.maximum(x, 0)), spec, samples=samples([spec], 8)).stats
    assert 0 < stats["bootstraps"] <= 5 and stats["rotations"] <= 110
