"""Lay out: give every secret value a layout."""
