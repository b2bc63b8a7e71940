"""What a `State` adds to a compilation: proofs of its range and of its error over many calls."""
