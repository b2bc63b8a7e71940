"""The bytes that the Go runtime sends, worked out without it. A residue takes as many bits as its prime has."""

from slotwise.compiler.parameters.tally import RELINEARIZATION
from slotwise.fhe.bootstrapping import Design
from slotwise.runtime.sides import Terms, Traffic

_SEED = 32  # in bytes. It stands for one half of a key.


def lattigo_traffic(terms: Terms) -> Traffic:
    """Exact, but for the keys of bootstrapping."""
    parameters, keys = terms.parameters, 0

    def poly(level: int, special: tuple[int, ...] = ()) -> int:
        primes = parameters.primes[: level + 1] + special
        return parameters.ring_degree * sum(prime.bit_length() for prime in primes) // 8

    for shift, width, level in terms.keys:
        digits = len(parameters.switching.digits(parameters.sizes[: level + 1], width))
        rows = digits - (parameters.rounds and shift != RELINEARIZATION)
        keys += _SEED + rows * poly(level, parameters.special_primes)
    if design := Design.of(parameters):
        keys += design.key_bytes(sum(parameters.sizes), len(parameters.primes))
    ends = (sum((own.degree + 1) * poly(own.level) for own in each) for each in (terms.inputs, terms.outputs))
    return Traffic(keys, *ends)
