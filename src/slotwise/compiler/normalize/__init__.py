"""Normalises: takes upstream ops, and leaves simplified elementwise ops, `gather` and `contract`."""
