"""The run that decrypts after each step."""

from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same, draw, ints, reals
from tests.support.explained import FIRST, SAMPLES, compiled, line_of, network

SMALL = [[x] for x in np.random.default_rng(0).normal(0, 0.01, (32, 8))]


def powers(x):
    square = x * x
    fourth = square * square
    return fourth + 1


def test_a_right_run_blames_no_line_and_a_polynomial_outside_its_range_does(library):
    program = compiled(backend=library)
    found = program.debug(*SAMPLES[0])
    assert found.line is None and "No line's error" in str(found)
    assert_same(found.result, network(*SAMPLES[0]), 0.01)
    # The last error is the true one, but for the result's rounding.
    *_, last = found.errors.values()
    rounding = program._with_weights.compiled.errors[0].rounding
    assert last == pytest.approx(np.abs(found.result - network(*SAMPLES[0])).max(), abs=rounding)
    with pytest.raises(sw.Error, match="too unlike the samples"):
        program(far := np.sign(FIRST[0]))
    found = program.debug(far)
    assert found.line == line_of(network, "tanh")
    assert "active = np.tanh(hidden)\n" in str(found) and "among the samples" in str(found)


def test_a_tighter_tolerance_finds_an_earlier_line():
    program = compiled()
    errors = program.debug(*SAMPLES[0]).errors
    encrypting, linear, curve, *_ = errors.values()
    assert 0 < encrypting < curve / 10 and linear < curve / 3
    assert program.debug(*SAMPLES[0], tolerance=curve / 3).line == line_of(network, "tanh")
    assert program.debug(*SAMPLES[0], tolerance=1e-15).line == line_of(network, "def ")
    with pytest.raises(sw.Error, match="is not a tolerance"):
        program.debug(*SAMPLES[0], tolerance=0)


def test_a_value_that_outgrows_the_modulus_is_found(backend):
    program = sw.compile(powers, sw.Secret(8, "float64", (-100, 100)), samples=SMALL, backend=backend)
    found = program.debug(np.full(8, 100.0))
    assert found.line in [line_of(powers, text) for text in ("def ", "x * x", "square * square")]
    assert found.errors[line_of(powers, "square * square")] > 1e6


def test_an_error_that_later_steps_shrink_is_no_fault():
    def function(x):
        large = (x * 1000) ** 2
        return (large * large) * 1e-12

    found = sw.compile(function, reals(8)).debug(x := draw([reals(8)])[0])
    assert found.line is None
    assert_same(found.result, function(x.astype(float)), 1e-3)


@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_integers_have_no_error_at_any_line(library, scheme):
    def function(x, w):
        products = x * np.roll(x, 1) * w
        return products.sum(), products - x

    specs = [ints(64), ints(64, kind=sw.Public)]
    found = sw.compile(function, *specs, backend=library, scheme=scheme).debug(*draw(specs))
    assert found.line is None and set(found.errors.values()) == {0}
    assert_same(found.result, function(*draw(specs)), 0)


def test_a_loaded_program_and_a_simulated_one_name_the_line_too(tmp_path):
    compiled(backend="simulate").save(tmp_path / "saved")
    assert sw.load(tmp_path / "saved").debug(np.sign(FIRST[0])).line == line_of(network, "tanh")


def test_the_command_gives_results_only_if_they_are_right(slotwise):
    Path("model.py").write_text("import numpy as np\ndef f(x):\n    total = x.sum()\n    return np.exp(total)\n")
    np.save("samples.npy", np.array(SMALL)[:, 0])
    np.save("near.npy", SMALL[0][0])
    np.save("far.npy", np.ones(8))
    command = "run model.py:f --samples samples.npy --bounds arg0=-9:9 --debug --inputs"
    assert "model.py:4: after this line out0 is off by" in slotwise(f"{command} far.npy -o out.npz", fails=True)
    assert not Path("out.npz").exists()
    assert slotwise(f"{command} near.npy").startswith("out0 = 1.0")
