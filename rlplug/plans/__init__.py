"""Turns a config, once, into a checked description of a run."""
