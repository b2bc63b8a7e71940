"""Manage: relinearise and rescale, model the noise, and choose the parameters."""
