"""Runs calls for many clients, in worker processes, on a Ray cluster or over HTTP."""
