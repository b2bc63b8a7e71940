"""The programs in examples/, against their clear results."""

import re
from concurrent.futures import ProcessPoolExecutor
from io import StringIO
from multiprocessing import get_context

import breast_cancer
import column_statistics
import digits
import digits_cnn
import encrypted_training
import numpy as np
import private_table
import pytest
from rich.console import Console
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.model_selection import train_test_split

import slotwise as sw
from tests.support.unusual_inputs import count_refusals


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


@pytest.mark.slow
def test_the_survey_of_a_private_table_is_exact():
    assert private_table.run_survey("lattigo", Console(file=(shown := StringIO()), markup=False))
    assert "Median age: 50.0" in shown.getvalue()


@pytest.mark.thorough
def test_weights_that_are_trained_encrypted_are_those_trained_in_the_clear():
    accuracy, error = encrypted_training.train(encrypted_training.STEPS, Console(file=StringIO()))
    assert accuracy > 0.93
    assert error < encrypted_training.TOLERANCE


@pytest.mark.thorough
def test_a_search_of_stored_sentences_finds_the_one_that_is_meant():
    pytest.importorskip("tokenizers", reason="it needs the extra `search`")
    import semantic_search

    error = semantic_search.search(["shuffle a deck of cards"], Console(file=(shown := StringIO()), markup=False))
    assert error < semantic_search.TOLERANCE
    assert re.search(r"\w+\.[a-z]+", shown.getvalue())[0] == "random.shuffle"


class _CompiledError(Exception):
    """Stops an example once it has its program."""


def program_of(example, monkeypatch):
    def compile_and_stop(*arguments, compile=sw.compile, **options):
        raise _CompiledError(compile(*arguments, **options))

    monkeypatch.setattr(sw, "compile", compile_and_stop)
    with pytest.raises(_CompiledError) as stopped:
        example()
    return stopped.value.args[0]


def held_out_digits():
    return train_test_split(load_digits().images, test_size=360, random_state=0)[1]


def held_out_tables():
    patients = load_diabetes(scaled=False).data[: column_statistics.ROWS, [*column_statistics.COLUMNS.values()]]
    return np.random.default_rng(1).choice(patients, (200, column_statistics.ROWS))


QUIET = Console(file=StringIO())
HELD_OUT = {
    "digits": (lambda: digits.demo("lattigo", 1, QUIET), held_out_digits),
    "digits_cnn": (lambda: digits_cnn.classify("lattigo", 0), lambda: held_out_digits()[:, None, None]),
    "breast_cancer": (
        lambda: breast_cancer.diagnose("lattigo", 0),
        lambda: train_test_split(load_breast_cancer().data, random_state=0)[1][:, None],
    ),
    "column_statistics": (lambda: column_statistics.summarise("lattigo", QUIET), held_out_tables),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", HELD_OUT)
def test_a_client_with_only_the_bundle_refuses_few_held_out_rows(name, monkeypatch):
    example, load_rows = HELD_OUT[name]
    refused = count_refusals(program_of(example, monkeypatch), rows := load_rows())
    print(f"{name}: {refused} of {len(rows)} are refused")
    assert refused <= len(rows) / 200
