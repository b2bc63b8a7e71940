"""Layouts, kernels and their costs, in plain Python and NumPy. Nothing here knows the IR."""
