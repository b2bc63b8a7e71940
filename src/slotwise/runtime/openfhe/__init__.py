"""OpenFHE, from its wheel, in a worker process with an interpreter that loads it."""
