"""Scores: episodes that are played, and values that are exact."""
