"""Traces a plain NumPy function, through the protocols by which NumPy lets other array types take over."""
