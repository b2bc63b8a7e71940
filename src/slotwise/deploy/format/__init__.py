"""The files and messages that a client and a server exchange or keep. docs/formats.md describes them."""
