"""Flattens a `Dag`, in place: each chain of additions, of products or of maxima becomes one op of many operands.

However a reduction was written, as a carried value, an element that is added to, or a tree, it comes out as one `SUM`.
A partial result that something else uses stays an element of its own.
"""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np
from xdsl.dialects.builtin import i1

from slotwise.base.arrays import Array, find_roots
from slotwise.compiler.ir.building.builder import LOGIC, bit_cast
from slotwise.compiler.ir.dialects.values import dtype_of, is_float
from slotwise.compiler.vectorize.dag import MAXIMA, MINIMA, PRODUCT, SUM, Dag
from slotwise.compiler.vectorize.graph import CONSTANT, PLACE_BITS, Kind

_EXACT_WEIGHT_LIMIT = 2.0**52  # weights are floats, and an integer's must stay below this
_MAX_NESTED_SELECTS = 8
_MAX_ORDERED_STEPS = 256


def flatten(dag: Dag, keeps_order: bool, fixed: Array) -> None:
    """Flattens the sums, products and extremes. With `keeps_order`, sums of public floats keep their order.

    The sums and products that are marked as `fixed` stay as they are.
    """
    recorded = dag.kind, (dag.owner, dag.operand, dag.weight)
    for uses_weights in (True, False):
        _mark_sums_and_products(dag, keeps_order, uses_weights, fixed)
        # If a weight grows too large to be exact, it starts again with constant factors left as products.
        if _flatten_sums(dag) or not uses_weights:
            break
        dag.kind = recorded[0]
        dag.set_edges(recorded[1])
    _factor_selects(dag)
    for rounds_left in reversed(range(_MAX_NESTED_SELECTS)):
        if not _lower_selects(dag, innermost=rounds_left > 0):
            break
        _flatten_sums(dag)
    _flatten_products(dag)
    _flatten_extremes(dag)


def are_weights_exact(dag: Dag, owners: Array, weights: Array) -> bool:
    """Returns whether floats hold the weights exactly. That matters only where the owner is an integer."""
    if np.abs(weights).max(initial=0) < _EXACT_WEIGHT_LIMIT:
        return True
    limits = np.array([np.inf if is_float(kind.element) else _EXACT_WEIGHT_LIMIT for kind in dag.kinds])
    return bool((np.abs(weights) < limits[dag.kind[owners]]).all())


def _mark_sums_and_products(dag: Dag, keeps_order: bool, uses_weights: bool, fixed: Array) -> None:
    """Gives additions the kind `SUM`, and multiplications the kind `PRODUCT`.

    With `uses_weights`, a restricted element times a constant is a sum of one term.
    """
    owner, operand = dag.owner, dag.operand
    second = np.arange(len(owner)) > dag.first[owner]
    may_reorder = (dag.restricted & ~fixed) | ~np.array([is_float(kind.element) for kind in dag.kinds])[dag.kind]
    if not keeps_order:
        may_reorder = may_reorder | _mark_long_chains(dag, ~may_reorder & dag.is_kind("arith.addf", "arith.subf"))
    negated = dag.is_kind("arith.negf")[owner] | (dag.is_kind("arith.subi", "arith.subf")[owner] & second)
    sums = may_reorder & dag.is_kind("arith.addi", "arith.addf", "arith.subi", "arith.subf", "arith.negf")
    products, quotients = may_reorder & dag.is_kind("arith.muli", "arith.mulf"), dag.is_kind("arith.divf") & ~fixed
    constant = dag.is_kind(CONSTANT)[operand]
    scalable = products[owner] | (quotients[owner] & second)
    factors = np.flatnonzero(constant & scalable & dag.restricted[owner] & uses_weights)
    scaled, scales = owner[factors], np.ones(dag.size)
    with np.errstate(all="ignore"):
        scales[scaled] = np.where(quotients[scaled], 1 / dag.value[operand[factors]], dag.value[operand[factors]])
    sums[scaled] = True
    weight = np.where(negated & sums[owner], -1.0, 1.0) * scales[owner]
    kept = ~(sums[owner] & constant & _mark_zero_tensors(dag)[operand]) & (weight != 0)
    kept[factors] = False
    for marked, name in ((products, PRODUCT), (sums, SUM)):
        dag.kind = np.where(marked, dag.derive_kinds(dag.kind, partial(Kind, name)), dag.kind)
    dag.set_edges((owner[kept], operand[kept], weight[kept]))


