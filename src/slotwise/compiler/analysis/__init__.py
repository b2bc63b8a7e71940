"""Analyses that several stages share. They read the IR and do not change it."""
