"""Facts about BGV, BFV and CKKS that need no IR: parameters, primes, and the sizes of noise."""
