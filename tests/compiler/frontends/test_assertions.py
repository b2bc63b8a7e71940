"""`cf.assert`, wherever it stands, on constants, on public arguments and on secrets."""

from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.syntax import parse
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_reparses, assert_same, reals
from tests.support.mlir_cases import expand

X, GOOD, BAD = np.array([0.5, -1, 0, 0.25]), np.array([1, -1, 0.5, 1]), np.array([1, -1, 0, 1])
SPECS = reals(4), reals(4, kind=sw.Public)
MAP = "map<(i) -> (i)>"
CHECK = '%ok = arith.cmpf one, %e, %zero : f32 cf.assert %ok, "no zeros"'
READ = f"%e = tensor.extract TESTED[%i] : <4> {CHECK}"
PRODUCT = "%r = arith.mulf %x, %w : <4>"

# Each asserts that element 2 of TESTED, at least, is not zero, and leaves x * w in %r.
PLACES = {
    "function": f"%i = arith.constant 2 : index {READ} {PRODUCT}",
    "callee": f"func.call @check(TESTED) : (<4>) -> () {PRODUCT}",
    "generic": f"""%r = linalg.generic {{indexing_maps = [{MAP}, {MAP}, {MAP}, {MAP}], iterator_types = ["parallel"]}}
        ins(%x, %w, TESTED : <4>, <4>, <4>) outs(%x : <4>) {{
      ^bb0(%a: f32, %b: f32, %e: f32, %out: f32):
        {CHECK} %p = arith.mulf %a, %b : f32 linalg.yield %p : f32
      }} -> <4>""",
    "generic without outputs": f"""linalg.generic {{indexing_maps = [{MAP}], iterator_types = ["parallel"]}}
        ins(TESTED : <4>) {{ ^bb0(%e: f32): {CHECK} linalg.yield }} {PRODUCT}""",
    "unused map": f"""%m = linalg.map ins(TESTED : <4>) outs(%x : <4>) (%e: f32) {{
        %i = linalg.index 0 : index %size = tensor.dim %x, %c0 : <4>
        %inside = arith.cmpi ult, %i, %size : index cf.assert %inside, "in bounds"
        {CHECK} linalg.yield %e : f32
      }} {PRODUCT}""",
    "reduction": f"""%start = tensor.empty() : <>
      %sum = linalg.reduce ins(TESTED : <4>) outs(%start : <>) dimensions = [0] (%e: f32, %total: f32) {{
        {CHECK} %more = arith.addf %total, %e : f32 linalg.yield %more : f32
      }} {PRODUCT}""",
    "generic of rank 0": f"""%i = arith.constant 2 : index
      %element = tensor.extract TESTED[%i] : <4> %one = tensor.from_elements %element : <>
      linalg.generic {{indexing_maps = [map<() -> ()>], iterator_types = []}} ins(%one : <>) {{
        ^bb0(%e: f32): {CHECK} linalg.yield
      }} {PRODUCT}""",
    "nested loops": f"""affine.for %j = 0 to 4 {{ affine.for %i = 0 to map<(j) -> (j)>(%j) {{
        affine.if affine_set<(i) : (i - 2 == 0)>(%i) {{ {READ} }} affine.yield
      }} affine.yield }} {PRODUCT}""",
    "loop": f"""%r = affine.for %i = 0 to 4 iter_args(%out = %x) -> <4> {{
        %a = tensor.extract %out[%i] : <4> %b = tensor.extract %w[%i] : <4> %p = arith.mulf %a, %b : f32
        %inside = arith.cmpi slt, %i, %c4 : index cf.assert %inside, "in bounds" {READ}
        %next = tensor.insert %p into %out[%i] : <4> affine.yield %next : <4>
      }}""",
    "branch in a loop without results": f"""scf.for %i = %c0 to %c4 step %c1 {{
        %late = arith.cmpi sgt, %i, %c1 : index
        scf.if %late {{ {READ} cf.assert %late, "this side is taken" }}
      }} {PRODUCT}""",
    "branch on a public value": f"""%first = tensor.extract %w[%c0] : <4>
      %negative = arith.cmpf olt, %first, %zero : f32
      scf.if %negative {{ %no = arith.constant false cf.assert %no, "never reached" }}
      %i = arith.constant 2 : index {READ} {PRODUCT}""",
}