def _mark_zero_tensors(dag: Dag) -> Array:
    """Marks the elements of tensors of zeros. A chance zero among other constants stays, so its sum is like theirs."""
    tensors = dag.ids >> PLACE_BITS
    return np.asarray(~np.isin(tensors, tensors[dag.value != 0]))


def _mark_long_chains(dag: Dag, marked: Array) -> Array:
    """Marks the elements of chains that are too long to keep in order.

    Sums of public floats keep their order, and so their rounding, unless they have too many steps for that.
    """
    if np.count_nonzero(marked) <= _MAX_ORDERED_STEPS:
        return np.zeros(dag.size, bool)
    root = _find_roots(dag, _mark_single_use_edges(dag, marked))
    return np.asarray(marked & (np.bincount(root, minlength=dag.size)[root] > _MAX_ORDERED_STEPS))


def _mark_single_use_edges(dag: Dag, marked: Array) -> Array:
    """Marks the edges from a marked element to another that nothing else uses."""
    return np.asarray(marked[dag.owner] & marked[dag.operand] & (dag.uses[dag.operand] == 1))


def _find_roots(dag: Dag, links: Array) -> Array:
    """Returns, for each element, the top of the tree that the links join it to."""
    parent = np.arange(dag.size)
    parent[dag.operand[links]] = dag.owner[links]
    return find_roots(parent)


def _flatten_sums(dag: Dag) -> bool:
    """Absorbs sums into the sums that use them, and returns whether it finished.

    It stops, with the work part done, if a weight would grow too large to hold exactly.
    """
    merged = False
    while are_weights_exact(dag, dag.owner, dag.weight):
        sums = dag.is_kind(SUM)
        owner, operand, weight = dag.owner, dag.operand, dag.weight
        inner = sums[owner] & sums[operand] & (dag.restricted[owner] == dag.restricted[operand])
        parent, scale = np.arange(dag.size), np.ones(dag.size)
        with np.errstate(all="ignore"):
            if (absorbed := inner & (dag.uses[operand] == 1)).any():
                parent[operand[absorbed]], scale[operand[absorbed]] = owner[absorbed], weight[absorbed]
                parent, scale = _compress_paths(parent, scale)
                owner, operand, weight = dag.edges(~absorbed)
                edges = _merge_duplicate_edges(dag, parent[owner], operand, weight * scale[owner])
            elif (multiples := inner & (dag.arity[operand] == 1)).any():
                # A multiple of one element costs nothing to repeat, however many sums use it.
                single = dag.first[operand[multiples]]
                parent[operand[multiples]], scale[operand[multiples]] = operand[single], weight[single]
                parent, scale = _compress_paths(parent, scale)
                replaced = np.where(multiples, parent[operand], operand)
                edges = _merge_duplicate_edges(
                    dag, owner, replaced, np.where(multiples, weight * scale[operand], weight)
                )
            elif merged or len((edges := _merge_duplicate_edges(dag, owner, operand, weight))[0]) == len(owner):
                return True
        if not are_weights_exact(dag, edges[0], edges[2]):
            break
        dag.set_edges(edges)
        merged = True
    return False


def _compress_paths(parent: Array, scale: Array) -> tuple[Array, Array]:
    """Follows each chain of parents to its end, and multiplies the scales on the way."""
    moving = np.flatnonzero(parent[parent] != parent)
    while len(moving):
        scale[moving], parent[moving] = scale[moving] * scale[parent[moving]], parent[parent[moving]]
        moving = moving[parent[parent[moving]] != parent[moving]]
    return parent, scale


