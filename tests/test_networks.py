"""Convolutional and residual networks keep each activation in one ciphertext, and take one level for each layer."""

import numpy as np
import pytest
from checks import assert_like_numpy, assert_passes_keep, draw, reals, samples
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.dialects.functions import entry_function
from slotwise.dialects.syntax import context
from slotwise.frontends.numpy.trace import trace
from slotwise.passes.lay_out.choice import lay_out
from slotwise.passes.lay_out.layout_search import finalists
from slotwise.passes.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.pipeline import NORMALISE
from slotwise.schemes.costs import costs_named
from slotwise.schemes.libraries import LIBRARIES
from slotwise.schemes.parameters import Ring
from slotwise.schemes.target import Target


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


@pytest.mark.parametrize(
    ("channels", "pads", "shape", "counts"),
    [(8, False, (1, 3, 16, 16), (11, 5, 93, 245)), (6, True, (2, 1, 7, 7), (11, 5, 82, 144))],
)
def test_a_residual_network_takes_its_pinned_counts(channels, pads, shape, counts):
    spec = reals(*shape)
    stats = assert_like_numpy(resnet(channels, np.square, pads), spec, samples=samples([spec], 8)).stats
    assert tuple(stats[key] for key in ("depth", "ct_multiplies", "rotations", "pt_multiplies")) == counts


def test_a_network_that_bootstraps_has_one_finalist():
    def deep(x):
        for _ in range(8):
            x = x * x - x
        return x

    function, spec = resnet(8, deep), reals(1, 3, 8, 8)
    module = trace(function, [spec]).module
    for each in NORMALISE:
        each.apply(context(), module)
    target = Target("ckks", Ring(65536), LIBRARIES["lattigo"], costs_named("lattigo"))
    (best,) = finalists(entry_function(module), target)
    assert best.choice.longest_period <= target.ring.slots
    lay_out(best.function, best.choice)
    inputs = [x.astype(float) for x in draw([spec])]
    assert_passes_keep(module, [ToCiphertextTensors(best.choice.longest_period)], inputs, [function(*inputs)])
