"""What a client and a server exchange or keep. docs/internals/formats.md describes each file and message."""
