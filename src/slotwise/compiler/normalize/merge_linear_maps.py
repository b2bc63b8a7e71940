"""Merges adjacent linear maps with constant weights into one contract, which takes one level for them all.

A scaling before or after a layer, a pooling after a convolution, and two layers with only a bias between them are the
usual cases. Maps merge only if the result has no more terms than they had, give or take. Whether it is then cheaper is
for the search to say, which tries the function both ways.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers, ranks, take
from slotwise.compiler.analysis.linear_map import Access
from slotwise.compiler.analysis.linear_ops import linear_map_of, takes_level
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_functions, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, is_float, location_of, shape_of, size_of
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS, cast_to_f64
from slotwise.compiler.vectorize.frames import shrink_repeated_axes

_MAX_TERMS = 1 << 23
_MAX_GROWTH = 2.0
_SAMPLED_ROWS = 16
_FEW_TERMS = 1 << 14  # a few ciphertexts' worth, which is cheap whatever it grew from
_EXACT_INTEGER_LIMIT = 2.0**31


@dataclass(frozen=True)
class MergeLinearMaps(ModulePass):
    name = "merge-linear-maps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ToTensorExt().apply(ctx, op)
        for function in secret_functions(op):
            merge_linear_maps(function)


@dataclass(frozen=True, eq=False)
class _AffineMap:
    """A value as `matrix @ source + bias`, both flattened."""

    source: SSAValue
    matrix: sparse.csr_array
    bias: Array
    kernels: int  # how many of the ops that it stands for would each take a level or rotations of their own
    terms: int  # in those ops


def merge_linear_maps(function: FuncOp) -> bool:
    """Merges the function's maps, in place, and returns whether there were any."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    ops = [op for op in block.ops if op.results and op.results[0] in secrets and is_affine(op, secrets)]
    chains: list[list[Operation]] = []
    ends: dict[SSAValue, list[Operation]] = {}
    for op in ops:
        (operand,) = secrets.intersection(op.operands)
        if not (operand in ends and operand.has_one_use()):
            chains.append([])
            ends[operand] = chains[-1]
        ends[op.results[0]] = chain = ends.pop(operand)
        chain.append(op)
    changed = False
    for chain in (chain for chain in reversed(chains) if sum(_is_kernel(op, secrets) for op in chain) > 1):
        changed |= _merge_chain(chain, secrets)
    remove_dead(block)
    return changed


def is_affine(op: Operation, secrets: set[SSAValue]) -> bool:
    public = [constant_of(operand) for operand in op.operands if operand not in secrets]
    terms = math.prod(op.sizes if isinstance(op, ContractOp) else shape_of(op.results[0].type))
    if len(op.operands) - len(public) != 1 or terms > _MAX_TERMS:
        return False
    if any(each is None or not np.isfinite(each).all() for each in public):
        return False
    if isinstance(op, ContractOp):
        return True
    if isinstance(op, GatherOp):
        return not public
    return op.name.startswith(("arith.add", "arith.sub", "arith.mul", "arith.neg")) or op.name in FLOAT_CASTS


def _is_kernel(op: Operation, secrets: set[SSAValue]) -> bool:
    return isinstance(op, ContractOp) or takes_level(op, secrets)


def _merge_chain(chain: list[Operation], secrets: set[SSAValue]) -> bool:
    so_far: _AffineMap | None = None
    runs: list[tuple[_AffineMap, Operation]] = []
    before = chain[0]
    for op, step in _list_steps(chain, secrets):
        merged = so_far and _compose(so_far, step)
        if so_far and not merged:
            runs.append((so_far, before))
        so_far, before = merged or step, op
    assert so_far
    runs = [(affine, op) for affine, op in [*runs, (so_far, chain[-1])] if affine.kernels > 1]
    # Later ones go first, since they may read the earlier ones.
    for affine, op in reversed(runs):
        _replace_with_contract(op, affine)
    return bool(runs)


def _list_steps(chain: list[Operation], secrets: set[SSAValue]) -> Iterator[tuple[Operation, _AffineMap]]:
    """Yields the map of each op. Windows go with the contract that reads them, or each earlier term would be copied."""
    windows: _AffineMap | None = None
    for op, following in zip(chain, [*chain[1:], None], strict=True):
        with locate_errors_at(op):
            step = _affine_map_of(op, secrets)
        if windows and (whole := _compose(windows, step)):
            step = whole
        elif windows:
            yield chain[chain.index(op) - 1], windows
        windows = step if isinstance(op, GatherOp) and isinstance(following, ContractOp) else None
        if not windows:
            yield op, step


