"""Traces a plain NumPy function, through the protocols by which NumPy lets other array types take over.

`trace` calls the function on a `StandIn` for each argument. The `CallRecorder` logs each use of one, and repeats it on
a `Traced` array. There `dispatch` finds its rule in `rules`, which writes it as a few primitive ops on the `Tape`. At
the end the tape emits those as IR.
"""
