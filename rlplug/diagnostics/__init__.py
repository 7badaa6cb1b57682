"""Finds what a run, or a little random play, shows to be wrong."""
