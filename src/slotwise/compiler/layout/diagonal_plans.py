"""Extends a plan by the diagonal kernel, where a contract multiplies a matrix that the server keeps by some vectors."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.costs.sketch import Sketch
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.layout.baby_giant import FORBIDDEN
from slotwise.compiler.layout.diagonal_kernel import COPIES, DiagonalKernel, MatrixProduct, sketch_kernel
from slotwise.compiler.layout.plan import Plan
from slotwise.compiler.layout.planner import Planner
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.layout import Layout


def extend_by_diagonals(planner: Planner, plan: Plan, op: ContractOp) -> Iterator[Plan]:
    """Yields a plan for each tiling of the matrix, with the baby steps and the copies that cost it the least."""
    values, target = [value for value, _ in planner.factors(op)], planner.prices.target
    if not planner.kept or planner.slots != target.ring.slots or values[0] is values[1]:
        return
    for product in planner.matrix_products(op):
        matrix, vectors = values[product.side], values[1 - product.side]
        free = _list_free_arguments(planner, plan, vectors)
        given = planner.layout_beside_operands(plan, vectors)
        for kernel in _list_kernels(planner, plan, product, matrix, COPIES if free or given else COPIES[:1], given):
            planner.require_layout(option := plan.copy(), matrix, kernel.matrix_layout)
            for argument in (each for each in free if each not in option.placed):
                planner.pack(option, argument, kernel.vector_layout)  # which may take more than `max_ciphertexts`
            if vectors not in option.placed:
                planner.require_layout(option, vectors, kernel.vector_layout)
            planner.compute(option, op, kernel.result_layout)
            yield option


def pack_for_later_products(planner: Planner, plan: Plan, op: Operation) -> Iterator[Plan]:
    """Yields the plan with a kept matrix by diagonals, if this op reads it first and a later one multiplies it."""
    if not planner.kept or planner.slots != planner.prices.target.ring.slots:
        return
    read = {argument for operand in op.operands for argument in planner.unpacked_arguments(plan, operand)}
    restricted = {argument for argument, seeds in planner.seeds.items() if seeds.restricts}
    for later in (each for each in planner.block.ops if planner.kept & read and each is not op):
        if not (isinstance(later, ContractOp) and len(planner.factors(later)) == 2):
            continue
        for product in planner.matrix_products(later):
            matrix = planner.factors(later)[product.side][0]
            arguments = _list_free_arguments(planner, plan, matrix)
            if read.intersection(arguments) and restricted.isdisjoint(arguments):
                for kernel in _list_kernels(planner, plan, product, matrix, COPIES, None):
                    option = plan.copy()
                    for argument in arguments:
                        planner.pack(option, argument, kernel.matrix_layout)
                    yield option
                return


def _list_kernels(
    planner: Planner,
    plan: Plan,
    product: MatrixProduct,
    matrix: SSAValue,
    copies: tuple[int, ...],
    given: Layout | None,
) -> Iterator[DiagonalKernel]:
    """Yields the cheapest kernel of each tiling. Vectors in a `given` layout keep its copies, or else get one."""
    prices = planner.prices

    def price(kernel: DiagonalKernel) -> float:
        sending = prices.price(Sketch.add_inputs, 0 if given else kernel.copies * len(product.vectors), False)
        return sending.ms + prices.price(sketch_kernel, kernel, 1).ms

    def takes_given(kernel: DiagonalKernel) -> bool:
        if not given or kernel.copies == 1:
            return True
        return planner.ciphertexts_of(given) == kernel.copies * len(product.vectors) and kernel.vector_layout == given

    choices: list[list[Diagonals]] = []  # for each tiling
    if layout := planner.layout_beside_operands(plan, matrix):
        if isinstance(form := layout.form, Diagonals) and product.suits(layout, planner.slots):
            choices = [[form]]
    elif planner.kept.intersection(_list_free_arguments(planner, plan, matrix)):
        tilings = product.list_tilings(planner.slots, prices.target.has_two_rows)
        choices = [[*product.list_baby_steps(each)] for each in tilings]
    for forms in choices:
        kernels = (DiagonalKernel(product, form, count) for form in forms for count in copies)
        allowed = (each for each in kernels if each.copy_steps == 1 or planner.baby_cost != FORBIDDEN)
        if cheapest := next(filter(takes_given, sorted(allowed, key=price)), None):
            yield cheapest


def _list_free_arguments(planner: Planner, plan: Plan, value: SSAValue) -> list[SSAValue]:
    """Returns the arguments that the value is computed from slot by slot, if none of it has a layout yet."""
    found, stack = dict[SSAValue, None](), [value]
    while stack:
        if (value := stack.pop()) in plan.placed or isinstance(value.owner, GatherOp):
            return []
        if value in planner.secrets and value not in found:
            found[value] = None
            stack += value.owner.operands if isinstance(value.owner, Operation) else ()
    return [each for each in found if isinstance(each.owner, Block)]
