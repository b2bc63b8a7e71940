"""Lowers `slots` to `rlwe`: relinearises and rescales, models the noise, and chooses the parameters."""