def _merge_duplicate_edges(dag: Dag, owner: Array, operand: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Adds up a sum's edges to one operand, and drops them if they cancel. Weights too large to add stay apart."""
    repeated = np.flatnonzero(dag.is_kind(SUM)[owner] & (np.bincount(operand, minlength=dag.size)[operand] > 1))
    if np.diff(np.sort(keys := owner[repeated] * dag.size + operand[repeated])).all():
        return owner, operand, weight
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    if not are_weights_exact(dag, owner[repeated[first]], np.bincount(group, abs(weight[repeated]))):
        return owner, operand, weight
    totals, weight = np.bincount(group, weight[repeated]), weight.copy()
    weight[repeated] = 0
    weight[repeated[first]] = totals
    return owner[weight != 0], operand[weight != 0], weight[weight != 0]


def _factor_selects(dag: Dag) -> None:
    """Writes `select(c, t * x, t)` as `t * select(c, x, 1)`, so that a product under a condition is still one."""
    selects = np.flatnonzero(dag.is_kind("arith.select") & dag.restricted & (dag.uses > 0))
    pairs, operand = dag.is_kind(PRODUCT) & (dag.uses == 1) & (dag.arity == 2), dag.operand.copy()
    found: list[tuple[Array, Array, Array, Array]] = []
    for side, place in product((1, 2), (0, 1)):
        matched = selects[pairs[dag.operand[dag.first[selects] + side]]]
        factors, running = dag.first[dag.operand[dag.first[matched] + side]], dag.operand[dag.first[matched] + 3 - side]
        hit = (dag.operand[factors + place] == running) & (dag.operand[factors + 1 - place] != running)
        matched, factors = matched[hit], factors[hit]
        operand[dag.first[matched] + side] = dag.operand[factors + 1 - place]
        found.append((matched, dag.first[matched] + 3 - side, running[hit], dag.operand[factors + 1 - place]))
    selects, other_sides, running, factors = map(np.concatenate, zip(*found, strict=True))
    if len(selects):
        conditions, ones = dag.operand[dag.first[selects]], np.ones(len(selects))
        # A product of no factors is 1.
        operand[other_sides] = dag.add_elements(
            selects, dag.derive_kinds(dag.kind[selects], partial(Kind, PRODUCT)), ones == 0
        )
        renamed = np.arange(dag.size + len(selects))
        renamed[selects] = dag.add_elements(
            selects, dag.kind[selects], dag.restricted[conditions] | dag.restricted[factors]
        )
        dag.kind[selects] = dag.derive_kinds(dag.kind[selects], partial(Kind, PRODUCT))
        dag.set_edges(
            (renamed[dag.owner], operand, dag.weight), (selects, running, ones), (selects, renamed[selects], ones)
        )


def _lower_selects(dag: Dag, innermost: bool) -> bool:
    """Writes a restricted `select(c, t, f)` as `f + c * (t - f)`, and returns whether there was one.

    What both sides add to cancels in the difference. So a total that is added to under a condition is still one sum.
    """
    is_select = dag.is_kind("arith.select") & dag.restricted & (dag.uses > 0) & ~dag.is_boolean()
    selects, single_use_sums = np.flatnonzero(is_select), dag.is_kind(SUM) & (dag.uses == 1)
    if not len(selects):
        return False

    def side_terms(slot: int) -> tuple[Array, Array, Array]:
        """Returns one side's terms, each with the number of its select."""
        sides = dag.operand[dag.first[selects] + slot]
        is_expanded = single_use_sums[sides] & dag.restricted[sides]
        whole, expanded = np.flatnonzero(~is_expanded), np.flatnonzero(is_expanded)
        edges, rows = dag.edges_of(sides[expanded])
        weights = np.concatenate([np.ones(len(whole)), dag.weight[edges]])
        return np.concatenate([whole, expanded[rows]]), np.concatenate([sides[whole], dag.operand[edges]]), weights

    if innermost:
        outer = [rows[is_select[atoms] & (dag.uses[atoms] == 1)] for rows, atoms, _ in (side_terms(1), side_terms(2))]
        selects = np.delete(selects, np.concatenate(outer))
    (true_rows, *true), (false_rows, *false) = side_terms(1), side_terms(2)
    conditions, kinds = dag.operand[dag.first[selects]], dag.kind[selects]
    is_lowered = np.zeros(dag.size, bool)
    is_lowered[selects] = True
    others = dag.edges(~is_lowered[dag.owner])

    cast_kinds = dag.derive_kinds(kinds, lambda type: Kind(bit_cast(type), type, (i1,)))
    sum_kinds, product_kinds = (dag.derive_kinds(kinds, partial(Kind, name)) for name in (SUM, PRODUCT))
    _, first, shared = np.unique(conditions * len(dag.kinds) + cast_kinds, return_index=True, return_inverse=True)
    casts = dag.add_elements(selects[first], cast_kinds[first], dag.restricted[conditions[first]])
    differences = dag.add_elements(selects, sum_kinds, np.zeros(len(selects), bool))
    changes = dag.add_elements(selects, product_kinds, np.ones(len(selects), bool))
    dag.kind[selects], ones = sum_kinds, np.ones(len(selects))
    difference_edges = _merge_duplicate_edges(
        dag,
        differences[np.concatenate([true_rows, false_rows])],
        np.concatenate([true[0], false[0]]),
        np.concatenate([true[1], -false[1]]),
    )
    dag.restricted[difference_edges[0][dag.restricted[difference_edges[1]]]] = True
    dag.set_edges(
        others,
        difference_edges,
        (casts, conditions[first], ones[first]),
        (changes, casts[shared], ones),
        (changes, differences, ones),
        (selects[false_rows], false[0], false[1]),
        (selects, changes, ones),
    )
    return True


def _flatten_products(dag: Dag) -> None:
    """Absorbs products into the products that use them.

    A restricted factor never joins an unrestricted one here: that product is a term for a contract.
    """
    products = dag.is_kind(PRODUCT) | (dag.is_kind(*LOGIC) & dag.is_boolean())
    mixed = np.zeros(dag.size, bool)
    mixed[dag.owner[dag.restricted[dag.owner] != dag.restricted[dag.operand]]] = True
    mixed &= dag.is_kind(PRODUCT)
    absorbed = _mark_single_use_edges(dag, products & ~mixed) & (dag.kind[dag.owner] == dag.kind[dag.operand])
    if not absorbed.any():
        return
    owner, operand, weight = dag.edges(~absorbed)
    owner = _find_roots(dag, absorbed)[owner]
    # A running product starts from 1, which has left its first factor a sum of one term.
    long = products & (np.bincount(owner, minlength=dag.size) > 2)
    single_terms = np.flatnonzero(long[owner] & dag.is_kind(SUM)[operand] & (dag.arity[operand] == 1))
    single_terms = single_terms[dag.weight[dag.first[operand[single_terms]]] == 1]
    operand[single_terms] = dag.operand[dag.first[operand[single_terms]]]
    dag.set_edges((owner, operand, weight))


def _flatten_extremes(dag: Dag) -> None:
    """Absorbs maxima and minima into those that use them, and drops neutral and repeated operands.

    A running maximum often starts from the least value of its type, which no polynomial's range could hold.
    """
    if not (extremes := dag.is_kind(*MAXIMA, *MINIMA) & dag.restricted).any():
        return
    absorbed = _mark_single_use_edges(dag, extremes) & (dag.kind[dag.owner] == dag.kind[dag.operand])
    least, most = np.array([_range_of(kind) for kind in dag.kinds])[dag.kind[dag.owner]].T
    value = np.where(dag.is_kind(CONSTANT), dag.value, np.nan)[dag.operand]
    neutral = extremes[dag.owner] & np.where(dag.is_kind(*MAXIMA)[dag.owner], value <= least, value >= most)
    owner, operand, weight = dag.edges(~absorbed & ~neutral)
    owner = _find_roots(dag, absorbed)[owner]
    extreme_edges = np.flatnonzero(extremes[owner])
    distinct = extreme_edges[np.unique(owner[extreme_edges] * dag.size + operand[extreme_edges], return_index=True)[1]]
    kept = np.concatenate([np.flatnonzero(~extremes[owner]), distinct])
    dag.set_edges((owner[kept], operand[kept], weight[kept]))


def _range_of(kind: Kind) -> tuple[float, float]:
    if (dtype := dtype_of(kind.element)).kind == "b":
        return -np.inf, np.inf
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)
