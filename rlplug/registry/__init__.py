"""Finds plugins, and what each of them offers under which name."""
