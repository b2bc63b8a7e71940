"""What a client checks before it makes a key for parameters that someone else has chosen."""

from __future__ import annotations

import math

from slotwise.fhe.parameters import FORMAT_1_MAX_LOG_QP, MAX_LOG_QP, Parameters
from slotwise.fhe.primes import is_prime


def weakness(parameters: Parameters) -> str | None:
    """Why keys for these parameters would be unsafe. The secret and the noise are the library's own."""
    degree, own, t = parameters.ring_degree, parameters.bootstrapping, parameters.plain_modulus
    if degree not in MAX_LOG_QP:
        return f"there is no ring of degree {degree}"
    moduli = [parameters.primes + parameters.special_primes]
    moduli += [parameters.primes + own.upper + own.special_primes] if own else []
    if not parameters.primes or max(map(len, moduli)) > MAX_LOG_QP[degree]:
        return "the modulus has no primes, or far too many"
    if (parameters.scheme == "ckks") != (t == 0) or (own and (t or not own.special_primes or not own.upper)):
        return "they do not suit their scheme"
    order = 2 * degree * (2 if parameters.ring.full and not t else 1)
    # BGV multiplies its noise by t. Modulo a prime that divides t, a key would have none.
    for primes in ((*each, t) if t else each for each in moduli):
        if len(set(primes)) < len(primes) or not all(is_prime(prime) and prime % order == 1 for prime in primes):
            return "the moduli are not distinct primes that suit the ring"
    if own and not 0 < own.gain < math.inf:
        return "they do not suit their scheme"
    if not parameters.is_within(FORMAT_1_MAX_LOG_QP):
        return f"a modulus of {parameters.log_qp} bits at ring degree {degree} gives less than 128-bit security"
    return None
