"""Compiles a program *like* an old one: to its parameters, keys, layouts and checks, so that its clients stay."""
