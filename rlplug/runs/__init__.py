"""Defines what a run's folder holds, and how it is written and read."""
