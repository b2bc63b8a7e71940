"""What a saved program holds beside its executable: the compiler's IR, and the checks that it makes of a call."""
