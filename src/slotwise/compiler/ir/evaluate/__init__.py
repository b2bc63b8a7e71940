"""Evaluates every op in NumPy. Any level of the IR can be run in the clear, before and after any pass."""
