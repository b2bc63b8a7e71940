"""Lists the *variants* of a program, from the least estimated price up. All give its results, and differ in:

- how a sort is lowered, and whether a maximum of many is one end of a sort or a tournament;
- whether arguments are compared through codes, and in what base;
- the scheme, for a program on integers: tables in BGV, or compositions in CKKS where the ranges are too wide for those.

A program with no sort and no comparison of an argument is only ever itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from slotwise.base.limits import CODED_BITS
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.analysis.ranges import add_integer_margins, infer_bounds, list_sampled_integers
from slotwise.compiler.approximate.approximate import apply_domains
from slotwise.compiler.approximate.exact_decisions import make_decisions_exact
from slotwise.compiler.approximate.fit_curves import Demands
from slotwise.compiler.encode.choose_codes import Radix, choose_codes, count_bits
from slotwise.compiler.encode.comparisons import CHOICES, find_tests, may_have_test
from slotwise.compiler.encode.encode_arguments import encode_arguments
from slotwise.compiler.encode.integer_results import make_results_whole
from slotwise.compiler.encode.order_statistics import Method, find_sorts, lower_sorts
from slotwise.compiler.encode.tournaments import replace_tournaments
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.encode.variant_prices import estimate_variant
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.building.origins import find_decisions
from slotwise.compiler.ir.dialects.functions import (
    computes_floats,
    dependents,
    inner_arguments,
    only_generic,
    secret_values,
)
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.compiler.ir.dialects.tensor_ext import SortOp
from slotwise.compiler.ir.dialects.values import is_float
from slotwise.compiler.normalize.balance_products import balance_products
from slotwise.errors import CapacityError, Error
from slotwise.fhe.codes import Form
from slotwise.fhe.parameters import Scheme
from slotwise.fhe.target import Target
from slotwise.specs import Spec

Encode = Callable[[bool], tuple[FuncOp, list[Form]]]  # takes whether it is for CKKS

_RADICES = (Radix(3, 16), Radix(7, 16), Radix(24, 24), Radix(24, 4096))
# Codes are priced if they take few bits, or at most so many times those of the smallest. Pricing large ones is slow.
_FEW_BITS, _MORE_BITS = 1 << 20, 1.5
# Factors on a price. A rewrite must win clearly, and BGV is exact without a noise model of the values.
_AS_WRITTEN, _INTEGERS_IN_CKKS = 0.7, 3.0
_WITH_NEAR_TIES = 4.0  # where codes would be exact


def list_variants(
    source: Source, function: FuncOp, demands: Demands, target: Target, scheme: Scheme | None
) -> list[Variant]:
    """Returns them in the order in which to try them. `scheme` is the user's choice, if there is one."""
    secrets, block = secret_values(function), only_generic(function).body.block
    deciding = [op for op in block.ops if may_have_test(op) or isinstance(op, SortOp)] + find_decisions(block, secrets)
    deciding = [op for op in deciding if op.results[0] in secrets]
    plain = Variant(source, function, scheme or ("ckks" if computes_floats(function) else "bgv"))
    if not deciding:
        return [plain]
    reached = (dependents([argument]) for argument in inner_arguments(function))
    fixed = [number for number, values in enumerate(reached) if any(op.results[0] in values for op in deciding)]
    lister = _Lister(plain, demands, fixed, scheme)
    found = [*lister.list_all()]
    if len(found) == 1 or all(each.function is function for each, _ in found):
        return [each for each, _ in found]
    prices = [factor * _estimate(each, lister.bound(each), demands, target) for each, factor in found]
    order = sorted(range(len(found)), key=prices.__getitem__)
    return [found[at][0] for at in order if at == order[0] or prices[at] < math.inf or found[at][0] is plain]


def _estimate(variant: Variant, specs: Sequence[Spec], demands: Demands, target: Target) -> float:
    with suppress(Error):  # if every variant is refused, compiling the first says why
        samples = variant.encode_samples(demands.samples[:1])
        wanted = Demands(specs, samples, demands.tolerance)
        return estimate_variant(variant.function, wanted, replace(target, scheme=variant.scheme))
    return math.inf


