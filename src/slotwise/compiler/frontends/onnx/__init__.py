"""Imports an ONNX model as a `Source`. Each op is a plain NumPy function, and the NumPy frontend traces them."""
