import pytest

import slotwise as sw
from slotwise.cli.opt import parse_passes
from slotwise.compiler.ir.dialects.syntax import context, parse
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors


@pytest.mark.parametrize("layouts", ["layout-search", "layout-propagation"])
def test_a_function_with_no_result_is_refused(layouts):
    module = parse("func.func @f(%x: tensor<4xf32> {secret.secret}) { return }")
    for each in parse_passes(f"wrap-generic,{layouts}"):
        each.apply(context(), module)
    with pytest.raises(sw.Error, match=":1: @f has no result"):
        ToCiphertextTensors().apply(context(), module)
