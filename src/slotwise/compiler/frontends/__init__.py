"""Reads a NumPy function, an ONNX model or an MLIR file as one MLIR function with its secret arguments marked."""
