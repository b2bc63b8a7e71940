"""Lists the *variants* of a program, from the least estimated price up. All give its results, and differ in:

- how a sort is lowered, and whether a maximum of many is one end of a sort or a tournament;
- whether arguments are compared through codes, and in what base;
- the scheme, for a program on integers: tables in BGV, or compositions in CKKS where the ranges are too wide for those.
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
from xdsl.ir import Operation, SSAValue

from slotwise.base.limits import CODED_BITS
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.approximate.demands import Demands
from slotwise.compiler.approximate.exact_decisions import make_decisions_exact
from slotwise.compiler.encode.choose_codes import Radix, choose_codes, count_bits
from slotwise.compiler.encode.comparisons import CHOICES, find_tests, may_have_test
from slotwise.compiler.encode.encode_arguments import encode_arguments
from slotwise.compiler.encode.fixed_ranges import Ranges, fix_ranges
from slotwise.compiler.encode.integer_results import make_results_whole
from slotwise.compiler.encode.order_statistics import METHODS, Method, find_sorts, lower_sorts
from slotwise.compiler.encode.tournaments import replace_tournaments
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.encode.variant_prices import estimate_variant
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import (
    computes_floats,
    inner_arguments,
    kept_arguments,
    only_generic,
    secret_values,
)
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, SortOp
from slotwise.compiler.ir.dialects.values import is_float
from slotwise.compiler.ir.evaluate.elementwise import ROUNDINGS
from slotwise.compiler.normalize.balance_products import balance_products
from slotwise.errors import CapacityError, Error
from slotwise.fhe.codes import Form
from slotwise.fhe.parameters import Ring, Scheme
from slotwise.fhe.target import Target

Encode = Callable[[bool], tuple[FuncOp, list[Form]]]  # takes whether it is for CKKS

_RADICES = (Radix(3, 16), Radix(7, 16), Radix(24, 24), Radix(24, 4096))
_FEW_BITS = 1 << 19  # of codes that are always priced
_MORE_BITS = 1.5  # times those of the smallest codes for the same tests, that larger ones may take
_USUAL_RING, _USUAL_PRIMES = Ring(8192, full=True), 4
# Factors on a price. A rewrite must win clearly, and so must CKKS, which takes far longer to compile.
_AS_WRITTEN, _INTEGERS_IN_CKKS = 0.7, 3.0
_WITH_NEAR_TIES = 4.0  # where codes would be exact
_MOST_TRIED = 3  # beside the program as it is written


def list_variants(
    source: Source, function: FuncOp, demands: Demands, target: Target, scheme: Scheme | None
) -> list[Variant]:
    """Returns the variants in the order in which to try them. `scheme` is the user's choice, if there is one."""
    plain = Variant(source, function, _choose_scheme(function, scheme))
    if not (rewritable := _find_rewritable(function)):
        return [*_list_schemes(plain, scheme)]
    ranges = fix_ranges(function, source.specs, demands.samples, rewritable)
    uncoded, coded = (lister := _VariantLister(plain, ranges, demands, target, scheme)).list_options()
    if not coded and all(each.function is function for each, _ in uncoded):
        return [each for each, _ in uncoded]
    prices = {each: factor * lister.estimate(each) for each, factor in uncoded}
    # Large codes are slow to price. So they are skipped if encrypting them costs more than the best variant so far.
    # Those that the server keeps are not encrypted for a call, so there one product stands for their least cost.
    step = "mul" if kept_arguments(function) else "encrypt"
    per_bit = target.costs.ms(step, "bgv", _USUAL_RING, _USUAL_PRIMES) / _USUAL_RING.slots
    for bits, encode in sorted(coded, key=lambda pair: pair[0]):
        if bits <= _FEW_BITS or bits * per_bit < min(prices.values()):
            factors = zip(lister.list_coded(encode), (1, _INTEGERS_IN_CKKS), strict=False)
            prices |= {each: factor * lister.estimate(each) for each, factor in factors}
    first, *others = sorted(prices, key=prices.__getitem__)
    tried = [first, *(each for each in others[: _MOST_TRIED - 1] if prices[each] < math.inf)]
    return tried + [plain] * (plain in prices and plain not in tried)


def _choose_scheme(function: FuncOp, given: Scheme | None) -> Scheme:
    return given or ("ckks" if computes_floats(function) else "bgv")


def _list_schemes(variant: Variant, given: Scheme | None) -> Iterator[Variant]:
    """Yields the variant, and again for CKKS if it is on integers and still has a comparison."""
    yield variant
    if not given and variant.scheme != "ckks":
        secrets = secret_values(variant.function)
        ops = (op for op in variant.function.walk() if may_have_test(op) and op.results[0] in secrets)
        if any(not isinstance(op, LookupOp) for op in ops):
            yield replace(variant, scheme="ckks")


