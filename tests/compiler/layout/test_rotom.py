import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slotwise as sw
from slotwise.base.arrays import element_numbers
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.layout.rotom_seed_layout import RotomSeedLayout
from slotwise.compiler.layout.seed_enumeration import enumerate_seeds
from slotwise.fhe.layout import power_of_two
from slotwise.fhe.packing import Packing


def attribute(text):
    return parse(f"module attributes {{a.b = {text}}} {{}}").attributes["a.b"]


def test_both_syntaxes_give_one_layout():
    dims = "#rotom.dim<dim = 0, size = 2, stride = 2>, #rotom.dim<dim = 0, size = 2>, #rotom.dim<dim = 1, size = 4>"
    compact = "#rotom.layout<n = 8, dims = [[0:2:2] | [0:2:1], [1:4:1]]>"
    assert attribute(f"#rotom.layout<dims = [{dims}], n = 8>") == attribute(compact)
    assert str(attribute(compact)) == compact


@pytest.mark.parametrize(
    ("text", "shape", "table"),
    [
        ("n = 4, dims = [[0:2:1], [G:2:1]]", (2,), [0, -1, 1, -1]),
        ("n = 8, dims = [[R:2:1], [0:4:1]]", (3,), [0, 1, 2, -1] * 2),
        ("n = 2, rolls = [(0, 1)], dims = [[1:2:1] | [0:2:1]]", (2, 2), [0, 3, 1, 2]),
        ("n = 4, dims = [[0:2:1], [0:2:1]]", (3,), [0, 1, 1, 2]),
    ],
)
def test_gaps_copies_rolls_and_windows_mean_these_tables(text, shape, table):
    layout = attribute(f"#rotom.layout<{text}>")
    assert layout.data.table(shape).tolist() == table
    assert f"<{text}>" in to_text(parse(f"module attributes {{a.b = {layout}}} {{}}"))


@pytest.mark.parametrize(
    "text",
    [
        "n = 6, dims = []",
        "dims = []",
        "n = 8, dims = [[0:2:1] | [1:2:1]]",
        "n = 8, dims = [[0:0:1]]",
        "n = 8, dims = [[0:8:1]",
        "n = 2, rolls = [(0, 1)], dims = [[0:2:1]]",
    ],
)
def test_a_malformed_layout_is_refused(text):
    with pytest.raises(sw.Error):
        attribute(f"#rotom.layout<{text}>")


@given(st.lists(st.integers(1, 9), max_size=3).map(tuple), st.sampled_from([1, 2, 8, 64]))
def test_each_seed_is_a_different_way_to_fill_the_slots(shape, slots):
    seeds, tensor = list(enumerate_seeds(shape, slots)), element_numbers(shape, 1)
    assert len({seed.layout(shape) for seed in seeds}) == len(seeds) > 0
    for seed in seeds:
        assert attribute(str(type(attribute("#rotom.layout<n = 1, dims = []>"))(seed))).data == seed
        table = seed.table(shape)
        assert len(table) == max(slots, math.prod(map(power_of_two, shape)))
        packed = Packing(seed.layout(shape), slots).pack(tensor)
        np.testing.assert_array_equal(packed, [row + 1 for row in table.reshape(-1, slots) if row.max() >= 0])


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    ("text", "line"),
    [("func.func @f(%x: TYPE) {\nreturn }", 1), ("func.func @f() {\n%x = tensor.empty() : TYPE\nreturn }", 2)],
)
def test_a_tensor_with_too_many_seeds_is_refused(size, text, line):
    module = parse(text.replace("TYPE", f"tensor<{f'{size}x' * 8}f32>"))
    with pytest.raises(sw.Error, match=f":{line}: .* more than 20,000 seed layouts"):
        RotomSeedLayout().apply(context(), module)


def compile_seeded(tmp_path, dims, body="%r = arith.addf %y, %y : tensor<8xf32>", **options):
    """Compiles a matrix times a vector, whose seed has these dims."""
    seed = f", rotom.seed = #rotom.seed<layouts = [#rotom.layout<n = 16, dims = [{dims}]>]>" if dims else ""
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype("f4") / 8
    (
        path := tmp_path / "f.mlir"
    ).write_text(f"""func.func @f(%x: tensor<8xf32> {{secret.secret{seed}}}) -> tensor<8xf32> {{
      %w = arith.constant dense<{weights.tolist()}> : tensor<8x8xf32>
      %y = tensor_ext.contract "ab,b->a" %w, %x : (tensor<8x8xf32>, tensor<8xf32>) -> tensor<8xf32>
      {body}
      return %r : tensor<8xf32>
    }}""")
    return sw.compile(path, sw.Secret((8,), "float32", (-1, 1)), backend="simulate", **options), weights


def table_of(program):
    return program._with_weights.executable.ports.arguments[0].layout.table().tolist()


@pytest.mark.parametrize("layouts", ["search", "propagate"])
@pytest.mark.parametrize(
    ("dims", "table"),
    [
        ("[R:2:1], [0:8:1]", [*range(8)]),
        ("[0:8:1], [G:2:1]", [0, -1, 1, -1, 2, -1, 3, -1, 4, -1, 5, -1, 6, -1, 7]),
        ("[R:2:1], [0:2:1], [0:4:2]", [0, 2, 4, 6, 1, 3, 5, 7]),
    ],
)
def test_a_seed_on_an_argument_decides_its_layout(dims, table, layouts, tmp_path):
    for body, function in (("arith.addf %y, %y", lambda y: 2 * y), ("math.tanh %y", np.tanh)):
        program, weights = compile_seeded(tmp_path, dims, f"%r = {body} : tensor<8xf32>", layouts=layouts)
        assert table_of(program) == table
        x = np.linspace(-1, 1, 8, dtype="f4")
        program.save(tmp_path / "program")
        np.testing.assert_allclose(sw.load(tmp_path / "program")(x), function(weights @ x), atol=1e-3)


def test_without_a_seed_the_search_goes_beyond_the_open_ones(tmp_path):
    assert len(table_of(compile_seeded(tmp_path, "")[0])) > 16


@pytest.mark.parametrize("dims", ["[R:4:1], [0:4:1]", "[0:8:1], [1:2:1]"])
def test_a_seed_that_is_no_layout_of_its_argument_is_refused(dims, tmp_path):
    with pytest.raises(sw.Error, match=r"f.mlir:1: a layout in the rotom.seed of arg0 is not one of a tensor"):
        compile_seeded(tmp_path, dims)
