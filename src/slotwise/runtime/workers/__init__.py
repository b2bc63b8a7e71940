"""Workers: other processes that answer named requests. docs/internals/engine.md lists those of a backend's."""
