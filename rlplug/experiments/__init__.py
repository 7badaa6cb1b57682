"""Compares and tunes agents over many runs."""
