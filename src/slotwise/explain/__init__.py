"""Shows what the compiler did: as text, as a page, and step by step in a run."""
