"""What a client checks before it makes a key for parameters that someone else has chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping

from slotwise.fhe.parameters import Parameters
from slotwise.fhe.primes import is_prime


def find_weakness(parameters: Parameters, limits: Mapping[int, int]) -> str | None:
    """Returns why keys for these parameters would be unsafe, under `limits` on the bits of QP for each ring degree.

    The secret and the noise are the library's own, so nobody else can choose those.
    """
    degree, boot, t = parameters.ring_degree, parameters.bootstrapping, parameters.plain_modulus
    if degree not in limits:
        return f"there is no ring of degree {degree}"
    moduli = [parameters.primes + parameters.special_primes]
    moduli += [parameters.primes + boot.upper + boot.special_primes] if boot else []
    if not parameters.primes or max(map(len, moduli)) > limits[degree]:
        return "the modulus has no primes, or far too many"
    if (parameters.scheme == "ckks") != (t == 0) or (boot and (t or not boot.special_primes or not boot.upper)):
        return "they do not suit their scheme"
    order = 2 * degree * (2 if parameters.ring.full and not t else 1)
    # BGV multiplies its noise by t. Modulo a prime that divides t, a key would have none.
    for primes in ((*each, t) if t else each for each in moduli):
        if len(set(primes)) < len(primes) or not all(is_prime(prime) and prime % order == 1 for prime in primes):
            return "the moduli are not distinct primes that suit the ring"
    if boot and not 0 < boot.gain < math.inf:
        return "they do not suit their scheme"
    if not parameters.is_within(limits):
        return f"a modulus of {parameters.log_qp} bits at ring degree {degree} gives less than 128-bit security"
    return None
