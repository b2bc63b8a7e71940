"""Simplifies a function before its layouts are chosen, above all so that its products take fewer levels."""
