"""Runs the circuit on Lattigo: as emitted Go that is built once, cached, and run as a worker process."""
