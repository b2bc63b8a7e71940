"""Writes programs in normal form. The NumPy tracer and the lowering of upstream ops both go through here."""
