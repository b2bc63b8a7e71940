"""Decides what a client without the weights must check, and adds the witnesses to a function."""
