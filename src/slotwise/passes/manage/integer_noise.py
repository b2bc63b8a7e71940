"""The noise model of BGV and BFV.

It bounds the noise at every root of unity, where sums add and products multiply, in the units in which decryption
needs less than Q / 2. Bounds are kept as base-2 logarithms. None depends on the data.
"""

from __future__ import annotations

import math

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import state_of
from slotwise.evaluate.walk import walk
from slotwise.passes.manage.retyping import top_level
from slotwise.schemes import noise
from slotwise.schemes.parameters import Capabilities, Parameters

# Each is exceeded with a chance under 2^-60, which leaves 2^-40 for a million places where it could be.
_GAUSSIAN = 6.5  # times the root mean square of a complex Gaussian
_PRODUCT = 22.0  # the same for a product of two
_COEFFICIENT = 9.0  # times the deviation of a real Gaussian


def noise_budget(function: FuncOp, parameters: Parameters, library: Capabilities) -> float:
    """The bits to spare in the noisiest result. Decryption is right if this is positive."""
    model = _Model(parameters, library, len(parameters.primes) - 1 - top_level(function))
    *ops, end = function.body.block.ops
    values: dict[SSAValue, float] = dict.fromkeys(function.args, model.fresh)
    bounds = walk(ops, values, model.step, end.operands)
    # A coefficient is the mean of the N values at the roots, whose phases are independent.
    averaging = math.log2(_COEFFICIENT / math.sqrt(parameters.ring_degree))
    pairs = zip(end.operands, bounds, strict=True)
    return min(math.log2(parameters.modulus(model.level(value))) - 1 - (bound + averaging) for value, bound in pairs)


def _plus(*bounds: float) -> float:
    most = max(bounds)
    return most + math.log2(sum(2 ** (bound - most) for bound in bounds))


class _Model:
    def __init__(self, parameters: Parameters, library: Capabilities, base: int) -> None:
        self.parameters, self.library, self.base = parameters, library, base
        n, t = parameters.ring_degree, parameters.plain_modulus
        mean = 0 if library.centred_digits else n / math.pi
        # A uniform residue over its modulus, times a Gaussian polynomial of unit size.
        self.residue_times_gaussian = _PRODUCT * noise.uniform(n) + _GAUSSIAN * mean
        self.factor = math.log2(t * _GAUSSIAN * noise.uniform(n))
        self.message = _plus(self.factor, math.log2(t * n / math.pi))
        self.rounding = math.log2(t * self.residue_times_gaussian * (1 + noise.secret(n)))
        self.fresh = _plus(self.message, math.log2(t * _GAUSSIAN * noise.error(n)))
        if parameters.public_key:
            self.fresh = _plus(self.fresh, self.rounding)

    def level(self, value: SSAValue) -> int:
        return state_of(value).level + self.base

    def step(self, op: Operation, bounds: list[float]) -> list[float]:
        return [self._bound(op, bounds) if isinstance(op, rlwe.RlweOp) else 0.0] * len(op.results)

    def _bound(self, op: Operation, bounds: list[float]) -> float:
        parameters = self.parameters
        match op:
            case rlwe.EncodeOp():
                return self.factor if op.factor else self.message
            case rlwe.DotOp():
                return bounds[0] + _plus(*bounds[1:])
            case rlwe.MulIntegerOp():
                return bounds[0] + math.log2(max(1, abs(parameters.centred(op.amount.value.data))))
            case rlwe.MulOp():
                return sum(bounds) if parameters.scheme == "bgv" else self._bfv_product(bounds)
            case rlwe.RescaleOp():
                return _plus(bounds[0] - math.log2(parameters.primes[self.level(op.input)]), self.rounding)
            case rlwe.RotateOp() | rlwe.RelinearizeOp():
                digits = noise.digits(parameters, self.level(op.input)) * self.residue_times_gaussian
                switched = math.log2(parameters.plain_modulus * noise.error(parameters.ring_degree) * digits)
                return _plus(bounds[0], switched, self.rounding)
        return _plus(*bounds)

    def _bfv_product(self, bounds: list[float]) -> float:
        """Each operand's noise meets the other's overflow past Q, which is as large as rounding noise.

        The product is then rounded in three parts, the last of which meets the square of the secret.
        """
        parameters = self.parameters
        rounded = self.rounding + math.log2(len(parameters.primes) * _GAUSSIAN * noise.secret(parameters.ring_degree))
        bound = _plus(_plus(*bounds) + self.rounding, rounded)
        if self.library.bfv_product_is_scaled:
            bound += math.log2(abs(parameters.centred(math.prod(parameters.primes))))
        return bound
