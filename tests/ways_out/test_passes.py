"""Each change to a list of passes that `slotwise opt` names makes the list run."""

import pytest

from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from tests.support.small_programs import DEEP, FLOATS, INTEGERS, LOOKUP, pack, run_passes
from tests.support.ways_out import advice_of

PACK, CHOOSE = pack(4096), "choose-parameters"
PASSES = [
    ("Run to-ciphertext-tensors first", FLOATS, CHOOSE, f"{PACK},{CHOOSE}"),
    (
        "Run layout-search or layout-propagation first",
        FLOATS,
        "wrap-generic,to-ciphertext-tensors",
        f"wrap-generic,{pack(1024)}",
    ),
    ("Run approximate first", LOOKUP, PACK, f"approximate,{PACK}"),
    ("Run to-rlwe first", FLOATS, f"{PACK},alloc-to-inplace", f"{PACK},to-rlwe,alloc-to-inplace"),
    ("with more slots", INTEGERS, f"{pack(1024)},{CHOOSE}", f"{PACK},{CHOOSE}"),
    ("Use scheme=ckks", FLOATS, f"{PACK},{CHOOSE}{{scheme=bgv}}", f"{PACK},{CHOOSE}{{scheme=ckks}}"),
    ("Leave out full=true", FLOATS, f"{PACK},{CHOOSE}{{library=seal full=true}}", f"{PACK},{CHOOSE}{{library=seal}}"),
    (
        "Run use-both-rows first",
        INTEGERS,
        f"{pack(8192)},{CHOOSE}{{full=true}}",
        f"{pack(8192)},use-both-rows,{CHOOSE}{{full=true}}",
    ),
    (
        "use full=true",
        INTEGERS,
        f"{pack(8192)},use-both-rows,{CHOOSE}",
        f"{pack(8192)},use-both-rows,{CHOOSE}{{full=true}}",
    ),
    ("scheme=bfv", LOOKUP, f"approximate,{PACK},{CHOOSE}{{scheme=ckks}}", f"approximate,{PACK},{CHOOSE}{{scheme=bfv}}"),
    ("Use rescale=pairs", FLOATS, f"{PACK},to-rlwe{{rescale=never}}", f"{PACK},to-rlwe{{rescale=pairs}}"),
    (
        "use scheme=ckks",
        DEEP,
        f"{pack(16)},place-bootstraps{{levels=1}},to-rlwe{{scheme=bgv}}",
        f"{pack(16)},place-bootstraps{{levels=1}},to-rlwe{{scheme=ckks}}",
    ),
]


@pytest.mark.parametrize(("words", "text", "refused", "advised"), PASSES, ids=[row[0] for row in PASSES])
def test_the_passes_that_are_named_run(words, text, refused, advised):
    advice_of(words, run_passes, text, refused)
    assert run_passes(text, advised).function_type != run_passes(text, "cse").function_type


def test_the_plaintext_modulus_that_is_named_fits():
    choose = f"{CHOOSE}{{largest=100000}}"
    option = advice_of(r"plain_modulus=\d+", run_passes, LOOKUP, f"approximate,{PACK},{choose}")[0]
    function = run_passes(LOOKUP, f"approximate,{PACK[:-1]} {option}}},{choose}")
    assert f"plain_modulus={parameters_of(function).plain_modulus}" == option