def _affine_map_of(op: Operation, secrets: set[SSAValue]) -> _AffineMap:
    (source,), size = secrets.intersection(op.operands), size_of(op.results[0].type)
    constants = (each.astype(float).ravel() for operand in op.operands if (each := constant_of(operand)) is not None)
    constant = next(constants, np.ones(size))
    weights: Array = np.ones((size, 1))
    columns, bias = np.arange(size)[:, None], np.zeros(size)
    if isinstance(op, ContractOp):
        labels, kept = op.labels[op.operands.index(source)], len(shape_of(op.result.type))
        access = Access.einsum(shape_of(source.type), labels, op.sizes, kept)
        linear = linear_map_of(op, access, secrets)[0]
        columns = access.at(np.arange(size))
        weights = take(constant, linear.weight.at(np.arange(size))) if linear.weight else np.ones(columns.shape)
    elif isinstance(op, GatherOp):
        columns = op.index.reshape(-1, 1)
    elif op.name.startswith("arith.mul"):
        weights = constant[:, None]
    elif op.name.startswith("arith.add"):
        bias = constant
    elif op.name.startswith("arith.sub"):
        weights, bias = (-weights, constant) if op.operands[1] is source else (weights, -constant)
    elif op.name == "arith.negf":
        weights = -weights
    live, shape = (columns >= 0) & (weights != 0), (size, size_of(source.type))
    matrix = sparse.csr_array((weights[live], (np.nonzero(live)[0], columns[live])), shape)
    kernel = _is_kernel(op, secrets)
    return _AffineMap(source, matrix, bias, kernel, matrix.nnz * kernel)


def _compose(first: _AffineMap, second: _AffineMap) -> _AffineMap | None:
    """Returns `second` after `first` as one map, or None if that would be too large, or inexact for integers."""
    terms, kernels = first.terms + second.terms, first.kernels + second.kernels
    rows, columns = second.matrix.shape[0], first.matrix.shape[1]
    products = int(np.diff(first.matrix.indptr)[second.matrix.indices].sum())
    if min(products, rows * columns) > 8 * _MAX_TERMS or products > 256 * _MAX_TERMS:
        return None
    most_terms = min(max(_MAX_GROWTH * terms, _FEW_TERMS), _MAX_TERMS) if kernels > 1 else math.inf
    # A few rows show most maps that would be too large, before they are built.
    for some in (second.matrix[np.linspace(0, rows - 1, _SAMPLED_ROWS).astype(int)], second.matrix):
        if rows * int(np.diff((matrix := some @ first.matrix).indptr).max()) > most_terms:
            return None
    bias = second.matrix @ first.bias + second.bias
    largest = max(np.abs(part).max(initial=0) for each in (first, second) for part in (each.matrix.data, each.bias))
    # A weight that wrapped would change the result before it wraps, which is what the ranges were proven for.
    dtype = dtype_of(first.source.type)
    most = min(_EXACT_INTEGER_LIMIT, np.iinfo(dtype).max) if dtype.kind == "i" else 0
    exact = (
        largest < _EXACT_INTEGER_LIMIT / 2**11 and max(np.abs(matrix.data).max(initial=0), np.abs(bias).max()) < most
    )
    return _AffineMap(first.source, matrix, bias, kernels, terms) if exact or is_float(first.source.type) else None


def _replace_with_contract(op: Operation, affine: _AffineMap) -> None:
    """Replaces the op's result with the map, as a contract and a bias.

    Floats are merged in double precision, since a narrower constant would round the products of weights.
    """
    result, matrix = op.results[0], affine.matrix.sorted_indices()
    shape, element = shape_of(result.type), element_of(result.type)
    builder, wide = TensorBuilder(Block(), [affine.source]), f64 if is_float(element) else element
    builder.location = location_of(op)
    rows = matrix.tocoo().row
    width = max(int(np.diff(matrix.indptr).max()), 1)
    columns, weights = np.full((matrix.shape[0], width), -1), np.zeros((matrix.shape[0], width))
    columns[rows, ranks(rows)], weights[rows, ranks(rows)] = matrix.indices, matrix.data
    columns, weights = columns.reshape(*shape, width), weights.reshape(*shape, width)
    columns = shrink_repeated_axes(columns, columns >= 0, keeps_last=True)
    source = cast_to_f64(builder, affine.source) if is_float(element) else affine.source
    labels = [[axis for axis, size in enumerate(columns.shape) if size == weights.shape[axis]], range(weights.ndim)]
    factors = [
        builder.gather([source], columns.reshape([columns.shape[axis] for axis in labels[0]])),
        builder.constant(weights, wide),
    ]
    value = builder.contract(factors, labels, range(len(shape)))
    value = builder.arithmetic("add", value, builder.constant(affine.bias.reshape(shape), wide))
    value = value if wide == element else builder.elementwise("arith.truncf", [value], element)
    value = builder.gather([value], element_numbers(shape), result.type)
    Rewriter.inline_block(builder.block, InsertPoint.before(op))
    result.replace_all_uses_with(value)
