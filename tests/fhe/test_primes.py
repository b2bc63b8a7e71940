"""The test of primality, against SEAL's."""

from tenseal import sealapi

from slotwise.fhe.primes import is_prime

# Each passes the Miller-Rabin test for several small bases.
STRONG_PSEUDOPRIMES = (2047, 1373653, 25326001, 3215031751, 2152302898747, 3474749660383, 341550071728321)


def test_primes_are_those_that_seal_finds():
    numbers = [*range(3, 3000), *range(2**60 - 2**17 * 2000 + 1, 2**60, 2**17), *STRONG_PSEUDOPRIMES]
    assert [*filter(is_prime, numbers)] == [each for each in numbers if sealapi.Modulus(each).is_prime()]


def test_a_prime_that_no_library_takes_does_not_count():
    assert not any(map(is_prime, (-7, 0, 1, 2, 2**61 - 1)))
