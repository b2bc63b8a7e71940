"""Reads a NumPy function or an MLIR file as one MLIR function with its secret arguments marked."""
