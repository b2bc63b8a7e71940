"""Workers: other processes that answer named requests. docs/engine.md lists those of a backend's worker."""
