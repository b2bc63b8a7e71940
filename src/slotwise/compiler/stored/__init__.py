"""Stores what the compiler knows of a program beside its executable: its IR, and the checks that it makes of a call."""
