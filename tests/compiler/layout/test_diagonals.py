"""A stored matrix that is packed by its diagonals, and the kernel that multiplies it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import slotwise as sw
from slotwise.base.arrays import widen
from slotwise.compiler.ir.dialects.functions import argument_attributes, entry_function
from slotwise.compiler.ir.dialects.layouts import layout_attributes, read_layout
from slotwise.compiler.ir.dialects.syntax import context
from slotwise.compiler.kept_arguments import mark_kept_arguments
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.layout.layout_search import LayoutSearch
from slotwise.compiler.layout.pins import pin_layouts
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.layout import Layout
from tests.support.checks import assert_like_numpy, assert_passes_keep, draw, ints, reals, slow
from tests.support.normal_form import trace_normalized


@st.composite
def diagonals(draw, slot_counts=(8, 32, 64)):
    rows, columns, transposed = draw(st.integers(2, 70)), draw(st.integers(2, 12)), draw(st.booleans())
    segments = draw(st.sampled_from([1, 2, 4]))
    count = -(-columns // segments) + draw(st.integers(0, 3))
    shape = (columns, rows) if transposed else (rows, columns)
    slots = draw(st.sampled_from(slot_counts))
    form = Diagonals(shape, columns, transposed, slots, segments, count, draw(st.integers(1, count)), wraps=True)
    form = form if form.is_valid and draw(st.booleans()) else replace(form, wraps=False)
    assume(form.is_valid)
    return form


def normalize(function, *specs):
    source = trace_normalized(function, *specs)
    mark_kept_arguments(source, entry_function(source.module))
    return source.module


def form_of(program, number=0):
    return program._contents.bundle.ports.arguments[number].layout.form


@given(diagonals(), st.sampled_from([4, 32, 256]))
def test_each_element_is_found_where_it_is_put(form, slots):
    layout = Layout.from_form(form)
    dense = Layout.from_table(form.shape, layout.table(), layout.period)
    ours, theirs = layout.index(slots), dense.index(slots)
    assert [*ours] == [*theirs] and all(np.array_equal(ours[number], theirs[number]) for number in ours)
    assert read_layout(layout_attributes(layout), form.shape) == layout


@settings(max_examples=30)
@given(diagonals([32]), st.sampled_from([(), (3,)]), st.sampled_from([LayoutSearch, LayoutPropagation]))
def test_the_kernel_multiplies_a_matrix_in_any_such_layout(form, batch, strategy):
    def multiply(table, queries):
        return queries @ (table if form.transposed else table.T)

    specs = ints(*form.shape, kind=sw.Stored), ints(*batch, form.columns)
    pin_layouts(entry_function(module := normalize(multiply, *specs)), {0: Layout.from_form(form)}, {})
    inputs = [*map(widen, draw(specs))]
    assert_passes_keep(module, [strategy(32), ToCiphertextTensors(32)], inputs, [multiply(*inputs)])


SMALL = {
    "scaled": (lambda t, q: (2 * t + 1) @ (q * q - 1), (150, 12), (12,)),
    "junk_in_both": (lambda t, q: t[:, ::-1] @ (q[:11] + q[1:]), (150, 11), (12,)),
    "computed_query": (lambda t, q: t @ (q - q.sum()), (150, 11), (11,)),
    "queries_as_columns": (lambda t, q: t @ q, (150, 12), (12, 2)),
    "three_axes": (lambda t, q: t @ q, (5, 31, 12), (12,)),
    "images": (lambda t, q: np.tensordot(t, q), (150, 3, 4), (3, 4)),
    "summed_products": (lambda t, q: (q * t).sum(1), (150, 12), (12,)),
    "summed_the_other_way": (lambda t, q: (t * q).sum(0) + (t * q[3]).sum(0), (150, 12), (12,)),
    "read_twice": (lambda t, q: (t * t).sum(1) - 2 * (t @ q), (150, 12), (12,)),
    "two_products": (lambda t, q: (t @ q[0]) * (t @ q[1]), (150, 12), (2, 12)),
    "each_way": (lambda t, q: (t @ q) @ t, (150, 12), (12,)),
    "part_of_it": (lambda t, q: t[10:] @ q, (150, 12), (12,)),
    "with_itself": (lambda t, q: t @ t[0] + q.sum(), (150, 12), (12,)),
}


@pytest.mark.parametrize("name", SMALL)
def test_a_stored_matrix_may_be_read_in_any_way(name):
    function, table, query = SMALL[name]
    specs = ints(*table, kind=sw.Stored), ints(*query)
    inputs = [*map(widen, draw(specs))]
    assert_passes_keep(
        normalize(function, *specs), [LayoutSearch(64), ToCiphertextTensors(64)], inputs, [function(*inputs)]
    )


def test_a_pinned_term_of_a_stored_matrix_keeps_its_layout():
    specs, pinned = (ints(150, 12, kind=sw.Stored), ints(150, 12), ints(12)), Layout.unpadded((150, 12))
    function = entry_function(module := normalize(lambda t, u, q: t.sum(1) + (t + u) @ q, *specs))
    pin_layouts(function, {1: pinned}, {})
    LayoutSearch(64).apply(context(), module)
    assert read_layout(argument_attributes(function)[1], (150, 12)) == pinned


# Each with the most ciphertexts for its table, and the most rotations and relinearizations together.
@pytest.mark.parametrize(
    ("kind", "rows", "columns", "backend", "ciphertexts", "switches"),
    [
        (reals, 8192, 32, "lattigo", 32, 13),
        (ints, 9000, 24, "lattigo", 36, 25),
        slow(reals, 24_000, 100, "lattigo", 300, 60),
        slow(reals, 7000, 384, "lattigo", 384, 52),
        slow(ints, 20_000, 64, "seal", 160, 32),
    ],
)
def test_a_table_times_a_query_takes_few_key_switches(kind, rows, columns, backend, ciphertexts, switches):
    program = assert_like_numpy(np.matmul, kind(rows, columns, kind=sw.Stored), kind(columns), backend=backend)
    stats, ports = program.stats, program._contents.bundle.ports
    assert isinstance(form_of(program), Diagonals)
    assert ports.arguments[0].ciphertexts <= ciphertexts
    assert stats["rotations"] + stats["relinearizations"] <= switches


def test_a_table_that_meets_several_queries_is_read_once():
    program = assert_like_numpy(lambda t, q: q @ t.T, reals(30_000, 16, kind=sw.Stored), reals(3, 16))
    executable, readers = program._contents.executable, {}
    for at, instruction in enumerate(executable.instructions):
        for value in set(instruction.operands).intersection(executable.ports.inputs_of(0)):
            readers.setdefault(value, []).append(at)
    assert isinstance(form_of(program), Diagonals) and {len(each) for each in readers.values()} == {3}
    assert max(each[-1] - each[0] for each in readers.values()) <= 12
