"""A client and a server that are apart: the files and messages between them, worker processes, and HTTP."""
