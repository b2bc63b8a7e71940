"""Replaces every op on a secret that is not a sum or a product with polynomials."""
