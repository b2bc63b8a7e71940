"""Lowers tensors with layouts to whole vectors of slots."""
