"""Chooses how comparisons and sorts are computed, and the codes in which the client sends the arguments for them."""
