"""The benchmarks are too long to run here, but must keep importing."""

from importlib import import_module
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "name",
    [
        *("overhead", "check", "threads", "table", "layouts", "fresh_keys", "compile_time", "check_overhead"),
        *("random_programs", "kernels", "bootstrap", "orion", "ranking", "concrete", "mnist_mlp"),
        *("stored", "retraining"),
    ],
)
def test_a_benchmark_is_found_and_imports(name):
    assert Path(import_module(f"benchmarks.{name}").__file__).parent == Path(__file__).parents[1] / "benchmarks"
