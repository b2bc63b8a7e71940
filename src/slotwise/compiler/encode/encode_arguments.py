"""Takes a function in normal form and its tests, and returns one that takes codes, and decides the tests from those.

An argument that only tests read is then no longer taken as it is.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from slotwise.base.arrays import Shape, element_numbers
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.encode import code_circuits
from slotwise.compiler.encode.argument_trails import Trail
from slotwise.compiler.encode.casts import emit_assumption, emit_cast
from slotwise.compiler.encode.choose_codes import Coding
from slotwise.compiler.encode.code_circuits import Order, Selection
from slotwise.compiler.encode.comparisons import CHOICES, DigitTest, PairTest, Test, ThresholdTest
from slotwise.compiler.encode.thresholds import fold_thresholds
from slotwise.compiler.ingest.secretize import mark_secret
from slotwise.compiler.ingest.wrap_generic import wrap
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    inner_arguments,
    only_generic,
    secret_arguments,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.tensor_ext import CODED, STORED
from slotwise.compiler.ir.dialects.values import element_of, is_float, location_of, shape_of, shaped_type
from slotwise.fhe.codes import Code, Form, Spread
from slotwise.specs import Spec


def encode_arguments(
    function: FuncOp,
    tests: Mapping[Operation, Test],
    codings: Mapping[Operation, Coding],
    specs: Mapping[SSAValue, Spec],
    intervals: Mapping[SSAValue, Interval],
    is_real: bool,
) -> tuple[FuncOp, list[Form]]:
    """Returns the new function, and what each of its arguments is. `is_real` says whether it is for CKKS."""
    return _Encoder(function, tests, codings, specs, intervals, is_real).run()


@dataclass
class _Stack:
    """Tests of the same elements, which run as one, so that their products share ciphertexts."""

    trail: Trail
    code: Code
    selections: list[Selection] = field(default_factory=list)
    bits: SSAValue | None = None  # once they are written


class _Encoder:
    """Copies a function op by op, and adds an argument for each code that a test reads."""

    def __init__(
        self,
        function: FuncOp,
        tests: Mapping[Operation, Test],
        codings: Mapping[Operation, Coding],
        specs: Mapping[SSAValue, Spec],
        intervals: Mapping[SSAValue, Interval],
        is_real: bool,
    ) -> None:
        self.function, self.tests, self.codings, self.specs = function, tests, codings, specs
        self.intervals, self.is_real, self.arguments = intervals, is_real, inner_arguments(function)
        self.block = Block(arg_types=[argument.type for argument in self.arguments])
        self.forms = [*map(Form, range(len(self.arguments)))]  # of the block's arguments
        self.values: dict[SSAValue, SSAValue] = dict(zip(self.arguments, self.block.args, strict=True))
        pairs = zip(self.block.args, secret_arguments(function), strict=True)
        self.builder = TensorBuilder(self.block, (argument for argument, is_secret in pairs if is_secret))
        self.bits: dict[SSAValue, SSAValue] = {}  # the result of each comparison so far, as i64
        self.orders: dict[Hashable, Order] = {}
        self.stacks: dict[Hashable, _Stack] = {}
        self.places = {
            op: self._add_to_stacks(op, test) for op, test in tests.items() if isinstance(test, ThresholdTest)
        }

    def run(self) -> tuple[FuncOp, list[Form]]:
        *ops, end = only_generic(self.function).body.block.ops
        for op in ops:
            self.builder.location = location_of(op)
            self.values[op.results[0]] = self._rewrite(op)
        results = [self.values[value] for value in end.operands]
        self.block.add_op(ReturnOp.create(operands=results, location=end.location))
        remove_dead(self.block)
        self._drop_replaced_arguments()
        types = (self.block.arg_types, [value.type for value in results])
        function = FuncOp(self.function.sym_name.data, types, Region(self.block))
        attributes = argument_attributes(self.function)
        function.location = self.function.location
        function.arg_attrs = to_dictionary_array(
            _mark_code(form, attributes[form.argument]) if form.code else attributes[form.argument]
            for form in self.forms
        )
        mark_secret(function, [argument in self.builder.secrets for argument in self.block.args])
        wrap(function)
        return function, self.forms

    def _drop_replaced_arguments(self) -> None:
        """Drops the codes that nothing reads, and then each argument that only its codes stand for."""
        for drops_codes in (True, False):
            coded = {form.argument for form in self.forms if form.code}
            for form, argument in [*zip(self.forms, self.block.args, strict=True)]:
                if bool(form.code) == drops_codes and form.argument in coded and not argument.first_use:
                    self.block.erase_arg(argument)
                    self.forms.remove(form)

    def _rewrite(self, op: Operation) -> SSAValue:
        builder, result = self.builder, op.results[0]
        if op.name == "arith.extui" and op.operands[0] in self.bits and element_of(result.type) == i64:
            return self.bits[op.operands[0]]
        if (test := self.tests.get(op)) is None:
            return builder.append(op.clone(self.values))
        bits = builder.broadcast(self._decide(op, test), shape_of(result.type))
        if op.name in CHOICES:
            return self._choose(op, emit_cast(builder, bits, element_of(result.type)))
        self.bits[result] = bits
        return emit_cast(builder, bits, element_of(result.type))

    def _decide(self, op: Operation, test: Test) -> SSAValue:
        if isinstance(test, DigitTest):
            coded = self._find_code(test.trail.root, test.code)
            return code_circuits.read_planes(self.builder, coded, test.planes, test.trail.index)
        return self._decide_pair(test, self.codings[op]) if isinstance(test, PairTest) else self._decide_thresholds(op)

    def _choose(self, op: Operation, takes_first: SSAValue) -> SSAValue:
        builder, (a, *others) = self.builder, (self.values[each] for each in op.operands)
        b = others[0] if others else builder.arithmetic("mul", a, builder.constant(-np.ones(()), element_of(a.type)))
        chosen = builder.arithmetic("add", b, builder.arithmetic("mul", takes_first, builder.arithmetic("sub", a, b)))
        return chosen if is_float(a.type) else emit_assumption(builder, chosen, *self.intervals[op.results[0]].bounds())

    def _find_code(self, argument: SSAValue, code: Code, spread: Spread | None = None) -> SSAValue:
        """Returns the argument of the new function that holds this code, which follows the argument's other forms."""
        if (form := Form(self.arguments.index(argument), code, spread)) not in self.forms:
            at = sum(each.argument <= form.argument for each in self.forms)
            self.forms.insert(at, form)
            type = shaped_type(form.shape_for(shape_of(argument.type)), i64)
            self.builder.secrets.add(self.block.insert_arg(type, at))
        return self.block.args[self.forms.index(form)]

    def _add_to_stacks(self, op: Operation, test: ThresholdTest) -> list[tuple[_Stack, int]]:
        """Returns the places of the selections that make up the test."""
        places, coding = [], self.codings[op]
        for selection in fold_thresholds(test, coding, self.specs[test.trail.root]):
            key = _identify(test.trail), selection.is_equality, selection.points.shape
            stack = self.stacks.setdefault(key, _Stack(test.trail, coding.code))
            places.append((stack, len(stack.selections)))
            stack.selections.append(selection)
        return places

    def _emit_stack(self, stack: _Stack) -> SSAValue:
        if stack.bits is None:
            coded, tests = self._find_code(stack.trail.root, stack.code), Selection.stack(stack.selections)
            stack.bits = code_circuits.read_all_planes(self.builder, coded, stack.code, stack.trail.index, tests)
            stack.bits = stack.bits or emit_assumption(
                self.builder,
                code_circuits.emit_threshold_tests(self.builder, coded, stack.code, stack.trail.index, tests),
                0,
                1,
            )
        return stack.bits

    def _decide_thresholds(self, op: Operation) -> SSAValue:
        builder = self.builder
        first, *others = (code_circuits.take(builder, self._emit_stack(stack), at) for stack, at in self.places[op])
        if not others:
            return first
        # Both bits are set just where the two sides are equal.
        test, one = self.tests[op], builder.constant(np.ones(()), i64)
        assert isinstance(test, ThresholdTest)
        equal = emit_assumption(
            builder, builder.arithmetic("sub", builder.arithmetic("add", first, others[0]), one), 0, 1
        )
        return equal if test.relation == "eq" else builder.arithmetic("sub", one, equal)

    def _decide_pair(self, test: PairTest, coding: Coding) -> SSAValue:
        builder = self.builder
        if (key := (_identify(test.first), _identify(test.second), coding)) not in self.orders:
            a, b = (self._gather_digits(side, test.shape, coding) for side in (test.first, test.second))
            self.orders[key] = code_circuits.emit_pair_order(builder, a, b, self.is_real)
        less, equal, greater = (each.astype(int) for each in test.outcomes)
        bits = builder.constant(less, i64)
        for holds, change in zip(self.orders[key], (greater - less, equal - less), strict=True):
            bits = builder.arithmetic("add", bits, builder.arithmetic("mul", holds, builder.constant(change, i64)))
        return emit_assumption(builder, bits, 0, 1)

    def _gather_digits(self, side: Trail, shape: Shape, coding: Coding) -> SSAValue:
        """Returns one side of a pair in binary, as `[digit, *shape]`."""
        root, index = side.root, np.broadcast_to(side.index, shape)
        if self.values[root] not in self.builder.secrets:
            digits = code_circuits.emit_public_digits(self.builder, self.values[root], coding.code, coding.highest)
        elif coding.spreads and side.is_broadcast_to(shape):
            digits, index = self._find_code(root, coding.code, Spread(side.index.shape, shape)), element_numbers(shape)
        else:
            digits = self._find_code(root, coding.code)
        return self.builder.gather(
            [digits], element_numbers(shape_of(digits.type)).reshape(coding.code.digits, -1)[:, index]
        )


def _mark_code(form: Form, attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
    """Returns the attributes of a code, given its argument's. The code of a stored argument is stored."""
    return {CODED: IntegerAttr(form.row_axis, i64)} | {key: each for key, each in attributes.items() if key == STORED}


def _identify(trail: Trail) -> tuple[Hashable, ...]:
    return trail.root, trail.index.shape, trail.index.tobytes()
