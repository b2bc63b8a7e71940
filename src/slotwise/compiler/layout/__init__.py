"""Lays out: takes a function in normal form, and gives every secret value a layout."""
