"""Runs scalar code and loops on the ids of elements, which records them in a graph to be vectorised."""
