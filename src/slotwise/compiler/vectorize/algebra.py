"""Rewrites chains of additions, of products and of maxima as single ops of many operands.

However a reduction was written, as a carried value, an element that is added to, or a tree, it comes out as one `SUM`.
A partial result that something else uses stays an element of its own.
"""

from __future__ import annotations

from functools import partial
from itertools import product

import numpy as np
from xdsl.dialects.builtin import i1

from slotwise.base.arrays import Array, settled
from slotwise.compiler.ir.building.builder import LOGIC, bit_cast
from slotwise.compiler.ir.dialects.values import dtype_of, is_float
from slotwise.compiler.vectorize.dag import MAXIMA, MINIMA, PRODUCT, SUM, Dag
from slotwise.compiler.vectorize.graph import CONSTANT, PLACE_BITS, Kind

_EXACT = 2.0**52  # weights are floats, and an integer's must stay below this
_MOST_NESTED_SELECTS = 8
_MOST_ORDERED_STEPS = 256


def simplify(dag: Dag, keeps_order: bool) -> None:
    recorded = dag.kind, (dag.owner, dag.operand, dag.weight)
    for weighs in (True, False):
        _find_sums(dag, keeps_order, weighs)
        if _flatten_sums(dag) or not weighs:
            break
        dag.kind = recorded[0]
        dag.connect(recorded[1])
    _factor_out(dag)
    for rounds_left in reversed(range(_MOST_NESTED_SELECTS)):
        if not _blend(dag, innermost=rounds_left > 0):
            break
        _flatten_sums(dag)
    _flatten_products(dag)
    _flatten_extremes(dag)


def are_exact(dag: Dag, owners: Array, weights: Array) -> bool:
    if np.abs(weights).max(initial=0) < _EXACT:
        return True
    limits = np.array([np.inf if is_float(kind.element) else _EXACT for kind in dag.kinds])
    return bool((np.abs(weights) < limits[dag.kind[owners]]).all())


def _find_sums(dag: Dag, keeps_order: bool, weighs: bool) -> None:
    """With `weighs`, a restricted element times a constant is a sum of one term."""
    owner, operand = dag.owner, dag.operand
    second = np.arange(len(owner)) > dag.first[owner]
    free = dag.restricted | ~np.array([is_float(kind.element) for kind in dag.kinds])[dag.kind]
    if not keeps_order:
        free = free | _in_long_chains(dag, ~free & dag.named("arith.addf", "arith.subf"))
    negated = dag.named("arith.negf")[owner] | (dag.named("arith.subi", "arith.subf")[owner] & second)
    sums = free & dag.named("arith.addi", "arith.addf", "arith.subi", "arith.subf", "arith.negf")
    products, quotients = free & dag.named("arith.muli", "arith.mulf"), dag.named("arith.divf")
    constant = dag.named(CONSTANT)[operand]
    scalable = products[owner] | (quotients[owner] & second)
    factors = np.flatnonzero(constant & scalable & dag.restricted[owner] & weighs)
    scaled, scales = owner[factors], np.ones(dag.size)
    with np.errstate(all="ignore"):
        scales[scaled] = np.where(quotients[scaled], 1 / dag.value[operand[factors]], dag.value[operand[factors]])
    sums[scaled] = True
    weight = np.where(negated & sums[owner], -1.0, 1.0) * scales[owner]
    kept = ~(sums[owner] & constant & _are_blank(dag)[operand]) & (weight != 0)
    kept[factors] = False
    for marked, name in ((products, PRODUCT), (sums, SUM)):
        dag.kind = np.where(marked, dag.derived(dag.kind, partial(Kind, name)), dag.kind)
    dag.connect((owner[kept], operand[kept], weight[kept]))


def _are_blank(dag: Dag) -> Array:
    """Marks the elements of tensors of zeros. A chance zero among other constants stays, so its sum is like theirs."""
    tensors = dag.ids >> PLACE_BITS
    return np.asarray(~np.isin(tensors, tensors[dag.value != 0]))


def _in_long_chains(dag: Dag, marked: Array) -> Array:
    """Sums of public floats keep their order, and so their rounding, unless they have too many steps for that."""
    if np.count_nonzero(marked) <= _MOST_ORDERED_STEPS:
        return np.zeros(dag.size, bool)
    root = _roots(dag, _links(dag, marked))
    return np.asarray(marked & (np.bincount(root, minlength=dag.size)[root] > _MOST_ORDERED_STEPS))


def _links(dag: Dag, marked: Array) -> Array:
    """Marks the edges from a marked element to another that nothing else uses."""
    return np.asarray(marked[dag.owner] & marked[dag.operand] & (dag.uses[dag.operand] == 1))


def _roots(dag: Dag, links: Array) -> Array:
    """For each element, the top of the tree that the links join it to."""
    parent = np.arange(dag.size)
    parent[dag.operand[links]] = dag.owner[links]
    return settled(parent)


