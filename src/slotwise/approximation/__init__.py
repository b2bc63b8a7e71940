"""Polynomials that stand for functions of one variable, in plain Python and NumPy. Nothing here knows the IR."""
