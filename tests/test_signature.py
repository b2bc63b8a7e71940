"""Arguments by their own names."""

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import ints


def test_arguments_go_by_their_own_names_everywhere(tmp_path):
    program = sw.compile(lambda age, pay, *rest: age - 2 * pay + 4 * rest[0], ints(), ints(), ints())
    for call in (program, program.simulate, lambda *given, **named: program.debug(*given, **named).result):
        assert call(arg2=1, pay=2, age=9) == call(9, arg1=2, arg2=1) == 9
    program.save_bundle(tmp_path / "bundle")
    client = (bundle := sw.load(tmp_path / "bundle")).client()
    requests = [client.encrypt(pay=2, arg2=1), client.encrypt(age=9)]
    assert client.decrypt(program.server(client.evaluation_keys()).run(requests)) == 9
    assert "arg1: secret int32 of shape (), from -9 to 9, called pay" in str(bundle)
    refused = {
        r"wage is not an argument\n.*\nIts arguments are arg0 \(age\), arg1 \(pay\), arg2\.": {"wage": 1},
        "age is given twice": {"age": 1},
        r"arg1 \(pay\) is not given": {"arg2": 1},
        " is not an argument": {"": 1},
    }
    for message, named in refused.items():
        with pytest.raises(sw.Error, match=message):
            program(9, **named)


def test_a_parameter_may_have_a_name_that_slotwise_uses():
    program = sw.compile(lambda self, tolerance: self - tolerance, ints(), ints())
    assert program(tolerance=1, self=5) == program.simulate(self=5, tolerance=1) == 4
    assert isinstance(program.client().encrypt(self=5), bytes)
    assert program.debug(self=5, arg1=1, tolerance=0.5).result == 4
    with pytest.raises(sw.Error, match=r"arg1 \(tolerance\) is not given\n.*\nGive it by position, or as arg1"):
        program.debug(self=5, tolerance=1)


def test_arg1_is_always_the_second_argument():
    program = sw.compile(lambda arg1, other: arg1 - other, ints(), ints(), backend="simulate")
    with pytest.warns(UserWarning, match="The one that the program calls arg1 is arg0"):
        assert program(arg0=5, arg1=1) == 4


def test_a_function_without_named_parameters_still_takes_numbers():
    assert sw.compile(np.subtract, ints(), ints(), backend="simulate")(arg1=1, arg0=5) == 4