def _flatten_sums(dag: Dag) -> bool:
    """False, with the work part done, if a weight would grow too large to hold exactly."""
    merged = False
    while are_exact(dag, dag.owner, dag.weight):
        sums = dag.named(SUM)
        owner, operand, weight = dag.owner, dag.operand, dag.weight
        inner = sums[owner] & sums[operand] & (dag.restricted[owner] == dag.restricted[operand])
        parent, scale = np.arange(dag.size), np.ones(dag.size)
        with np.errstate(all="ignore"):
            if (absorbed := inner & (dag.uses[operand] == 1)).any():
                parent[operand[absorbed]], scale[operand[absorbed]] = owner[absorbed], weight[absorbed]
                parent, scale = _settled_scales(parent, scale)
                owner, operand, weight = dag.edges(~absorbed)
                edges = _merged(dag, parent[owner], operand, weight * scale[owner])
            elif (multiples := inner & (dag.arity[operand] == 1)).any():
                # A multiple of one element costs nothing to repeat, however many sums use it.
                single = dag.first[operand[multiples]]
                parent[operand[multiples]], scale[operand[multiples]] = operand[single], weight[single]
                parent, scale = _settled_scales(parent, scale)
                replaced = np.where(multiples, parent[operand], operand)
                edges = _merged(dag, owner, replaced, np.where(multiples, weight * scale[operand], weight))
            elif merged or len((edges := _merged(dag, owner, operand, weight))[0]) == len(owner):
                return True
        if not are_exact(dag, edges[0], edges[2]):
            break
        dag.connect(edges)
        merged = True
    return False


def _settled_scales(parent: Array, scale: Array) -> tuple[Array, Array]:
    """Follows each chain of parents to its end, and multiplies the scales on the way."""
    moving = np.flatnonzero(parent[parent] != parent)
    while len(moving):
        scale[moving], parent[moving] = scale[moving] * scale[parent[moving]], parent[parent[moving]]
        moving = moving[parent[parent[moving]] != parent[moving]]
    return parent, scale


