"""Carries out a run: trains its agent, saves it, and goes on with it."""
