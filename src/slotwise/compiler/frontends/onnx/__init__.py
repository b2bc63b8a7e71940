"""ONNX models. Each op is a plain NumPy function, and the NumPy frontend traces them."""
