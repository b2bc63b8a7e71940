"""Layouts and the linear kernel against their index arrays, with no IR."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.base.arrays import element_numbers, take
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.ir.dialects.layouts import layout_attributes, read_layout
from slotwise.compiler.layout import linear_kernel, shift_network
from slotwise.compiler.layout.baby_giant import plan_baby_giant_steps
from slotwise.compiler.layout.candidates import make_argument_layout, max_ciphertexts
from slotwise.compiler.layout.iteration_spaces import find_space_layouts
from slotwise.compiler.layout.op_counts import estimate_op_counts
from slotwise.compiler.layout.slot_filling import list_slot_filling_layouts
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import Packing, repeat_period

shapes = st.lists(st.integers(1, 7), max_size=3).map(tuple)
slot_counts = st.sampled_from([1, 4, 16, 64, 512])


@st.composite
def layouts(draw, shape):
    """Axes in any order and direction, with gaps, an offset and a period to spare."""
    positions, step = np.full(shape, draw(st.integers(0, 3))), draw(st.integers(1, 4))
    for axis in draw(st.permutations(range(len(shape)))):
        digits = np.indices(shape)[axis]
        positions = positions + step * (np.flip(digits, axis) if draw(st.booleans()) else digits)
        step *= shape[axis] + draw(st.integers(0, 3))
    return Layout.fit(np.asarray(positions), Layout.fit(np.asarray(positions)).period << draw(st.integers(0, 2)))


@st.composite
def layouts_with_copies(draw, shape):
    """Any table that holds each element once or more."""
    rng, size = np.random.default_rng(draw(st.integers(0, 999))), int(np.prod(shape))
    extra = rng.integers(-size, size, draw(st.integers(0, 3)) * size).clip(-1)
    return Layout.from_table(shape, rng.permutation(np.concatenate([np.arange(size), extra])))


def any_layouts(shape):
    return layouts(shape) | layouts_with_copies(shape) | layouts(shape).map(lambda own: own.spread(64) or own)


def test_an_unfilled_ciphertext_repeats_with_a_power_of_two_period():
    (vector,) = Packing(Layout.row_major((2, 3)), 16).pack(element_numbers((2, 3), 1))
    assert vector.tolist() == [1, 2, 3, 0, 4, 5, 6, 0] * 2


def test_positions_that_collide_or_follow_no_digits_are_no_layout():
    for positions in ([0, 0], [0, 1, 3, 7], [[0, 1], [1, 2]], [[0, 1], [4, 6]]):
        assert Layout.fit(np.array(positions)) is None


@given(shapes.flatmap(layouts), slot_counts)
def test_a_layout_survives_packing_fitting_and_printing(layout, slots):
    tensor, packing = element_numbers(layout.shape, 1), Packing(layout, slots)
    np.testing.assert_array_equal(packing.unpack(packing.pack(tensor)), tensor)
    assert Layout.fit(layout.positions(), layout.period) == layout
    assert read_layout(layout_attributes(layout), layout.shape) == layout


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data(), shapes, shapes, slot_counts, st.sampled_from(["weighted", "sum", "gather", "broadcast"]))
def test_the_kernel_computes_any_map_between_any_layouts_despite_junk(data, shape, result_shape, slots, kind):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    x = rng.integers(1, 100, shape)
    if kind == "broadcast":
        result_shape, picks = (*shape, 3), np.repeat(element_numbers(shape), 3).reshape(*shape, 3, 1)
    else:
        picks = rng.integers(-1, x.size, (*result_shape, 1 if kind == "gather" else 4))
    weights = rng.integers(-9, 10, picks.shape) if kind == "weighted" else np.ones_like(picks)
    access, weight = (
        Access.einsum(view, range(picks.ndim), picks.shape, picks.ndim - 1)
        for view in (picks, element_numbers(picks.shape))
    )
    source, target = data.draw(any_layouts(shape)), data.draw(any_layouts(result_shape))
    junk = data.draw(st.sampled_from([0, 1000]))
    vectors = {n: repeat_period(take(x.ravel(), held, junk), slots) for n, held in source.index(slots).items()}

    outputs, linear = dict.fromkeys(target.index(slots)), LinearMap(access, weight if kind == "weighted" else None)
    for block, numbers in linear_kernel.build_kernels(linear, source, target.index(slots), slots):
        table = take(weights.ravel(), block.table)
        if kind != "weighted" and not block.needs_masks({n: vector != 0 for n, vector in vectors.items()}):
            table = np.ones_like(table)
        total = np.zeros(slots, int)
        for row, number, shift in zip(table, block.sources, block.shifts, strict=True):
            total += repeat_period(row, slots) * np.roll(vectors[number], -shift)
        for shift in block.folds:
            total += np.roll(total, -shift)
        outputs |= dict.fromkeys(numbers, total)

    expected = (take(x.ravel(), picks) * weights).sum(axis=-1)
    for copy in range(0, slots, target.period):
        np.testing.assert_array_equal(
            Packing(target, slots).unpack([np.roll(o, -copy) for o in outputs.values()]), expected
        )


@given(shapes.flatmap(layouts_with_copies), slot_counts)
def test_a_table_with_copies_survives_packing_and_printing(layout, slots):
    tensor, packing = element_numbers(layout.shape, 1), Packing(layout, slots)
    np.testing.assert_array_equal(packing.unpack(packing.pack(tensor)), tensor)
    assert read_layout(layout_attributes(layout), layout.shape) == layout


@given(st.data(), shapes, slot_counts, st.integers(1, 3))
def test_each_round_of_a_shift_network_does_one_digit_without_collisions(data, shape, slots, bits):
    source, target = data.draw(any_layouts(shape)), data.draw(layouts(shape))
    index = np.random.default_rng(slots).permutation(element_numbers(shape).ravel()).reshape(shape)
    before, period = source.positions().ravel()[index], min(source.period, slots)
    for stage in [*shift_network.plan_shift_network(index, source, target, slots, bits), target]:
        assert len(np.unique(stage.positions())) == index.size
        moves = np.unique((before - stage.positions()) % period)
        assert any(not (moves & ~((1 << bits) - 1 << at)).any() for at in range(0, slots.bit_length(), bits))
        before = stage.positions()


@settings(max_examples=150)
@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.sampled_from([4, 16, 64, 256]), st.integers(0, 4))
def test_every_space_holds_each_product_once_and_its_factors_hold_their_elements(sizes, slots, most):
    sizes, kept = tuple(sizes), 3
    labels = ([0, 1, 3], [0, 3, 2])
    shapes = [tuple(sizes[loop] for loop in own) for own in labels]
    accesses = [
        Access.einsum(element_numbers(shape), own, sizes, kept) for shape, own in zip(shapes, labels, strict=True)
    ]
    for space in find_space_layouts(accesses, [most, most], sizes, slots, 5):
        assert len(np.unique(space.layout.positions())) == np.prod(sizes)
        assert len(np.unique(space.result.positions())) == np.prod(sizes[:kept])
        for shape, table in zip(shapes, space.factors, strict=True):
            assert table is None or (Layout.from_table(shape, table) and len(table) <= most * slots)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.integers(1, 40), min_size=3, max_size=3), st.sampled_from([16, 64, 256]))
def test_the_estimate_of_a_slot_filling_kernel_counts_its_diagonals(sizes, slots):
    batch, _, terms = sizes = tuple(sizes)
    access = Access.einsum(element_numbers((batch, terms)), [0, 2], sizes, 2)
    linear_map = LinearMap(access, Access.einsum(element_numbers(sizes[1:]), [1, 2], sizes, 2))
    for table, target in list_slot_filling_layouts(access, max_ciphertexts((batch, terms), slots), slots):
        source = make_argument_layout((batch, terms), table, slots)
        diagonals = sum(
            len(block.shifts)
            for block, _ in linear_kernel.build_kernels(linear_map, source, target.index(slots), slots)
        )
        assert np.prod(sizes) / slots <= diagonals
        assert diagonals / 2 <= estimate_op_counts(linear_map, source, True, target, slots).diagonals <= 2 * diagonals


def test_copies_in_the_gaps_take_no_level_unless_junk_is_there_and_share_out_the_diagonals():
    source = Layout.fit(np.arange(16) * 4, 64)
    spread, copying = source.spread(64), LinearMap(Access.gather(element_numbers((16,))))
    assert Packing(spread, 64).pack(np.arange(16))[0].tolist() == np.repeat(np.arange(16), 4).tolist()
    for clean in (True, False):
        work = estimate_op_counts(copying, source, clean, spread, 64)
        assert (work.folds, work.levels, work.clean) == (2, int(not clean), True)
    product = LinearMap(*(Access.einsum(element_numbers((16,) * len(own)), own, (16, 16), 1) for own in ([1], [0, 1])))
    kernels = (
        next(linear_kernel.build_kernels(product, each, Layout.row_major((16,)).index(64), 64))[0]
        for each in (source, spread)
    )
    assert [len(kernel.shifts) for kernel in kernels] == [16, 4]


def test_evenly_spaced_diagonals_take_about_twice_their_square_root_in_rotations():
    for spacing in (1, 8, 63):
        shifts = np.arange(64) * spacing
        steps = plan_baby_giant_steps(np.zeros(64, int), shifts, 4096)
        np.testing.assert_array_equal((steps.babies + steps.giants) % 4096, shifts)
        assert (len(set(steps.babies)), len(steps.order)) == (8, 8)
