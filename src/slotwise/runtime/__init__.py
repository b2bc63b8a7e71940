"""Runs an `Executable` on a backend. Nothing here imports the compiler."""
