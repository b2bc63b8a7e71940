import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from io import StringIO
from multiprocessing import get_context
from pathlib import Path

import breast_cancer
import column_statistics
import digits
import digits_cnn
import numpy as np
import pytest
from rich.console import Console


@pytest.mark.slow
def test_the_demo_agrees_with_the_clear_model(backend):
    assert digits.demo(backend, 100, Console(file=(shown := StringIO()))) >= 99
    assert float(re.search(r"Accuracy encrypted: ([\d.]+)%", shown.getvalue())[1]) > 93


CLASSIFIERS = pytest.mark.parametrize("example", [breast_cancer.diagnose, digits_cnn.classify])


@pytest.mark.slow
@CLASSIFIERS
def test_a_trained_model_agrees_with_the_clear_one_on_the_held_out_rows(example):
    simulated, encrypted = example("lattigo", encrypted=1)
    assert len(simulated) > 140
    assert np.mean(simulated) >= 0.99
    assert encrypted == [True]


@pytest.mark.thorough
@CLASSIFIERS
def test_a_trained_model_fits_seal(example):
    # SEAL never frees its gigabytes, and later tests would need theirs on top.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        assert process.submit(example, "seal", encrypted=1, simulated=0).result().encrypted == [True]


@pytest.mark.slow
def test_the_column_statistics_are_those_of_numpy(backend):
    assert column_statistics.summarise(backend, Console(file=StringIO())) < column_statistics.TOLERANCE


@pytest.mark.parametrize("name", ["overhead", "check", "threads", "table", "layouts", "fresh_keys", "compile_time"])
def test_a_benchmark_is_found_and_imports(name):
    assert Path(import_module(f"benchmarks.{name}").__file__).parent == Path(__file__).parents[1] / "benchmarks"
