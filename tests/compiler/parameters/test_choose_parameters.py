"""`choose-parameters`: that `slotwise opt` reaches what `compile` makes, and what the pass refuses."""

from pathlib import Path

import pytest

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from slotwise.compiler.ir.dialects.syntax import parse, to_text
from slotwise.compiler.pipeline import NORMALIZATION_PASSES
from tests.support.small_programs import DEEP, FLOATS, INTEGERS, LOOKUP, pack, run_passes


@pytest.mark.parametrize("library", ["lattigo", "seal"])
@pytest.mark.parametrize("layouts", ["propagate", "search"])
@pytest.mark.parametrize(
    ("text", "options"),
    [(INTEGERS, f"largest={(8 * 2 * 3) ** 2}"), (FLOATS, "low=-2,0 high=2,3 tolerance=0.01")],
    ids=["integers", "floats"],
)
def test_opt_reaches_what_compile_makes(slotwise, text, options, layouts, library):
    Path("f.mlir").write_text(text)
    bounds = "--bounds arg0=-2:2 --bounds arg1=0:3 --tolerance 0.01"
    command = f"compile f.mlir {bounds} --backend {library} --layouts {layouts} -o saved"
    printed = slotwise(f"{command} --print-ir-after alloc-to-inplace", errors=True)
    compiled = entry_function(parse(printed))
    slots = parameters_of(compiled).ring.slots
    lay_out = {
        "propagate": f"layout-propagation{{slots={slots}}},hoist-conversions{{slots={slots}}}",
        "search": f"layout-search{{slots={slots} costs={library}}}",
    }
    passes = [
        *(each.name for each in NORMALIZATION_PASSES),
        lay_out[layouts],
        f"implement-shift-network{{slots={slots} marked=true}}",
        f"to-ciphertext-tensors{{slots={slots}}}",
        f"choose-parameters{{library={library} {options}}}",
        f"alloc-to-inplace{{library={library}}}",
    ]
    reached = entry_function(parse(slotwise(f"opt f.mlir -p '{','.join(passes)}'")))
    assert parameters_of(reached) == parameters_of(compiled)
    assert to_text(reached) == to_text(compiled)


@pytest.mark.parametrize(
    ("text", "passes", "expected"),
    [
        (FLOATS, f"{pack(8192)},choose-parameters{{full=true}}", ("ckks", 8192, True, False)),
        (INTEGERS, f"{pack(4096)},choose-parameters{{scheme=ckks}}", ("ckks", 8192, False, False)),
        (INTEGERS, f"{pack(4096)},choose-parameters{{scheme=bfv public_key=true}}", ("bfv", 8192, False, True)),
        (INTEGERS, f"{pack(8192)},use-both-rows,choose-parameters{{full=true}}", ("bgv", 8192, True, False)),
        (LOOKUP, f"approximate,{pack(4096)},choose-parameters", ("bgv", 8192, False, False)),
    ],
    ids=["real ring", "integers as reals", "public key", "both rows", "look-up"],
)
def test_the_options_choose_the_scheme_and_the_ring(text, passes, expected):
    parameters = parameters_of(run_passes(text, passes))
    assert (parameters.scheme, *parameters.ring, parameters.public_key) == expected


REFUSALS = [
    ("Run to-ciphertext-tensors first", FLOATS, "choose-parameters"),
    ("no secure ring with 64 slots", FLOATS, f"{pack(64)},choose-parameters"),
    ("more than the 53 bits", FLOATS, f"{pack(1024)},choose-parameters"),
    ("more than the 53 bits", INTEGERS, f"{pack(1024)},choose-parameters"),
    ("bgv holds integers", FLOATS, f"{pack(4096)},choose-parameters{{scheme=bgv}}"),
    ("no full ring", FLOATS, f"{pack(4096)},choose-parameters{{library=seal full=true}}"),
    ("no public keys", FLOATS, f"{pack(4096)},choose-parameters{{library=openfhe public_key=true}}"),
    ("3 numbers, and the function has 2 arguments", FLOATS, f"{pack(4096)},choose-parameters{{low=0,0,0}}"),
    ("are not bounds", FLOATS, f"{pack(4096)},choose-parameters{{low=2}}"),
    ("is not a tolerance", FLOATS, f"{pack(4096)},choose-parameters{{tolerance=0}}"),
    ("not the magnitude", INTEGERS, f"{pack(4096)},choose-parameters{{largest=-1}}"),
    ("before it wraps", INTEGERS, f"{pack(4096)},choose-parameters{{largest={2**60}}}"),
    ("Run use-both-rows first", INTEGERS, f"{pack(4096)},choose-parameters{{full=true}}"),
    ("one row of slots", INTEGERS, f"{pack(4096)},use-both-rows,choose-parameters"),
    ("Leave out place-bootstraps", DEEP, f"{pack(4096)},place-bootstraps{{levels=1}},choose-parameters"),
    ("Pack with plain_modulus=", LOOKUP, f"approximate,{pack(4096)},choose-parameters{{largest=100000}}"),
    ("only modulo a prime", LOOKUP, f"approximate,{pack(4096)},choose-parameters{{scheme=ckks}}"),
]


@pytest.mark.parametrize(("complaint", "text", "passes"), REFUSALS, ids=[each[0] for each in REFUSALS])
def test_the_pass_refuses(complaint, text, passes):
    with pytest.raises(sw.Error, match=complaint):
        run_passes(text, passes)
