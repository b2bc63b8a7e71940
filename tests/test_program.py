"""A `Program` as a Python object."""

import copy
import pickle

import pytest

import slotwise as sw
from tests.support.checks import ints


@pytest.fixture(scope="module")
def program():
    return sw.compile(lambda x: x * x, ints(3))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_it_is_copied_and_pickled_with_its_fingerprint(program, duplicate):
    client, twin = program.client(), duplicate(program)
    assert twin([1, 2, 3]).tolist() == [1, 4, 9]
    assert client.decrypt(twin.server(client.evaluation_keys()).run(client.encrypt([2, 0, 1]))).tolist() == [4, 0, 1]


def test_text_in_place_of_numbers_gets_a_way_out_that_works(program):
    with pytest.raises(sw.Error, match="number them"):
        program(["clerk", "nurse", "chef"])
