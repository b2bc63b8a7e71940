"""Lattigo, through the engine: one prebuilt Go program that is the client and the server of any executable."""