class _Lister:
    """Yields each variant with a factor on its price. A rewrite rests on the ranges of the `fixed` arguments."""

    def __init__(self, plain: Variant, demands: Demands, fixed: Sequence[int], scheme: Scheme | None) -> None:
        self.plain, self.samples, self.tolerance, self.scheme = plain, demands.samples, demands.tolerance, scheme
        given = apply_domains(plain.function, plain.source.specs)
        # A float that is sent only in a code needs no range.
        self.unbounded = {at for at in fixed if not (self.samples or given[at].bounds) and given[at].dtype.kind == "f"}
        widest = [type(each)(each.shape, each.dtype, _list_limits(each)) for each in given]
        specs = infer_bounds(
            [widest[at] if at in self.unbounded else each for at, each in enumerate(given)], self.samples
        )
        if not any(isinstance(op, LookupOp) for op in plain.function.walk()):  # a table ends where it does
            sampled = list_sampled_integers(given, self.samples)
            specs = add_integer_margins(
                specs, [(widest if at in sampled else specs)[at] for at in range(len(specs))], self.samples
            )
        self.specs, self.declared = specs, [(specs if at in fixed else given)[at] for at in range(len(specs))]

    def bound(self, variant: Variant) -> list[Spec]:
        return variant.spec_forms(self.specs)

    def list_all(self) -> Iterator[tuple[Variant, float]]:
        coded: list[tuple[int, Encode]] = []
        for function in self._lower_sorts():
            make_decisions_exact(exact := function.clone(), self.specs, self.samples, self.tolerance)
            intervals = all_intervals(exact, self.specs)
            tests = find_tests(only_generic(exact).body.block, secret_values(exact), intervals, self.tolerance)
            has_ties = any(op.name not in CHOICES and is_float(op.operands[0].type) for op in tests)
            is_as_written = function is self.plain.function
            factor = _WITH_NEAR_TIES if has_ties else _AS_WRITTEN if is_as_written else 1
            uncoded = self.plain if is_as_written else self._finish(exact.clone(), ())
            yield from ((each, factor * more) for each, more in self._list_schemes(uncoded))
            specs = dict(zip(inner_arguments(exact), self.specs, strict=True))
            choices = (choose_codes(tests, specs, *each) for each in product(_RADICES, (False, True)) if tests)
            for codings in {tuple(each.values()): each for each in choices}.values():
                coded.append((count_bits(tests, codings), partial(encode_arguments, exact, tests, codings, intervals)))
        most = min(max(_FEW_BITS, _MORE_BITS * min((bits for bits, _ in coded), default=0)), CODED_BITS)
        for encode in (encode for bits, encode in coded if bits <= most):
            yield from self._list_coded(encode)

    def _list_coded(self, encode: Encode) -> Iterator[tuple[Variant, float]]:
        first = self._finish(*encode(self.scheme == "ckks"))
        if self.unbounded.isdisjoint(form.argument for form in first.forms if not form.code):
            for variant, factor in self._list_schemes(first):
                is_built = variant.scheme != "ckks" or self.scheme == "ckks"
                yield variant if is_built else replace(self._finish(*encode(True)), scheme="ckks"), factor

    def _lower_sorts(self) -> Iterator[FuncOp]:
        """Yields the function with its sorts lowered in each way. One that has none comes first, as it is."""
        written, seen, refusals = self.plain.function, set[object](), list[CapacityError]()
        with_sorts = [written] if find_sorts(written) else []
        if not with_sorts:
            yield written
        if replace_tournaments(ranked := written.clone(), self.specs):
            with_sorts.append(ranked)
        for function in with_sorts:
            for method in Method:
                methods = lower_sorts(lowered := function.clone(), self.specs, method)
                if isinstance(methods, CapacityError):
                    refusals += [methods] * (function is written)
                elif methods not in seen:
                    seen.add(methods)
                    yield lowered
        if refusals:
            raise refusals[0]

    def _finish(self, function: FuncOp, forms: Sequence[Form]) -> Variant:
        source = self.plain.source
        variant = Variant(source, function, self.plain.scheme, tuple(forms), tuple(self.declared))
        units = make_results_whole(function, self.bound(variant), self.tolerance)
        in_units = {each.result for each in units}
        dtypes = (np.dtype(np.int64) if at in in_units else each for at, each in enumerate(source.result_dtypes))
        module, specs = ModuleOp([balance_products(function)]), tuple(variant.spec_forms(self.declared))
        scheme = self.scheme or ("ckks" if computes_floats(function) else "bgv")
        rewritten = replace(source, module=module, specs=specs, result_dtypes=tuple(dtypes))
        return replace(variant, source=rewritten, scheme=scheme, units=units)

    def _list_schemes(self, variant: Variant) -> Iterator[tuple[Variant, float]]:
        """Yields the variant, and again for CKKS if it is on integers and still has a comparison."""
        if variant.scheme == "ckks" or not computes_floats(variant.function) or variant is self.plain:
            yield variant, 1
        secrets = secret_values(variant.function)
        compares = any(
            may_have_test(op) and not isinstance(op, LookupOp) and op.results[0] in secrets
            for op in variant.function.walk()
        )
        if compares and variant.scheme != "ckks" and not self.scheme:
            yield replace(variant, scheme="ckks"), _INTEGERS_IN_CKKS


def _list_limits(spec: Spec) -> tuple[float, float]:
    largest = float(np.finfo(spec.dtype if spec.dtype.kind == "f" else float).max)
    return -largest, largest
