"""What `slotwise.compile` does before the pipeline starts."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.api import check_samples


def test_samples_that_hold_the_same_table_share_one_copy_of_it():
    table, specs = np.ones((5, 3), np.float32), [sw.Stored((5, 3), "float32"), sw.Secret(3, "float32", (0, 9))]
    checked = check_samples(([table, np.full(3, float(number))] for number in range(10)), specs)
    assert len({id(sample[0]) for sample in checked}) == 1
    assert [sample[1][0] for sample in checked] == [*range(10)]


def test_an_array_that_is_two_arguments_is_checked_as_each():
    x = np.full(3, 5.0)
    with pytest.raises(sw.Error, match="arg1 of sample 0 holds 5"):
        check_samples([[x, x]], [sw.Secret(3, "float64", (0, 9)), sw.Secret(3, "float64", (0, 1))])
