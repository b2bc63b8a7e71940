"""Runs a compiled program on a library, or in the clear."""
