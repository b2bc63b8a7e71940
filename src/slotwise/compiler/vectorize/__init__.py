"""Turns work on single elements into ops on whole tensors.

Loops, straight-line code and traced Python all record what they compute in a `Graph`, whose elements are numbers in
NumPy arrays. `vectorize_graph` then finds the sums and products, and computes alike elements together.
"""