def _merged(dag: Dag, owner: Array, operand: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Adds up a sum's edges to one operand, and drops them if they cancel. Weights too large to add stay apart."""
    repeated = np.flatnonzero(dag.named(SUM)[owner] & (np.bincount(operand, minlength=dag.size)[operand] > 1))
    if np.diff(np.sort(keys := owner[repeated] * dag.size + operand[repeated])).all():
        return owner, operand, weight
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    if not are_exact(dag, owner[repeated[first]], np.bincount(group, abs(weight[repeated]))):
        return owner, operand, weight
    totals, weight = np.bincount(group, weight[repeated]), weight.copy()
    weight[repeated] = 0
    weight[repeated[first]] = totals
    return owner[weight != 0], operand[weight != 0], weight[weight != 0]


def _factor_out(dag: Dag) -> None:
    """Writes `select(c, t * x, t)` as `t * select(c, x, 1)`, so that a product under a condition is still one."""
    selects = np.flatnonzero(dag.named("arith.select") & dag.restricted & (dag.uses > 0))
    pairs, operand = dag.named(PRODUCT) & (dag.uses == 1) & (dag.arity == 2), dag.operand.copy()
    found: list[tuple[Array, Array, Array, Array]] = []
    for side, place in product((1, 2), (0, 1)):
        own = selects[pairs[dag.operand[dag.first[selects] + side]]]
        factors, running = dag.first[dag.operand[dag.first[own] + side]], dag.operand[dag.first[own] + 3 - side]
        hit = (dag.operand[factors + place] == running) & (dag.operand[factors + 1 - place] != running)
        own, factors = own[hit], factors[hit]
        operand[dag.first[own] + side] = dag.operand[factors + 1 - place]
        found.append((own, dag.first[own] + 3 - side, running[hit], dag.operand[factors + 1 - place]))
    selects, other_sides, running, factors = map(np.concatenate, zip(*found, strict=True))
    if len(selects):
        conditions, ones = dag.operand[dag.first[selects]], np.ones(len(selects))
        # A product of no factors is 1.
        operand[other_sides] = dag.grow(selects, dag.derived(dag.kind[selects], partial(Kind, PRODUCT)), ones == 0)
        renamed = np.arange(dag.size + len(selects))
        renamed[selects] = dag.grow(selects, dag.kind[selects], dag.restricted[conditions] | dag.restricted[factors])
        dag.kind[selects] = dag.derived(dag.kind[selects], partial(Kind, PRODUCT))
        dag.connect(
            (renamed[dag.owner], operand, dag.weight), (selects, running, ones), (selects, renamed[selects], ones)
        )


def _blend(dag: Dag, innermost: bool) -> bool:
    """Writes a restricted `select(c, t, f)` as `f + c * (t - f)`, and says whether there was one.

    What both sides add to cancels in the difference. So a total that is added to under a condition is still one sum.
    """
    is_select = dag.named("arith.select") & dag.restricted & (dag.uses > 0) & ~dag.of_bits()
    selects, opened = np.flatnonzero(is_select), dag.named(SUM) & (dag.uses == 1)
    if not len(selects):
        return False

    def terms(slot: int) -> tuple[Array, Array, Array]:
        """One side's terms, each with the number of its select."""
        sides = dag.operand[dag.first[selects] + slot]
        is_open = opened[sides] & dag.restricted[sides]
        whole, parted = np.flatnonzero(~is_open), np.flatnonzero(is_open)
        edges, rows = dag.edges_of(sides[parted])
        weights = np.concatenate([np.ones(len(whole)), dag.weight[edges]])
        return np.concatenate([whole, parted[rows]]), np.concatenate([sides[whole], dag.operand[edges]]), weights

    if innermost:
        outer = [rows[is_select[atoms] & (dag.uses[atoms] == 1)] for rows, atoms, _ in (terms(1), terms(2))]
        selects = np.delete(selects, np.concatenate(outer))
    (true_rows, *true), (false_rows, *false) = terms(1), terms(2)
    conditions, kinds = dag.operand[dag.first[selects]], dag.kind[selects]
    blended = np.zeros(dag.size, bool)
    blended[selects] = True
    others = dag.edges(~blended[dag.owner])

    cast_kinds = dag.derived(kinds, lambda type: Kind(bit_cast(type), type, (i1,)))
    sum_kinds, product_kinds = (dag.derived(kinds, partial(Kind, name)) for name in (SUM, PRODUCT))
    _, first, shared = np.unique(conditions * len(dag.kinds) + cast_kinds, return_index=True, return_inverse=True)
    casts = dag.grow(selects[first], cast_kinds[first], dag.restricted[conditions[first]])
    gaps = dag.grow(selects, sum_kinds, np.zeros(len(selects), bool))
    changes = dag.grow(selects, product_kinds, np.ones(len(selects), bool))
    dag.kind[selects], ones = sum_kinds, np.ones(len(selects))
    gap_edges = _merged(
        dag,
        gaps[np.concatenate([true_rows, false_rows])],
        np.concatenate([true[0], false[0]]),
        np.concatenate([true[1], -false[1]]),
    )
    dag.restricted[gap_edges[0][dag.restricted[gap_edges[1]]]] = True
    dag.connect(
        others,
        gap_edges,
        (casts, conditions[first], ones[first]),
        (changes, casts[shared], ones),
        (changes, gaps, ones),
        (selects[false_rows], false[0], false[1]),
        (selects, changes, ones),
    )
    return True


def _flatten_products(dag: Dag) -> None:
    """A restricted factor never joins an unrestricted one here: that product is a term for a contract."""
    products = dag.named(PRODUCT) | (dag.named(*LOGIC) & dag.of_bits())
    mixed = np.zeros(dag.size, bool)
    mixed[dag.owner[dag.restricted[dag.owner] != dag.restricted[dag.operand]]] = True
    mixed &= dag.named(PRODUCT)
    absorbed = _links(dag, products & ~mixed) & (dag.kind[dag.owner] == dag.kind[dag.operand])
    if not absorbed.any():
        return
    owner, operand, weight = dag.edges(~absorbed)
    owner = _roots(dag, absorbed)[owner]
    # A running product starts from 1, which has left its first factor a sum of one term.
    long = products & (np.bincount(owner, minlength=dag.size) > 2)
    alone = np.flatnonzero(long[owner] & dag.named(SUM)[operand] & (dag.arity[operand] == 1))
    alone = alone[dag.weight[dag.first[operand[alone]]] == 1]
    operand[alone] = dag.operand[dag.first[operand[alone]]]
    dag.connect((owner, operand, weight))


def _flatten_extremes(dag: Dag) -> None:
    """A running maximum often starts from the least value of its type, which no polynomial's range could hold."""
    if not (extremes := dag.named(*MAXIMA, *MINIMA) & dag.restricted).any():
        return
    absorbed = _links(dag, extremes) & (dag.kind[dag.owner] == dag.kind[dag.operand])
    least, most = np.array([_limits(kind) for kind in dag.kinds])[dag.kind[dag.owner]].T
    value = np.where(dag.named(CONSTANT), dag.value, np.nan)[dag.operand]
    neutral = extremes[dag.owner] & np.where(dag.named(*MAXIMA)[dag.owner], value <= least, value >= most)
    owner, operand, weight = dag.edges(~absorbed & ~neutral)
    owner = _roots(dag, absorbed)[owner]
    own = np.flatnonzero(extremes[owner])
    distinct = own[np.unique(owner[own] * dag.size + operand[own], return_index=True)[1]]
    kept = np.concatenate([np.flatnonzero(~extremes[owner]), distinct])
    dag.connect((owner[kept], operand[kept], weight[kept]))


def _limits(kind: Kind) -> tuple[float, float]:
    if (dtype := dtype_of(kind.element)).kind == "b":
        return -np.inf, np.inf
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)