def _find_rewritable(function: FuncOp) -> list[Operation]:
    """Returns the ops that a variant may compute in another way. This looks at no range, so a network is soon done."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    unsummed, found = set[SSAValue](block.args), []  # the values that no sum parts from an argument
    for op in (op for op in block.ops if secrets.intersection(op.results)):
        if is_unsummed := not isinstance(op, ContractOp) and not unsummed.isdisjoint(op.operands):
            unsummed.update(op.results)
        is_integer_choice = op.name in CHOICES and not is_float(op.results[0].type)
        if isinstance(op, SortOp) or is_integer_choice or (is_unsummed and (may_have_test(op) or op.name in ROUNDINGS)):
            found.append(op)
    return found


class _VariantLister:
    """Builds the variants of one program, and prices them."""

    def __init__(self, plain: Variant, ranges: Ranges, demands: Demands, target: Target, scheme: Scheme | None) -> None:
        self.plain, self.ranges, self.target, self.scheme = plain, ranges, target, scheme
        self.specs, self.samples, self.tolerance = ranges.bounded, demands.samples, demands.tolerance

    def list_options(self) -> tuple[list[tuple[Variant, float]], list[tuple[int, Encode]]]:
        """Returns the variants without codes, with factors on their prices, and the ways to code, with their bits."""
        variants, coded = list[tuple[Variant, float]](), list[tuple[int, Encode]]()
        # A step must be defined for every key, and the first of a float32 may lie just beyond its bounds.
        accepted = [type(spec)(spec.shape, spec.dtype, spec.accepted_range()) for spec in self.specs]
        for function, needs_codes in self._lower_sorts():
            make_decisions_exact(exact := function.clone(), self.specs, self.samples, self.tolerance)
            intervals = all_intervals(exact, accepted)
            specs = dict(zip(inner_arguments(exact), self.specs, strict=True))
            tests = find_tests(exact, specs, intervals, self.tolerance)
            has_ties = any(op.name not in CHOICES and is_float(op.operands[0].type) for op in tests)
            # Compiling the program as it is written refuses a float that has no range.
            is_as_written = function is self.plain.function or bool(self.ranges.unbounded)
            if not needs_codes:
                uncoded = self.plain if is_as_written else self._finish(exact.clone(), ())
                factor = _WITH_NEAR_TIES if has_ties else _AS_WRITTEN if is_as_written else 1
                variants += zip(_list_schemes(uncoded, self.scheme), (factor, factor * _INTEGERS_IN_CKKS), strict=False)
            choices = (choose_codes(tests, specs, *each) for each in product(_RADICES, (False, True)) if tests)
            sized = [
                (count_bits(tests, each), each) for each in {tuple(each.values()): each for each in choices}.values()
            ]
            most = min(max(_MORE_BITS * min((bits for bits, _ in sized), default=0), _FEW_BITS), CODED_BITS)
            coded += (
                (bits, partial(encode_arguments, exact, tests, each, specs, intervals))
                for bits, each in sized
                if bits <= most
            )
        return variants, coded

    def estimate(self, variant: Variant) -> float:
        if variant.scheme == "ckks" or not computes_floats(variant.function):
            with suppress(Error):  # if every variant is refused, compiling the first says why
                demands = Demands(
                    variant.list_form_specs(self.specs), variant.encode_samples(self.samples[:1]), self.tolerance
                )
                return estimate_variant(variant.function, demands, replace(self.target, scheme=variant.scheme))
        return math.inf

    def list_coded(self, encode: Encode) -> Iterator[Variant]:
        first = self._finish(*encode(self.scheme == "ckks"))
        if self.ranges.unbounded.isdisjoint(form.argument for form in first.forms if not form.code):
            for variant in _list_schemes(first, self.scheme):
                is_built = variant.scheme != "ckks" or self.scheme == "ckks"
                yield variant if is_built else replace(self._finish(*encode(True)), scheme="ckks")

    def _lower_sorts(self) -> Iterator[tuple[FuncOp, bool]]:
        """Yields the function with its sorts lowered in each way, and whether that needs codes.

        One that has no sort comes first, as it is. A tournament of floats gives way only to ranks that are exact.
        """
        written, seen = self.plain.function, set[tuple[Method, ...]]()
        if not (with_sorts := [written] if find_sorts(written) else []):
            yield written, False
        if replace_tournaments(ranked := written.clone(), self.specs):
            with_sorts.append(ranked)
        for function, method, may_need_codes in product(with_sorts, METHODS, (True, False)):
            if not may_need_codes and (function is ranked or not any(Method.CODED_RANKS in each for each in seen)):
                continue
            methods = lower_sorts(lowered := function.clone(), self.specs, method, may_need_codes)
            if isinstance(methods, CapacityError):
                if function is written:
                    raise methods
            elif methods not in seen:
                seen.add(methods)
                yield lowered, Method.CODED_RANKS in methods

    def _finish(self, function: FuncOp, forms: Sequence[Form]) -> Variant:
        """Returns the variant for a function that has been rewritten."""
        source, declared = self.plain.source, self.ranges.declared
        variant = replace(self.plain, function=function, forms=tuple(forms), specs=tuple(declared))
        units = make_results_whole(function, variant.list_form_specs(self.specs), self.tolerance)
        in_units = {each.result for each in units}
        dtypes = (np.dtype(np.int64) if at in in_units else each for at, each in enumerate(source.result_dtypes))
        module, specs = ModuleOp([balance_products(function)]), tuple(variant.list_form_specs(declared))
        rewritten = replace(source, module=module, specs=specs, result_dtypes=tuple(dtypes))
        return replace(variant, source=rewritten, scheme=_choose_scheme(function, self.scheme), units=units)