def write(body, tested="%w"):
    Path("f.mlir").write_text(
        expand(f"""func.func @f(%x: <4> SECRET, %w: <4>) -> <4> {{
      %zero = arith.constant 0.0 : f32 %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index %c4 = arith.constant 4 : index
      %good = arith.constant dense<{GOOD.tolist()}> : <4>
      %bad = arith.constant dense<{BAD.astype(float).tolist()}> : <4>
      {body.replace("TESTED", tested)}
      return %r : <4>
    }}
    func.func private @check(%t: <4>) {{
      %zero = arith.constant 0.0 : f32 %i = arith.constant 2 : index {READ.replace("TESTED", "%t")}
      return
    }}""")
    )
    return "f.mlir"


def assert_refused(words, call, *arguments, **options):
    with pytest.raises(sw.Error, match=words) as caught:
        call(*arguments, **options)
    assert "cf.assert" in Path("f.mlir").read_text().splitlines()[caught.value.location.line - 1]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("place", PLACES)
def test_an_assertion_is_checked_as_early_as_it_can_be(place):
    def compile(tested):
        return sw.compile(write(PLACES[place], tested), *SPECS, backend="simulate")

    assert_same(compile("%good")(X, BAD), X * BAD, 1e-3)
    assert_refused("'no zeros' always fails", compile, "%bad")
    assert_refused("'no zeros' depends on a secret value", compile, "%x")
    assert_same((program := compile("%w"))(X, GOOD), X * GOOD, 1e-3)
    assert_refused("'no zeros' fails", program, X, BAD)
    assert_same(evaluate(functions(assert_reparses(parse(Path("f.mlir").read_text())))[0], [X, GOOD])[0], X * GOOD, 0)


def test_an_assertion_in_a_branch_counts_only_if_that_is_taken():
    program = sw.compile(write(PLACES["branch on a public value"]), *SPECS, backend="simulate")
    assert_refused("'never reached' fails", program, X, -GOOD)


@pytest.mark.parametrize(("size", "holds"), [(4, True), (5, False)])
def test_the_shape_of_a_secret_is_public(size, holds):
    path = write(f"""{PRODUCT} %size = tensor.dim %r, %c0 : <4> %wide = arith.index_cast %size : index to i64
      %wanted = arith.constant {size} : i64 %same = arith.cmpi eq, %wide, %wanted : i64
      cf.assert %same, "the sizes differ" """)
    if holds:
        assert_same(sw.compile(path, *SPECS, backend="simulate")(X, BAD), X * BAD, 1e-3)
    else:
        assert_refused("'the sizes differ' always fails", sw.compile, path, *SPECS)


def test_the_server_of_a_saved_program_checks_an_argument_that_nothing_else_reads():
    sw.compile(write(PLACES["function"].replace("%x, %w", "%x, %x")), *SPECS, backend="seal").save("f.slotwise")
    client = (program := sw.load("f.slotwise")).client()
    server, request = program.server(client.evaluation_keys()), client.encrypt(X)
    assert_same(client.decrypt(server.run(request, GOOD)), X * X, 1e-3)
    assert_refused("'no zeros' fails", server.run, request, BAD)


@pytest.mark.parametrize("place", ["generic", "loop", "callee"])
def test_opt_keeps_an_assertion_on_a_public_argument(place, slotwise):
    write(PLACES[place])
    assert "depends on a secret value" in slotwise("opt f.mlir -p secretize,canonicalize", fails=True)
    Path("f.mlir").write_text(slotwise("opt f.mlir -p wrap-generic"))
    text = slotwise("opt f.mlir -p canonicalize,cse,layout-propagation,to-ciphertext-tensors,to-rlwe")
    named = {function.sym_name.data: function for function in functions(parse(text))}
    assert_same(evaluate(named["f"], [X, GOOD])[0], X * GOOD, 1e-9)
    assert evaluate(named["f.assertions"], [GOOD]) == []
    with pytest.raises(sw.Error, match="'no zeros' fails"):
        evaluate(named["f.assertions"], [BAD])
