"""Normalise: from upstream ops to elementwise ops, `gather` and `contract`."""
