"""Reads a NumPy function, a trained model, an ONNX file or an MLIR file as one MLIR function: a `Source`."""
